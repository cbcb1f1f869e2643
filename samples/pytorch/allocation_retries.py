"""Each batch is a little too large for the cached block, on a GPU that cannot hold both.

cudaMalloc fails, PyTorch empties its cache and tries again. The job survives, slowly.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/allocation_retries.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

available, _ = torch.cuda.mem_get_info()
sizes = [available * percent // 100 for percent in range(55, 75)]

for size in sorted(sizes, reverse=FIXED):  # cause
    batch = torch.zeros(size, dtype=torch.uint8, device="cuda")  # blame: churn on GPU 0
    del batch

# fix: expandable_segments:True
