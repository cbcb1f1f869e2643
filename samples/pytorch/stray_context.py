"""A job on GPU 1 also holds a context on GPU 0.

`torch.cuda.device(1)` makes a context manager and selects nothing, so the calls that time the
loop go to the current device, which is still GPU 0.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/stray_context.py
"""

import sys
import time

import torch

FIXED = "--fixed" in sys.argv

if FIXED:
    torch.cuda.set_device(1)
else:
    torch.cuda.device(1)  # cause

model = torch.nn.Linear(1024, 1024).to("cuda:1")
batch = torch.randn(256, 1024, device="cuda:1")

torch.cuda.synchronize()  # blame: stray-context on GPU 0
start = time.perf_counter()
for step in range(100):
    model(batch).square().mean().backward()
torch.cuda.synchronize()  # also
print(f"100 steps in {time.perf_counter() - start:.2f} s")

# fix: write torch.cuda.set_device(1)
