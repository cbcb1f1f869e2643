"""PyTorch rounds pinned buffers up to a power of two and keeps them, so each new size stays locked.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/pinned_cache.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv
MIB = 1 << 20


def upload(target):
    for piece in target.split(16 * MIB) if FIXED else [target]:
        staging = torch.empty_like(piece, device="cpu", pin_memory=True)  # blame: idle-cache
        piece.copy_(staging)


shards = [torch.empty(n * MIB, dtype=torch.uint8, device="cuda") for n in (40, 80, 160, 320)]
for shard in shards:
    upload(shard)
for step in range(100):
    shards[0].add_(1)

# fix: one pinned buffer of a fixed size
