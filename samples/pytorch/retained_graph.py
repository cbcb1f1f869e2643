r"""A running state ties each segment to the graphs of all before it. The fifth does not fit.

Run it (it exits with 1):
    vramtrace simulate --gpus 1 --memory 8GiB -- \
        vramtrace run -- python samples/pytorch/retained_graph.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        pairs = [(nn.Linear(2048, 2048, device="cuda"), nn.GELU()) for _ in range(6)]
        self.body = nn.Sequential(*[layer for pair in pairs for layer in pair])
        self.memory = torch.zeros(2048, device="cuda")

    def forward(self, x):
        y = self.body(x + self.memory)  # blame: oom (growth), growth by 1536 MiB a step
        self.memory = self.memory + (y.detach() if FIXED else y).mean(0)  # stores
        return y


model = Block()
for segment in range(16):
    loss = model(torch.randn(16384, 2048, device="cuda")).square().mean()
    loss.backward(retain_graph=not FIXED)

# keeper: model.memory
# fix: its .detach()
