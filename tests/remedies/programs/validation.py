"""A first validation, with a larger batch and with gradients on."""

import torch
from applied import divided, remedy
from torch import nn

pairs = [(nn.Linear(1024, 1024, device="cuda"), nn.GELU()) for _ in range(12)]
net = nn.Sequential(*[layer for pair in pairs for layer in pair])
optimizer = torch.optim.SGD(net.parameters())
for step in range(5):
    net(torch.randn(4096, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
net.eval()
with torch.set_grad_enabled(not remedy("no-grad")):
    net(torch.randn(divided(65536), 1024, device="cuda")).mean().item()
