"""Logits that would just fit in free and cached memory, and a loss that would not."""

import torch
from applied import divided
from torch import nn

model = nn.Sequential(nn.Embedding(50000, 768), nn.Linear(768, 768), nn.Linear(768, 50000)).cuda()
scratch = torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
del scratch
table = torch.empty(16 << 20, dtype=torch.uint8, device="cuda")
with torch.no_grad():
    tokens = torch.zeros(divided(64), 1100, dtype=torch.long, device="cuda")
    nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
