"""A custom Function keeps its output on ctx, which that output's own graph refers to.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/output_on_ctx.py
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()  # blame: growth on GPU 0
        if FIXED:
            ctx.save_for_backward(y)
        else:
            ctx.output = y  # stores
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0] if FIXED else ctx.output)


layer = nn.Linear(1024, 2048).cuda()

for step in range(60):
    layer.zero_grad()
    Exponential.apply(layer(torch.randn(1024, 1024, device="cuda"))).mean().backward()

# keeper: ctx.output
# fix: ctx.save_for_backward()
