"""A graph's private pool holds no tensor between replays, and every replay uses it.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/graph_pool.py
"""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 16384), nn.GELU(), nn.Linear(16384, 256)).cuda()
inputs = torch.zeros(16384, 256, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.no_grad():
    model(inputs[:8])
    with torch.cuda.graph(graph):
        outputs = model(inputs)

for request in range(300):
    inputs.copy_(torch.randn(16384, 256, device="cuda"))
    graph.replay()
    outputs.sum().item()
