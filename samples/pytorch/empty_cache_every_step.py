"""empty_cache() hands memory back to CUDA at every step, and the next step waits to get it again.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/empty_cache_every_step.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

model = torch.nn.Linear(1024, 4096).cuda()
for step in range(60):
    model(torch.randn(2048, 1024, device="cuda")).square().mean().backward()
    model.zero_grad()
    if not FIXED:
        torch.cuda.empty_cache()  # blame: churn on GPU 0

# fix: empty_cache() out of the loop
