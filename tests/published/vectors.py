"""Element-wise steps on one huge vector, until it fails. Gives the GiB that are allocated then."""

import torch


def figure(direction):
    elements = {"forward": 15, "backward": 10}[direction] * 10**9
    kept = [torch.rand(elements, device="cuda", requires_grad=True)]
    try:
        for step in (lambda x: x / 2, lambda x: x + 10, lambda x: x * 2.0):
            kept.append(step(kept[-1]))
        kept[-1].sum().backward()
    except torch.OutOfMemoryError:
        return torch.cuda.memory_allocated() / 2**30
    raise AssertionError("it fitted")
