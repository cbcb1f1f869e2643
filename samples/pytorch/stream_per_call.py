"""PyTorch caches freed blocks by stream, so a new stream for each call can reuse none of them.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/stream_per_call.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

weights = torch.randn(8192, 4096, device="cuda")
published = torch.empty_like(weights, dtype=torch.float16)
side_stream = torch.cuda.Stream()


def publish():
    stream = side_stream if FIXED else torch.cuda.Stream()  # cause
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        published.copy_(weights.half())  # blame: idle-cache on GPU 0
    torch.cuda.current_stream().wait_stream(stream)


for step in range(24):
    weights.mul_(0.99)
    publish()

# fix: make one and reuse it
