"""Validation adds up losses that still have their graphs, so every batch's activations stay alive.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/loss_with_graph.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

model = nn.Sequential(nn.Linear(768, 2048), nn.GELU(), nn.Linear(2048, 768)).cuda()
images = torch.randn(40, 512, 768, device="cuda")

total = 0
for batch in images:
    loss = nn.functional.mse_loss(model(batch), batch)  # blame: growth on GPU 0
    if FIXED:
        total += loss.item()
    else:
        total += loss  # stores

# keeper: total
# fix: Use its .item()
