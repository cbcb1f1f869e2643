"""A smaller batch is tried inside the except block."""

import torch
from applied import remedy
from torch import nn

pairs = [(nn.Linear(1024, 1024, device="cuda"), nn.GELU()) for _ in range(12)]
net = nn.Sequential(*[layer for pair in pairs for layer in pair])


def train(rows):
    net(torch.randn(rows, 1024, device="cuda")).square().mean().backward()


train(16384)
# On a larger GPU the first attempt fails all the same, so that the peak of the second is measured.
capacity = torch.cuda.get_device_properties(0).total_memory
if capacity > 4 << 30:
    torch.cuda.set_per_process_memory_fraction((3750 << 20) / capacity)
try:
    train(65536)
except torch.OutOfMemoryError:
    torch.cuda.set_per_process_memory_fraction(1.0)
    if not remedy("free-stale"):
        train(16384)
if remedy("free-stale"):
    torch.cuda.reset_peak_memory_stats()
    train(16384)
