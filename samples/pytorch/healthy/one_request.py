"""One request's keys and values grow with every token, in every layer, until the job ends.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/one_request.py
"""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2048, 4096) for _ in range(4))

    def forward(self, hidden, cache):
        for index, layer in enumerate(self.layers):
            key, value = layer(hidden).chunk(2, dim=-1)
            keys = torch.cat([cache[index][0], key], dim=1)
            values = torch.cat([cache[index][1], value], dim=1)
            cache[index] = keys, values
            hidden = keys[:, -1:] + values[:, -1:]
        return hidden


model = Decoder().cuda()
token = torch.randn(32, 1, 2048, device="cuda")
cache = [(token, token)] * 4
with torch.no_grad():
    for step in range(100):
        token = model(token, cache)
