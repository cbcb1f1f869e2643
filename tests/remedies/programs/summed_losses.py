"""Micro-batches whose losses are added up for one backward(), inside a function."""

import torch
from applied import remedy
from torch import nn


def train():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(4)))
    optimizer = torch.optim.SGD(model.cuda().parameters())
    total = 0
    for _ in range(64):
        loss = model(torch.randn(4096, 1024, device="cuda")).square().mean()
        if remedy("free-stale"):
            loss.backward()
            continue
        total = total + loss
    if total:
        total.backward()
    optimizer.step()


train()
