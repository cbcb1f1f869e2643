"""A training loop keeps every step's predictions on the GPU, for a metric at the end.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/leaking_loop.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 4096)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
predictions = []

for step in range(60):
    inputs = torch.randn(512, 512, device="cuda")
    labels = torch.randint(4096, (512,), device="cuda")
    logits = model(inputs)  # blame: growth by 8 MiB a step
    loss = nn.functional.cross_entropy(logits, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if FIXED:
        predictions.append(logits.argmax(dim=1).cpu())
    else:
        predictions.append(logits)  # stores

# keeper: predictions[*]
# fix: a CPU copy
