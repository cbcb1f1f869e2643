"""The outputs of one step are still alive during the next."""

import torch
from applied import remedy
from torch import nn

head = nn.Linear(512, 128000, bias=False, device="cuda", dtype=torch.bfloat16)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)


def forward(hidden, labels):
    logits = head(hidden)
    wide = logits.float()
    loss = nn.functional.cross_entropy(wide[:, :-1].reshape(-1, 128000), labels[:, 1:].reshape(-1))
    return {"loss": loss, "logits": logits}


for step in range(4):
    hidden = torch.randn(2, 2048, 512, device="cuda", dtype=torch.bfloat16)
    outputs = forward(hidden, torch.zeros(2, 2048, dtype=torch.long, device="cuda"))
    outputs["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    if remedy("free-stale"):
        del outputs["logits"]
