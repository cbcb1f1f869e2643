"""One batch is ten times as long as the rest."""

import random

import torch
from applied import divided, remedy
from torch import nn

random.seed(0)
lengths = [random.randint(200, 500) for _ in range(80)]
lengths[57] = 500 if remedy("limit-length") else 4000
project = nn.Linear(256, 256, device="cuda")
optimizer = torch.optim.SGD(project.parameters(), lr=0.1)
for length in lengths:
    x = project(torch.randn(divided(64), length, 256, device="cuda"))
    weights = (x @ x.transpose(1, 2)).softmax(-1)
    optimizer.zero_grad()
    (weights @ x).square().mean().backward()
    optimizer.step()
