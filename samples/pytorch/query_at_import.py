"""A module looks at the GPU while it is imported, before the script has chosen one.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/query_at_import.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

if FIXED:
    torch.cuda.set_device(1)

from modules import block_sizes  # noqa: E402 (the place of this import is the point)

torch.cuda.set_device(1)
block = torch.ones(block_sizes.ROWS, 256, device="cuda")
for step in range(100):
    block = block.tanh()

# fix: before this line is imported
