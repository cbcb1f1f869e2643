r"""The loop logs all that each step returns, the batch included, and runs out after four steps.

Run it (it exits with 1):
    vramtrace simulate --gpus 1 --memory 8GiB -- \
        vramtrace run -- python samples/pytorch/step_outputs.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

model = nn.Linear(32768, 8, device="cuda")
log = []


def load():
    return torch.ones(14000, 32768, device="cuda")  # blame: oom (growth), growth by 1750 MiB a step


for step in range(50):
    batch = load()
    loss = model(batch).square().mean()
    loss.backward()
    log.append({"loss": loss.item()} if FIXED else {"loss": loss.item(), "batch": batch})  # stores

# keeper: log[*]["batch"]
# fix: a number (.item()) in log
