r"""3.73 GiB does not fit on a 3.82 GiB GPU 0, and GPU 1 stays empty.

DataParallel copies a model and splits the inputs of `forward`. It pools no memory, so the whole
data set goes to GPU 0.

Run it (it exits with 1):
    vramtrace simulate --gpus 2 --memory 3912MiB -- \
        vramtrace run -- python samples/pytorch/data_parallel_oom.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

model = torch.nn.DataParallel(torch.nn.Linear(1024, 10).cuda(), device_ids=[0, 1])

# A data set almost as large as the GPU. It repeats one row, to spare the host's memory.
rows = int(torch.cuda.get_device_properties(0).total_memory * 0.976) // 4096
dataset = torch.randn(1, 1024).expand(rows, -1)
if not FIXED:
    dataset = dataset.cuda()  # blame: oom on GPU 0 (too-large), imbalance

for batch in dataset[:5120].split(256):
    model(batch.cuda()).square().mean().backward()

# fix: keep the data on the CPU
