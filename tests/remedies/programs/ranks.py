"""Every rank keeps all of the weights and their state."""

import os

import torch
from applied import remedy
from torch import nn
from torch.distributed.fsdp import fully_shard

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
options = {"device": "cuda", "dtype": torch.bfloat16}
net = nn.Sequential(*[nn.Linear(4096, 4096, **options) for _ in range(48)])
if remedy("shard"):
    for part in [*net, net]:
        fully_shard(part)
else:
    net = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(net.parameters(), fused=True)
for step in range(2):
    net(torch.randn(16, 4096, **options)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.distributed.destroy_process_group()
