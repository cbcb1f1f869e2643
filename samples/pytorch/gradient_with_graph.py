"""backward(create_graph=True) ties each input to its own gradient, and neither is ever freed.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/gradient_with_graph.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

critic = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1)).cuda()

for step in range(40):
    inputs = torch.randn(1024, 1024, device="cuda", requires_grad=True)
    critic(inputs).sum().backward(create_graph=True)  # blame: growth by 20 MiB a step
    penalty = inputs.grad.norm().item()
    critic.zero_grad()
    if FIXED:
        inputs.grad = None

# keeper: inputs.grad
# fix: set inputs.grad = None after each use
