"""Gives memory from cuMemCreate to one holder, releases its handle, and says whether it stayed.

Usage: holders.py mapping|array|multicast
"""

import os
import struct
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from bindings import MIB, answer, free_bytes, open_context, result, start_driver

SIZE = 64 * MIB
ZERO = c_uint64(0)
driver = start_driver()


def require(attribute, feature):
    supported = c_int()
    driver.raw.cuDeviceGetAttribute(byref(supported), attribute, 0)
    if not supported.value:
        answer(lacks=feature)
        sys.exit()


def create(usage=0):
    pinned_on_gpu_0 = struct.pack("iiiiQBBH4x", 1, 0, 1, 0, 0, 0, 0, usage)
    return result(c_uint64, driver.cuMemCreate, c_size_t(SIZE), pinned_on_gpu_0, ZERO)


def mapping():
    memory = create()
    address = result(c_uint64, driver.cuMemAddressReserve, c_size_t(SIZE), ZERO, ZERO, ZERO)
    driver.cuMemMap(address, c_size_t(SIZE), ZERO, memory, ZERO)
    return memory


def array():
    require(121, "arrays with deferred mapping")
    deferred_floats = struct.pack("QQQiII4x", 4096, 2048, 0, 0x20, 1, 0x80)
    target = result(c_void_p, driver.cuArray3DCreate_v2, deferred_floats)
    tile_pool = create(usage=1)
    map_whole = struct.pack("iQ40xiiQQI12x", 0, target.value, 1, 0, tile_pool.value, 0, 1)
    driver.cuMemMapArrayAsync(map_whole, 1, None)
    return tile_pool


def multicast():
    require(132, "multicast")
    group = result(c_uint64, driver.cuMulticastCreate, struct.pack("IQQQ", 2, SIZE, 0, 0))
    for device in (0, 1):
        driver.cuMulticastAddDevice(group, device)
    memory = create()
    driver.cuMulticastBindMem(group, ZERO, memory, ZERO, c_size_t(SIZE), ZERO)
    return memory


open_context(driver)
handle = globals()[sys.argv[1]]()
driver.cuCtxSynchronize()
before = free_bytes(driver)
driver.cuMemRelease(handle)
answer(kept=SIZE if free_bytes(driver) - before < SIZE // 2 else 0)
os._exit(0)  # The trace ends with the holder alive.
