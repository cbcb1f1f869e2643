"""Each fold builds a model, and a cache of its trainable parameters keeps every one of them.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/kept_folds.py
"""

import functools
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def trainable(model):
    return list(model[-1].parameters())


if not FIXED:
    trainable = functools.lru_cache(trainable)  # stores


def run_fold():
    layers = [nn.Linear(4096, 4096, device="cuda") for _ in range(4)]  # blame: growth (copies)
    model = nn.Sequential(*layers)
    model[:-1].requires_grad_(False)
    optimizer = torch.optim.SGD(trainable(model), lr=0.1)
    for step in range(15):
        model(torch.randn(32, 4096, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


for fold in range(5):
    run_fold()

# keeper: trainable.<cache>
# fix: remove the cache
