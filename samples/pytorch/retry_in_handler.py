r"""A smaller batch is tried inside the except block, where the failed attempt's tensors still live.

Run it (it exits with 1):
    vramtrace simulate --gpus 1 --memory 4GiB -- \
        vramtrace run -- python samples/pytorch/retry_in_handler.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

pairs = [(nn.Linear(1024, 1024, device="cuda"), nn.GELU()) for _ in range(12)]
model = nn.Sequential(*[layer for pair in pairs for layer in pair])


def train(rows):
    model(torch.ones(rows, 1024).cuda()).sum().backward()  # blame: oom (growth), growth (copies)


train(16384)
try:
    train(65536)
except torch.OutOfMemoryError:
    if not FIXED:
        train(16384)  # cause
train(16384)

# keeper: <OutOfMemoryError>.__traceback__
# fix: Retry after the except block
