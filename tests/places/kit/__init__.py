"""Somebody else's library: a model, and a trainer that does all under one call."""

import torch
from torch import nn

WIDTH = 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, hidden):
        wide = self.up(hidden)
        active = nn.functional.gelu(wide)
        return self.down(active)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(3)))

    def forward(self, hidden):
        return self.blocks(hidden)


def logged(function):
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


@logged
def fit(rows):
    model = Model().cuda()
    for count in rows:
        batch = torch.ones(count, WIDTH, device="cuda")
        model(batch).sum().backward()
        model.zero_grad()
