"""An agent holds the graphs of a rollout, and learns from them with retain_graph=True.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/retained_rollout.py
"""

import torch
from torch import nn

layers = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.Tanh())]
policy = nn.Sequential(*layers).cuda()


def learn():
    values = [policy(torch.randn(512, 1024, device="cuda")).mean() for _ in range(20)]
    torch.stack(values).mean().backward(retain_graph=True)
    torch.stack(values).square().mean().backward(retain_graph=True)


for update in range(6):
    learn()
