"""Lets PyTorch's cache fill the GPU, and then launches kernels for the first time until one fails.

The last of them needs so much stack that it must. The job exits with 1 when one has.
"""

import contextlib
import sys

import torch
from bindings import MIB, answer, launch_of, load_kernel, start_driver

OUT_OF_MEMORY = 2

values = torch.ones(1024, device="cuda")
driver = start_driver()
deep = load_kernel(driver, "deep")
tensors = []
for size, margin in ((1024 * MIB, 32 * MIB), (20 * MIB, 32 * MIB), (MIB, 4 * MIB)):
    # The driver need not give out all that it calls free.
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        while torch.cuda.mem_get_info()[0] >= size + margin:
            tensors.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
tensors.clear()

try:
    values.sort(), values.cumsum(0), values.topk(8), values.erfinv(), values.std()  # PyTorch's
except RuntimeError as error:
    answer(line="# PyTorch's", error=str(error))
    sys.exit(1 if "out of memory" in str(error) else 2)
error = driver.raw.cuLaunchKernel(*launch_of(deep))  # deep
answer(line="# deep", error=error)
sys.exit(1 if error == OUT_OF_MEMORY else 2)
