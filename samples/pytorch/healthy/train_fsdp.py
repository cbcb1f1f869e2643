r"""FSDP waits for an old all-gather before it starts another, once for each layer, on purpose.

Run it:
    vramtrace run --simulate 2 -- torchrun --standalone --local-addr 127.0.0.1 \
        --nproc-per-node 2 samples/pytorch/healthy/train_fsdp.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

gpu = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(gpu)
dist.init_process_group("nccl", device_id=torch.device("cuda", gpu))
layers = nn.Sequential(*[nn.Linear(1024, 1024, device="cuda") for _ in range(16)])
model = FullyShardedDataParallel(layers, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(12):
    model(torch.randn(64, 1024, device="cuda")).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
