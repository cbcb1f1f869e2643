"""A checkpoint goes back to the GPU that it was saved from, beside the model."""

import io

import torch
from applied import remedy
from torch import nn

net = nn.Sequential(*[nn.Linear(2048, 2048, device="cuda") for _ in range(24)])
file = io.BytesIO()
torch.save(net.state_dict(), file)
file.seek(0)
checkpoint = torch.load(file, map_location="cpu" if remedy("free-stale") else None)
net.load_state_dict(checkpoint)
for step in range(3):
    net(torch.randn(16, 2048, device="cuda")).square().mean().backward()
    net.zero_grad()
