"""A harmless-looking query starts CUDA, and after that no forked child can use it.

Run it (it exits with 1):
    vramtrace run --simulate 1 -- python samples/pytorch/fork_after_init.py
"""

import multiprocessing
import sys

import torch

FIXED = "--fixed" in sys.argv


def best_dtype():
    major, _ = torch.cuda.get_device_capability(0)  # blame: fork-after-init
    return torch.bfloat16 if major >= 8 else torch.float16


def work(dtype):
    state = torch.ones(512, 512, device="cuda", dtype=dtype or best_dtype())
    for step in range(100):
        state = state.tanh()


dtype = None if FIXED else best_dtype()
worker = multiprocessing.get_context("fork").Process(target=work, args=[dtype])
worker.start()
worker.join()
sys.exit(worker.exitcode)

# fix: move this call into the child
