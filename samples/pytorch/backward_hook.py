"""A hook keeps the gradient of an activation at every step.

Autograd's own thread allocates those gradients, and it has no Python stack, so the line to name is
the one that called backward().

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/backward_hook.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

encoder = nn.Linear(256, 2048).cuda()
head = nn.Linear(2048, 10).cuda()
saliency = []

for step in range(50):
    hidden = encoder(torch.randn(512, 256, device="cuda"))
    if FIXED:
        hidden.register_hook(lambda gradient: saliency.append(gradient.norm().item()))
    else:
        hidden.register_hook(saliency.append)  # stores
    loss = head(hidden).square().mean()
    loss.backward()  # blame: growth by 4 MiB a step

# keeper: saliency[*]
# fix: a number (.item()) in saliency
