"""One copy of the weights stays on the GPU after each epoch, among thousands of healthy tensors.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/leak_per_epoch.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

model = torch.nn.Linear(2048, 1024).cuda()
snapshots = {}

for epoch in range(16):
    for step in range(25):
        model.zero_grad()
        model(torch.randn(256, 2048, device="cuda")).square().mean().backward()
    snapshot = model.weight.detach().clone()  # blame: growth on GPU 0
    snapshots["latest" if FIXED else epoch] = snapshot  # stores

# keeper: snapshots[*]
# fix: drop old entries
