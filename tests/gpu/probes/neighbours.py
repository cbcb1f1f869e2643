"""One process takes most of the GPU, and then another asks for more than is left."""

import os
import sys
from ctypes import byref, c_size_t, c_uint64

from bindings import MIB, answer, free_bytes, open_context, start_driver

OUT_OF_MEMORY = 2


def start(share):
    """Takes that share of what is free, and works on it."""
    driver, block = start_driver(), c_uint64()
    open_context(driver)
    size = int(free_bytes(driver) * share) // (2 * MIB) * 2 * MIB
    driver.cuMemAlloc_v2(byref(block), c_size_t(size))
    driver.cuMemsetD8_v2(block, 0, c_size_t(MIB))
    driver.cuCtxSynchronize()
    return driver, size


(is_full, say_full), (is_over, say_over) = os.pipe(), os.pipe()
if os.fork() == 0:
    os.close(say_over)
    answer(bytes=start(0.7)[1])
    os.close(say_full)
    os.read(is_over, 1)
    sys.exit()

os.close(say_full)
os.read(is_full, 1)
driver, size = start(0.5)
error = driver.raw.cuMemAlloc_v2(byref(c_uint64()), c_size_t(2 * size))  # fails
answer(bytes=size)
os.close(say_over)
os.wait()
sys.exit(1 if error == OUT_OF_MEMORY else 0)
