"""A convolutional model that fails in its first stage, which says little of the later ones."""

import torch
from applied import divided
from torch import nn

layers, channels = [], 3
for width in (64, 128, 256, 512):
    for _ in range(3):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    layers.append(nn.MaxPool2d(2))
model = nn.Sequential(*layers).cuda()
for _ in range(2):
    model(torch.randn(divided(256), 3, 224, 224, device="cuda")).mean().backward()
