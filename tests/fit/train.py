"""A loop with no end, whose memory is plain to see. Arguments: BATCH [HABIT]."""

import os
import subprocess
import sys

import torch

batch, habit = int(sys.argv[1]), "".join(sys.argv[2:])
if habit == "ranks":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    batch *= 1 + torch.distributed.get_rank()
    subprocess.Popen(
        ["sh", "-c", "trap '' TERM; sleep 600; :", os.getcwd()], start_new_session=True
    )
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU()).cuda()
if habit == "ranks":
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters())

# A loader's worker hands its batches over through a socket under TMPDIR.
for turn in torch.utils.data.DataLoader(range(1, 10**9), num_workers=1):
    samples = 20 * batch if habit == "long-sixth" and turn == 6 else batch
    try:
        # 64 MiB for each sample.
        data = torch.empty(samples, 64 << 20, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        if habit == "catches":
            break
        raise
    model(torch.ones(4, 16, device="cuda")).sum().backward()
    del data
    if habit != "accumulates" or turn % 4 == 0:
        optimizer.step()
    if habit == "fails":
        sys.exit("the loader broke \x1b[31m")
