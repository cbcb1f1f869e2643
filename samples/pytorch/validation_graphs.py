"""Each validation sums its losses with gradients on, so it holds the graphs of all its batches.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/validation_graphs.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

layers = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.Tanh())]
model = nn.Sequential(*layers).cuda()
inputs = torch.randn(512, 1024, device="cuda")

for epoch in range(3):
    for step in range(30):
        model.zero_grad()
        model(inputs).mean().backward()
    total = 0
    with torch.set_grad_enabled(not FIXED):  # cause
        for batch in range(20):
            total += model(inputs).mean()  # blame: growth on GPU 0 by 8 MiB a step

# keeper: total
# fix: evaluate under torch.no_grad()
