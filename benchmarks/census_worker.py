"""Keeps losses with their graphs beside a heap of some size, and times a census or a collection."""

from __future__ import annotations

import ctypes
import gc
import resource
import sys
import time

import torch
from torch import nn

gc.disable()
layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.TransformerEncoder(layer, 24).cuda()
optimizer = torch.optim.AdamW(model.parameters())
data: list[list[int]] = [[] for _ in range(int(sys.argv[1]))]
losses = []
for _ in range(4):
    losses.append(model(torch.ones(4, 16, 64, device="cuda")).mean())
    losses[-1].backward(retain_graph=True)
    optimizer.step()
if "--hidden" in sys.argv:
    # No variable leads to it, so the search goes on until it is out of time.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.empty(1 << 28, device="cuda")))
resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

for workload in map(str.strip, sys.stdin):
    start = time.perf_counter()
    if workload == "memory":
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - resident) / 1024, flush=True)
        continue
    if workload == "collection":
        gc.collect()
    elif ctypes.PyDLL(None).vramtrace_census() != 1:
        sys.exit("no census was taken")
    print((time.perf_counter() - start) * 1e3, flush=True)
