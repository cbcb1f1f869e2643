r"""A model is deleted, but its method's cache still has it, so the next one does not fit.

Run it (it exits with 1):
    vramtrace simulate --gpus 1 --memory 4GiB -- \
        vramtrace run -- python samples/pytorch/deleted_model.py
"""

import functools
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def layer():
    return nn.Linear(8192, 8192, device="cuda")  # blame: oom (growth), growth (copies)


class Session:
    def __init__(self):
        self.model = nn.Sequential(*[layer() for _ in range(8)])

    def batch_count(self):
        return 20

    if not FIXED:
        batch_count = functools.lru_cache(maxsize=1)(batch_count)  # stores

    @torch.no_grad()
    def run(self):
        for step in range(self.batch_count()):
            self.model(torch.randn(32, 8192, device="cuda")).sum().item()


session = Session()
session.run()
del session
best = Session()
best.run()

# keeper: Session.batch_count.<cache>
# fix: remove the cache
