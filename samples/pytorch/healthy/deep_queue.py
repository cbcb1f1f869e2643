r"""Nothing is launched while a batch is decoded, but the GPU still has the last step's kernels.

With short kernels the same program leaves the GPU idle, as slow_loader.py does.

Run it:
    vramtrace simulate --gpus 1 --kernel-time 10ms -- \
        vramtrace run -- python samples/pytorch/healthy/deep_queue.py
"""

import time

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(3))).cuda()
staging = torch.zeros(64, 256).pin_memory()

for step in range(60):
    time.sleep(0.04)  # Stands for decoding the batch.
    model(staging.cuda(non_blocking=True)).mean().backward()
