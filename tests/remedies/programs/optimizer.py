"""AdamW on a model whose weights are most of the memory."""

import torch
from applied import remedy
from torch import nn

dtype = torch.bfloat16 if remedy("half-weights") else torch.float32
net = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda", dtype=dtype) for _ in range(32)])
if remedy("train-fewer"):
    net[:-1].requires_grad_(False)
if remedy("smaller-optimizer"):
    optimizer = torch.optim.SGD(net.parameters())
else:
    optimizer = torch.optim.AdamW(net.parameters(), fused=remedy("fused-optimizer") or None)
for step in range(3):
    net(torch.randn(16, 4096, device="cuda", dtype=dtype)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
