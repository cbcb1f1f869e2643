"""Inference under autocast, which keeps a copy of every weight."""

import torch
from applied import remedy
from torch import nn

dtype = torch.bfloat16 if remedy("half-weights") else torch.float32
net = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda", dtype=dtype) for _ in range(72)]).eval()
caches = not remedy("autocast-cache")
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, cache_enabled=caches):
    for step in range(3):
        out = net(torch.randn(64, 4096, device="cuda"))
