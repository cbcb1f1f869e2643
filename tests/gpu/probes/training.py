"""Trains briefly, then gives PyTorch's and CUDA's figures. With --profile, under torch.profiler."""

import json
import os
import sys
import tempfile

import bindings
import torch


def train():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(14400, 512)
    ).cuda()
    for half in (False, False, True, True, False):  # Each dtype has kernels of its own.
        model.zero_grad(set_to_none=True)
        with torch.autocast("cuda", enabled=half):
            model(torch.randn(64, 3, 32, 32, device="cuda")).square().mean().backward()
    torch.cuda.synchronize()
    return model


def count_kernels():
    with torch.profiler.profile() as profile:
        train()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        with open(f"{folder}/trace.json", encoding="utf-8", errors="replace") as file:
            events = json.load(file, strict=False)["traceEvents"]
    return sum(event.get("cat") == "kernel" for event in events)


if "--profile" in sys.argv:
    bindings.answer(kernels=count_kernels())
    # At a normal exit, CUPTI may call the profiler of PyTorch 2.10 after that has been destroyed.
    os._exit(0)
else:
    free = torch.cuda.mem_get_info()[0]
    # More than the remainder may be, so that a cache which went unseen cannot hide in it.
    ballast = torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
    model = train()
    bindings.answer_for_torch(
        version=f"PyTorch {torch.__version__}",
        taken=free - torch.cuda.mem_get_info()[0],
        contexts=bindings.active_contexts(),
    )
