"""Two models are trained in turn, and then guide a third through their own methods.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/healthy/reference_models.py
"""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(8192, 8192, device="cuda")

    def encode(self, batch):
        return self.encoder(batch)

    def forward(self, batch):
        return self.encode(batch).tanh()


def train(guides):
    model = Net()
    for step in range(12):
        batch = torch.randn(32, 8192, device="cuda")
        with torch.no_grad():
            target = sum(guide.encode(batch) for guide in guides)
        (model(batch) - target).square().mean().backward()
    return model


reference = train([])
reward = train([])
policy = train([reference, reward])
