"""An agent must read its action after every call of its policy, many times for each update.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/rollout.py
"""

import torch
from torch import nn

policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2)).cuda()
optimizer = torch.optim.Adam(policy.parameters())
seen = torch.zeros(128, 4, device="cuda")

for update in range(8):
    for turn in range(128):
        seen[turn] = torch.rand(4).cuda()
        with torch.no_grad():
            action = policy(seen[turn]).argmax().item()
    for minibatch in range(4):
        optimizer.zero_grad()
        policy(seen).mean().backward()
        optimizer.step()
