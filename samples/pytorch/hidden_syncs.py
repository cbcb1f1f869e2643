"""An `if` on a tensor waits for the GPU. Clipping gradients that way waits once for each of them.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/hidden_syncs.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

layers = [torch.nn.Linear(128, 128) for _ in range(30)]
model = torch.nn.Sequential(*layers).cuda()

for step in range(20):
    model.zero_grad()
    model(torch.randn(64, 128, device="cuda")).square().mean().backward()
    for parameter in model.parameters():
        norm = parameter.grad.norm()
        if FIXED:
            parameter.grad /= norm.clamp(min=1)
        elif norm > 1:  # blame: stall on GPU 0
            parameter.grad /= norm

# fix: an `if` on a tensor
