"""A small tensor is carved out of a huge cached segment, which then cannot be reused or freed.

The next large request fails on a GPU that is almost empty.

Run it (it exits with 1):
    vramtrace run --simulate 1 -- python samples/pytorch/pinned_segment.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

available, _ = torch.cuda.mem_get_info()
large = available * 2 // 3 // 4
small = 4 << 20

if FIXED:
    result = torch.zeros(small, device="cuda")
torch.zeros(large, device="cuda")
if not FIXED:
    result = torch.zeros(small, device="cuda")  # also
volume = torch.zeros(large, device="cuda")  # blame: oom on GPU 0 (fragmentation)
result += volume[:small]

# fix: before the large temporaries
