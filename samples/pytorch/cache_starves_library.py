"""PyTorch's cache holds memory that it no longer uses, and a library that asks CUDA directly fails.

Run it (it exits with 1):
    vramtrace run --simulate 1 -- python samples/pytorch/cache_starves_library.py
"""

import ctypes
import sys

import torch

FIXED = "--fixed" in sys.argv

runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")
available, _ = torch.cuda.mem_get_info()

torch.zeros(available * 3 // 4, dtype=torch.uint8, device="cuda")  # cause
if FIXED:
    torch.cuda.empty_cache()

arena, size = ctypes.c_void_p(), ctypes.c_size_t(available // 2)
error = runtime.cudaMalloc(ctypes.byref(arena), size)  # blame: oom on GPU 0 (held-by-cache)
if error:
    sys.exit(f"cudaMalloc failed with error {error}")
runtime.cudaFree(arena)

# fix: torch.cuda.empty_cache() before this line
