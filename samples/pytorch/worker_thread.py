"""The current device belongs to a thread. A new one starts on GPU 0, whatever its parent chose.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/worker_thread.py
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch

FIXED = "--fixed" in sys.argv


def deliver(logits):
    if FIXED:
        torch.cuda.set_device(logits.device)
    torch.cuda.synchronize()  # blame: stray-context on GPU 0
    return logits.cpu()


torch.cuda.set_device(1)
model = torch.nn.Linear(512, 512, device="cuda")
with ThreadPoolExecutor(max_workers=1) as pool, torch.no_grad():
    for request in range(40):
        pool.submit(deliver, model(torch.randn(8, 512, device="cuda"))).result()

# fix: at the start of this thread
