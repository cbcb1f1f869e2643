"""A network gains a block at each stage, and goes on training all of them.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/growing_network.py
"""

import torch
from torch import nn

model = nn.Sequential()
for stage in range(5):
    model.append(nn.Linear(8192, 8192, device="cuda"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        model(torch.randn(32, 8192, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
