"""A Numba filter on GPU 1 that keeps every frame's result, and pins memory before it chooses a GPU.

Run it:
    vramtrace run --simulate 2 -- python samples/numba/kept_frames.py
"""

import sys

import numpy as np
from numba import cuda

FIXED = "--fixed" in sys.argv
PIXELS = 1 << 20


@cuda.jit
def brighten(frame, result):
    pixel = cuda.grid(1)
    if pixel < frame.size:
        result[pixel] = 1.5 * frame[pixel]


if FIXED:
    cuda.select_device(1)
staging = cuda.pinned_array(PIXELS, np.float32)  # blame: stray-context on GPU 0

results = []
with cuda.gpus[1]:
    for step in range(100):
        staging[:] = step
        frame = cuda.to_device(staging)
        result = cuda.device_array_like(frame)  # blame: growth on GPU 1 by 4 MiB a step
        brighten[PIXELS // 256, 256](frame, result)
        results.append(result.copy_to_host().mean() if FIXED else result)
    cuda.synchronize()

# fix: numba.cuda.select_device(1)
# fix: copy_to_host()
