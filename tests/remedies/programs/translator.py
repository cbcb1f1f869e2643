"""It fails in its encoder, and its decoder works on far shorter sequences."""

import torch
from applied import remedy
from torch import nn
from torch.utils.checkpoint import checkpoint


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        options = {"dim_feedforward": 2048, "dropout": 0, "batch_first": True}
        self.encoder = nn.ModuleList(
            nn.TransformerEncoderLayer(512, 8, **options) for _ in range(8)
        )
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(512, 8, **options) for _ in range(8)
        )
        self.head = nn.Linear(512, 32000)

    def forward(self, source, target):
        for layer in self.encoder:
            recompute = remedy("checkpointing")
            source = checkpoint(layer, source, use_reentrant=False) if recompute else layer(source)
        for layer in self.decoder:
            target = layer(target, source)
        return self.head(target)


model = Translator().cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    source, target = (torch.randn(96, length, 512, device="cuda") for length in (512, 16))
    model(source, target).logsumexp(-1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
