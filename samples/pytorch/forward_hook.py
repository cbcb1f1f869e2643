"""A hook meant to look at one layer's output keeps all of them.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/forward_hook.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

captured = []


def capture(module, inputs, output):
    if FIXED:
        captured.clear()
    captured.append(output)  # stores


model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 10)).cuda()
model[1].register_forward_hook(capture)

with torch.no_grad():
    for step in range(50):
        batch = torch.randn(512, 256, device="cuda")
        scores = model(batch)  # blame: growth by 4 MiB a step

# keeper: captured[*]
# fix: drop old entries
