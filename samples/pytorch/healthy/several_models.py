"""One helper builds many large models, and each is in use for as long as it is alive.

An ensemble is built first and trained together. It then teaches a student, and the best of some
trials is kept beside the current one.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/several_models.py
"""

import torch
from torch import nn


def build():
    return nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(2)])


def batch():
    return torch.randn(32, 4096, device="cuda")


ensemble = [build() for _ in range(5)]
optimizers = [torch.optim.Adam(model.parameters()) for model in ensemble]
for step in range(10):
    for model, optimizer in zip(ensemble, optimizers):
        model(batch()).mean().backward()
        optimizer.step()

best = None
for trial in range(4):
    student = build()
    for step in range(10):
        with torch.no_grad():
            target = sum(model(batch()) for model in ensemble)
        (student(batch()) - target).square().mean().backward()
    if trial <= 1:
        best = student
