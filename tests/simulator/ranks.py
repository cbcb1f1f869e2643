"""Under torchrun: DDP over NCCL, and the collectives whose values frameworks depend on."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")

for find_unused in (False, True):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 4))
    model = nn.parallel.DistributedDataParallel(layers.cuda(), find_unused_parameters=find_unused)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(2, 3, 8, 8, device="cuda")).sum().backward()
        optimizer.step()
    assert len(optimizer.state) == 6

total = torch.tensor([rank + 1.0, 10.0]).cuda()
dist.all_reduce(total, group=dist.new_group())
assert total.tolist() == [3, 20]

for longer in (0, 1):
    gathered = [None, None]
    dist.all_gather_object(gathered, "x" * 50 if rank == longer else rank)
    assert gathered[longer] == "x" * 50 and gathered[1 - longer] == 1 - longer

shared = [{"folder": "logs"}, 7] if rank == 0 else [None, None]
dist.broadcast_object_list(shared)
assert shared == [{"folder": "logs"}, 7]

large = torch.zeros(4096, device="cuda")
dist.all_reduce(large)
assert len(large.nonzero()) == 4096, "a reduction that was not moved leaves nothing known"

sharded = fully_shard(nn.Linear(256, 256, device="cuda"))
nn.init.trunc_normal_(sharded.weight, std=0.02)

dist.barrier()
assert not torch._C._cuda_hasPrimaryContext(1 - rank)
dist.destroy_process_group()
