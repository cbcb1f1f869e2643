"""An endless server. Arguments: `images`, or the tokens of each answer."""

import sys

import torch

torch.set_grad_enabled(False)
if sys.argv[1] == "images":
    model = torch.nn.Conv2d(3, 8, 3).cuda()
    while True:
        scores = model(torch.ones(2, 3, 32, 32, device="cuda"))

model = torch.nn.Linear(1, 1 << 18).cuda()
while True:
    cache = [model(torch.ones(1, 1, device="cuda")) for _ in range(int(sys.argv[1]))]
    del cache
