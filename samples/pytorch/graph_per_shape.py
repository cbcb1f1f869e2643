"""A CUDA graph for each input length. Each keeps a private pool that nothing else can use.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/graph_per_shape.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

tokens = torch.randn(4096, 4096, device="cuda")
pool = torch.cuda.graph_pool_handle() if FIXED else None
graphs = {}

for length in range(4096, 2048, -128):
    graphs[length] = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graphs[length], pool=pool):  # cause
        tokens[:length].copy_(tokens[:length].softmax(dim=1))  # blame: idle-cache on GPU 0

for request in range(10):
    for graph in graphs.values():
        graph.replay()

# fix: graph_pool_handle()
