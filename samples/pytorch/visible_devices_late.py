"""CUDA reads CUDA_VISIBLE_DEVICES once, when it starts. Set later, it leaves the job on GPU 0.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/visible_devices_late.py
"""

import os
import sys

import torch

FIXED = "--fixed" in sys.argv

if FIXED:
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
device = "cuda" if torch.cuda.is_available() else "cpu"  # blame: wrong-gpu
os.environ["CUDA_VISIBLE_DEVICES"] = "1"  # cause

state = torch.ones(512, 512, device=device)
for step in range(100):
    state = state.tanh()

# fix: set it before this line
