"""Only the first token of each sequence is collected, but a slice keeps all of its tensor.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/kept_slices.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

encoder = nn.Linear(768, 768).cuda()
summaries = []

with torch.no_grad():
    for batch in range(40):
        tokens = encoder(torch.randn(16, 512, 768, device="cuda"))  # blame: growth on GPU 0
        summaries.append(tokens[:, 0].clone() if FIXED else tokens[:, 0])  # stores
summaries = torch.cat(summaries).cpu()

# keeper: summaries[*]
# fix: store a .clone() of each slice in summaries
