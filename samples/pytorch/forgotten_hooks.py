"""Each probe registers a hook, which keeps the probe, which goes on collecting outputs.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/forgotten_hooks.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Probe:
    def __init__(self, layer):
        self.seen = []
        self.handle = layer.register_forward_hook(self.record)  # stores

    def record(self, layer, inputs, output):
        self.seen.append(output.detach())


model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 10)).cuda()

for step in range(40):
    probe = Probe(model[0])
    scores = model(torch.randn(512, 256, device="cuda"))  # blame: growth by 4 MiB a step
    scores.mean().backward()
    if FIXED:
        probe.handle.remove()

# keeper: model[0]._forward_hooks[*].__self__.seen[*]
# fix: handle.remove()
