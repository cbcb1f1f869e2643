"""PyTorch's own transformer, with more activations than fit."""

import functools

import torch
from applied import divided, remedy
from torch import nn
from torch.utils.checkpoint import checkpoint

with torch.device("cuda"):
    layer = nn.TransformerEncoderLayer(
        1024, 16, 4096, dropout=0, activation="gelu", batch_first=True
    )
    net = nn.TransformerEncoder(layer, 12)
del layer
if remedy("checkpointing"):
    for layer in net.layers:
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
optimizer = torch.optim.AdamW(net.parameters())
for step in range(2):
    with torch.autocast("cuda", torch.bfloat16, enabled=remedy("mixed-precision")):
        loss = net(torch.randn(divided(32), 512, 1024, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
