"""Trains a transformer, and gives each run's peak. Usage: encoder.py BATCH[:checkpointed]..."""

import functools
import gc
import sys

import torch
from bindings import answer
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.backends.cuda.matmul.allow_tf32 = True  # The same memory, in less time.


def train(batch, checkpointed):
    with torch.device("cuda"):
        model = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True), 12
        )
    for layer in model.layers if checkpointed else ():
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(2):  # The second has the optimizer's state.
        model(torch.randn(batch, 512, 1024, device="cuda")).square().mean().backward()  # fails
        optimizer.step()
        optimizer.zero_grad()


answer(version=torch.__version__)
for run in sys.argv[1:]:
    batch, _, remedy = run.partition(":")
    train(int(batch), remedy == "checkpointed")
    answer(run=run, most=torch.cuda.max_memory_allocated())
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
