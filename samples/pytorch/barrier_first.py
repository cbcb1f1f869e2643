r"""Every rank waits at a barrier before it has chosen a GPU, so each opens a context on GPU 0.

Run it:
    vramtrace run --simulate 3 -- torchrun --standalone --local-addr 127.0.0.1 \
        --nproc-per-node 3 samples/pytorch/barrier_first.py
"""

import os
import sys

import torch
import torch.distributed as dist

FIXED = "--fixed" in sys.argv
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))

if FIXED:
    torch.cuda.set_device(device)
dist.init_process_group("nccl")
dist.barrier()  # blame: stray-context on GPU 0 in 2 processes
torch.cuda.set_device(device)

weights = torch.zeros(1 << 20, device=device)
for step in range(50):
    update = torch.randn_like(weights)
    dist.all_reduce(update)
    weights += update
dist.destroy_process_group()

# fix: torch.cuda.set_device(local_rank) first
