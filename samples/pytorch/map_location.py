"""map_location="cuda" means the current GPU, and this job works on another.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/map_location.py
"""

import io
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

model = nn.Sequential(*[nn.Linear(512, 512) for _ in range(4)])
file = io.BytesIO()
torch.save(model.state_dict(), file)
file.seek(0)

place = "cpu" if FIXED else "cuda"
model.load_state_dict(torch.load(file, map_location=place))  # blame: stray-context on GPU 0
model.to("cuda:1")
with torch.no_grad():
    for step in range(30):
        model(torch.randn(64, 512, device="cuda:1")).sum().item()

# fix: map_location="cpu"
