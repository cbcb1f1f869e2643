"""One rank of a job, on the GPU of its local rank."""

import argparse
import os
import signal
import time
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--stray", type=int, help="the rank that also opens GPU 0")
parser.add_argument("--leak", type=int, help="the rank that keeps its outputs")
parser.add_argument("--stay", action="store_true", help="do not end, unless this is a restart")
parser.add_argument("--die", type=int, help="the rank that is killed once all have trained")
options = parser.parse_args()

rank = int(os.environ.get("RANK", os.environ["SLURM_PROCID"]))
local_rank = int(os.environ.get("LOCAL_RANK", os.environ["SLURM_LOCALID"]))
if rank == options.stray:
    torch.cuda.synchronize()  # too early
torch.cuda.set_device(local_rank % torch.cuda.device_count())

model = torch.nn.Linear(1024, 4096, device="cuda")
outputs = []
for step in range(60):
    output = model(torch.randn(512, 1024, device="cuda"))  # kept
    output.sum().backward()
    if rank == options.leak:
        outputs.append(output.detach())

Path(f"trained-{rank}").touch()
if rank == options.die:
    while len(list(Path().glob("trained-*"))) < int(os.environ["SLURM_NTASKS"]):
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)
if options.stay and "SLURM_RESTART_COUNT" not in os.environ:
    time.sleep(600)
