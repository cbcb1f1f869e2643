"""The remedies that a program is to apply, and PyTorch's own figure for its peak."""

import atexit
import os

import torch

DIVISOR = int(os.environ.get("DIVISOR", "1"))


def remedy(name):
    return name in os.environ.get("REMEDIES", "").split(",")


def divided(size, name="smaller-batch"):
    return size // DIVISOR if remedy(name) else size


atexit.register(lambda: print("peak", torch.cuda.max_memory_allocated()))
