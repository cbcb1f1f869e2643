"""An evaluation joins the logits of every batch on the GPU."""

import torch
from applied import remedy
from torch import nn

head = nn.Linear(2048, 128256, bias=False, device="cuda", dtype=torch.bfloat16)
rest_of_model = torch.empty(2300 << 20, dtype=torch.uint8, device="cuda")
gathered = None
with torch.no_grad():
    for batch in range(64):
        hidden = torch.randn(1, 2048, 2048, device="cuda", dtype=torch.bfloat16)
        logits = head(hidden).float()
        if remedy("free-stale"):
            gathered = logits.argmax(-1).cpu()
        else:
            gathered = logits if gathered is None else torch.cat((gathered, logits))
