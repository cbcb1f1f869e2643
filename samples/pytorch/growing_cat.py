"""Every step's outputs are joined to one tensor, and a metric is computed from all of it.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/growing_cat.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

model = nn.Linear(1024, 1024).cuda()
seen = torch.empty(0, 1024, device="cuda")

for step in range(100):
    model.zero_grad()
    output = model(torch.randn(768, 1024, device="cuda"))
    output.square().mean().backward()
    if FIXED:
        seen = seen[:0]
    seen = torch.cat([seen, output.detach()])  # blame: growth by 3 MiB a step
    accuracy = (seen > 0).float().mean().item()

# keeper: seen
# fix: as by torch.cat
