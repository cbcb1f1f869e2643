"""A metric keeps every step's scores, and nothing resets it between epochs.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/metric_never_reset.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class MeanMetric:
    def __init__(self):
        self.scores = []

    def update(self, scores):
        self.scores.append(scores.detach())  # stores

    def compute(self):
        return torch.cat(self.scores).mean().item()


model = nn.Linear(256, 2048).cuda()
metric = MeanMetric()

for epoch in range(6):
    for step in range(8):
        model.zero_grad()
        logits = model(torch.randn(512, 256, device="cuda"))
        logits.square().mean().backward()
        metric.update(logits.sigmoid())  # blame: growth by 4 MiB a step
    metric.compute()
    if FIXED:
        metric.scores.clear()

# keeper: metric.scores[*]
# fix: reset the metric
