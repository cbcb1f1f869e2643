"""A model converts the logits of every position, and one is used."""

import torch
from applied import divided, remedy
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(128000, 2048, device="cuda", dtype=torch.bfloat16)
        self.head = nn.Linear(2048, 128000, bias=False, device="cuda", dtype=torch.bfloat16)

    def forward(self, tokens):
        logits = self.head(self.embed(tokens))
        return logits[:, -1:].float() if remedy("avoid-upcast") else logits.float()


tokens = torch.zeros(1, divided(12000, "limit-length"), dtype=torch.long, device="cuda")
with torch.no_grad():
    next_token = Model().eval()(tokens)[:, -1].argmax(-1)
