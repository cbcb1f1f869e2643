"""A model that does not fit in float32."""

import torch
from applied import remedy
from torch import nn

with torch.device("meta"):
    net = nn.Sequential(*[nn.Linear(8192, 8192) for _ in range(24)])
if remedy("half-weights"):
    net.bfloat16()
net.to_empty(device="cuda")
