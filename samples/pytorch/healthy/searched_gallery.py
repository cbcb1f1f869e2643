"""A gallery is embedded once, and then searched part by part.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/searched_gallery.py
"""

import torch
from torch import nn

model = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(8)]).cuda()
gallery = []

with torch.no_grad():
    for batch in range(40):
        gallery.append(model(torch.randn(1024, 1024, device="cuda")))
    query = torch.randn(8, 1024, device="cuda")
    scores = [query @ part.T for part in gallery]
