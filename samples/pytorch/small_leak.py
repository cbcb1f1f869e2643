"""A leak of 2 MiB a step hides beside temporaries of 512 MiB.

The leaked tensors are carved from cached memory, so it is the innocent line that calls cudaMalloc.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/small_leak.py
"""

import collections
import sys

import torch

FIXED = "--fixed" in sys.argv

keys = torch.randn(16384, 64, device="cuda")
queries = torch.randn(8192, 64, device="cuda")
history = collections.deque(maxlen=2 if FIXED else None)

for step in range(60):
    similarity = queries @ keys.T
    torch.matmul(similarity, keys, out=queries)
    del similarity
    history.append(queries.clone())  # blame: growth by 2 MiB a step

# keeper: history[*]
# fix: drop old entries
