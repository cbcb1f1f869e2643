"""A Sequential whose layers have names, as torchvision's ViT has."""

import functools

import torch
from applied import remedy
from torch import nn
from torch.utils.checkpoint import checkpoint

model = nn.Sequential()
for number in range(16):
    block = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
    if remedy("checkpointing"):
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    model.add_module(f"block_{number}", block)
optimizer = torch.optim.SGD(model.cuda().parameters())
for _ in range(2):
    model(torch.randn(32, 512, 1024, device="cuda")).square().mean().backward()
