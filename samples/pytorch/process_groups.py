r"""A new process group every epoch. Each gets an NCCL communicator, with buffers outside PyTorch.

Run it:
    vramtrace run --simulate 2 -- torchrun --standalone --local-addr 127.0.0.1 \
        --nproc-per-node 2 samples/pytorch/process_groups.py
"""

import os
import sys

import torch
import torch.distributed as dist

FIXED = "--fixed" in sys.argv

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")

group = dist.new_group()
for epoch in range(16):
    metrics = torch.rand(1024, device="cuda")
    for step in range(10):
        metrics = metrics.tanh()
    if FIXED:
        dist.all_reduce(metrics, group=group)
    else:
        dist.all_reduce(metrics, group=dist.new_group())  # blame: growth in 2 processes
dist.destroy_process_group()

# fix: Create the group once
