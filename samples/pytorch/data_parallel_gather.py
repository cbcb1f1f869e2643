"""DataParallel gathers all the logits on GPU 0, which then computes the whole loss by itself.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/data_parallel_gather.py
"""

import sys

import torch
from torch import nn
from torch.nn.functional import cross_entropy

FIXED = "--fixed" in sys.argv


class Head(nn.Linear):
    def forward(self, hidden, labels=None):
        logits = super().forward(hidden)
        return logits if labels is None else cross_entropy(logits, labels, reduction="none")


model = nn.DataParallel(Head(64, 40000).cuda(), device_ids=[0, 1])
hidden = torch.randn(4096, 64, device="cuda")
labels = torch.randint(40000, (4096,), device="cuda")

for step in range(20):
    if FIXED:
        loss = model(hidden, labels).mean()
    else:
        loss = cross_entropy(model(hidden), labels)  # blame: imbalance
    loss.backward()

# fix: compute the loss inside forward
