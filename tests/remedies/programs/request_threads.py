"""A server turns gradients off in its main thread, and serves requests in others."""

import contextlib
import threading

import torch
from applied import remedy
from torch import nn

torch.set_grad_enabled(False)
pairs = [(nn.Linear(1024, 1024, device="cuda"), nn.GELU()) for _ in range(12)]
net = nn.Sequential(*[layer for pair in pairs for layer in pair])


def serve(rows):
    with contextlib.suppress(torch.OutOfMemoryError):
        with torch.no_grad() if remedy("no-grad") else contextlib.nullcontext():
            net(torch.randn(rows, 1024, device="cuda")).mean().item()


serve(65536)
for rows in [4096, 8192, 65536, 4096, 4096, 65536, 8192, 4096, 65536, 4096, 8192, 4096]:
    thread = threading.Thread(target=serve, args=(rows,))
    thread.start()
    thread.join()
