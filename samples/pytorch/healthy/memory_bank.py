"""A bank of features is the method: it is collected, thinned and then searched.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/memory_bank.py
"""

import torch
from torch import nn

backbone = nn.Sequential(nn.Conv2d(3, 64, 4, 4), nn.ReLU(), nn.Conv2d(64, 512, 2, 2)).cuda()


def patches():
    features = backbone(torch.randn(16, 3, 256, 256, device="cuda"))
    return features.permute(0, 2, 3, 1).reshape(-1, 512)


with torch.no_grad():
    bank = [patches() for batch in range(60)]
    bank = torch.cat(bank)[::100].clone()
    for batch in range(10):
        (patches() @ bank.T).amax(1).mean().item()
