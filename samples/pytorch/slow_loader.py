r"""Over 8 GB at batch size 2, while utilisation bounces between nothing and a lot.

Those have two causes. Full-resolution activations hold the memory, and the GPU sits idle while the
main thread decodes the next batch.

Run it:
    vramtrace simulate --gpus 1 --kernel-time 1ms -- \
        vramtrace run -- python samples/pytorch/slow_loader.py
"""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def decode(index):
    time.sleep(0.06)  # Stands for reading and augmenting images.
    return torch.zeros(2, 3, 64, 64)


layers = [nn.Upsample(size=2048), nn.Conv2d(3, 32, 3, padding=1)]
for depth in range(6):
    layers += [nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)]
model = nn.Sequential(*layers).cuda()

batches = map(decode, range(40))  # cause
if FIXED:
    batches = list(batches)

for batch in batches:
    images = batch.cuda()  # blame: stall on GPU 0
    loss = model(images).mean()  # holds: the most
    loss.backward()
    last_loss = loss.item()  # also

# fix: num_workers
