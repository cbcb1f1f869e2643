"""A checkpoint remembers the GPU that wrote it, and torch.load puts its tensors back there.

The job works on GPU 1, but real bytes land on GPU 0, and the context stays when they are gone.

Run it:
    vramtrace run --simulate 2 -- python samples/pytorch/load_checkpoint.py
"""

import multiprocessing
import sys
import tempfile

import torch

FIXED = "--fixed" in sys.argv


def earlier_run(path):
    torch.save(torch.nn.Linear(1024, 1024, device="cuda:0").state_dict(), path)


def resume(model, path):
    if FIXED:
        state = torch.load(path, map_location="cpu")
    else:
        state = torch.load(path)  # blame: stray-context on GPU 0
    model.load_state_dict(state)


with tempfile.NamedTemporaryFile(suffix=".pt") as checkpoint:
    writer = multiprocessing.get_context("fork").Process(target=earlier_run, args=[checkpoint.name])
    writer.start()
    writer.join()

    torch.cuda.set_device(1)
    model = torch.nn.Linear(1024, 1024, device="cuda")
    resume(model, checkpoint.name)

for step in range(100):
    model(torch.randn(64, 1024, device="cuda")).sum().backward()

# fix: map_location="cpu"
