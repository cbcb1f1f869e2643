"""Asks the driver one question. Usage: facts.py QUESTION [LIBCUDART]"""

import ctypes
import struct
import sys
import threading
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from bindings import MIB, Library, answer, free_bytes, nvml_view, open_context, result, start_driver


def gpus():
    driver, name = start_driver(), ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, 256, 0)
    major, minor = (result(c_int, driver.cuDeviceGetAttribute, n, 0).value for n in (75, 76))
    answer(
        count=result(c_int, driver.cuDeviceGetCount).value,
        name=name.value.decode(),
        bytes=result(c_size_t, driver.cuDeviceTotalMem_v2, 0).value,
        architecture=f"sm_{major}{minor}",
        cuda=result(c_int, driver.cuDriverGetVersion).value,
    )


def addresses():
    driver, different = start_driver(), []
    symbols = [
        ("cuDevicePrimaryCtxRetain", 7000, ""),
        ("cuCtxCreate", 3020, "_v2"),
        ("cuCtxCreate", 11040, "_v3"),
        ("cuMemAlloc", 3020, "_v2"),
        ("cuMemFree", 3020, "_v2"),
        ("cuMemCreate", 10020, ""),
        ("cuMemAllocAsync", 11020, ""),
        ("cuMemAllocAsync", 11020, "_ptsz"),
        ("cuLaunchKernel", 4000, ""),
        ("cuLaunchKernel", 7000, "_ptsz"),
    ]
    for base, version, suffix in symbols:
        found, flags = c_void_p(), c_uint64(2 if suffix == "_ptsz" else 0)
        driver.cuGetProcAddress(base.encode(), byref(found), version, flags)
        if found.value != ctypes.cast(getattr(driver.raw, base + suffix), c_void_p).value:
            different.append(base + suffix)
    answer(asked=len(symbols), different=different)


def entry_point(runtime):
    cuda, found = Library(runtime), c_void_p()
    cuda.cudaSetDevice(0)
    cuda.cudaGetDriverEntryPointByVersion(b"cuMemAlloc", byref(found), 12000, c_uint64(0), None)
    allocate = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t)(found.value)
    answer(error=allocate(byref(c_uint64()), 64 * MIB), bytes=64 * MIB)


def captured(driver, during):
    """The codes of `during`, run inside a capture in global mode, and of ending the capture."""
    stream, graph = result(c_void_p, driver.cuStreamCreate, 1), c_void_p()
    block = result(c_uint64, driver.cuMemAlloc_v2, c_size_t(MIB))
    driver.cuStreamBeginCapture_v2(stream, 0)
    driver.cuMemsetD8Async(block, 0, c_size_t(MIB), stream)
    return during(stream), driver.raw.cuStreamEndCapture(stream, byref(graph))


def queries_in_capture():
    driver = start_driver()
    context, pool = open_context(driver), result(c_void_p, driver.cuDeviceGetDefaultMemPool, 0)
    queries = {
        "cuMemGetInfo": lambda: driver.raw.cuMemGetInfo_v2(byref(c_size_t()), byref(c_size_t())),
        "a pool's size": lambda: driver.raw.cuMemPoolGetAttribute(pool, 5, byref(c_uint64())),
    }

    def elsewhere(query):
        codes = []
        thread = threading.Thread(
            target=lambda: codes.append(driver.raw.cuCtxSetCurrent(context) or query())
        )
        thread.start()
        thread.join()
        return codes[0]

    codes = {}
    for name, query in queries.items():
        codes[name] = captured(driver, lambda _, query=query: query())
        codes[name + " on another thread"] = captured(driver, lambda _, q=query: elsewhere(q))
    answer(codes=codes)


def long_capture():
    driver = start_driver()
    open_context(driver)

    def allocate_and_wait(stream):
        block = result(c_uint64, driver.cuMemAllocAsync, c_size_t(MIB), stream)
        time.sleep(1.5)  # Long enough for the recorder's sampler to run.
        return driver.raw.cuMemFreeAsync(block, stream)

    answer(codes=captured(driver, allocate_and_wait))


def granularities():
    driver = start_driver()
    open_context(driver)

    def cost(allocate, *arguments):
        before = free_bytes(driver)
        result(c_uint64, allocate, *arguments)
        driver.cuCtxSynchronize()
        return before - free_bytes(driver)

    pinned_on_gpu_0 = c_char_p(struct.pack("iiii", 1, 0, 1, 0).ljust(64, b"\0"))
    virtual = result(c_size_t, driver.cuMemGetAllocationGranularity, pinned_on_gpu_0, 0)
    answer(
        sizes={
            "a first byte": cost(driver.cuMemAlloc_v2, c_size_t(1)),
            "a second": cost(driver.cuMemAlloc_v2, c_size_t(1)),
            "2 MiB and a byte": cost(driver.cuMemAlloc_v2, c_size_t(2 * MIB + 1)),
            "a pool's first byte": cost(driver.cuMemAllocAsync, c_size_t(1), None),
            "virtual": virtual.value,
        }
    )


def direct_memory():
    before, driver = nvml_view(), start_driver()
    open_context(driver)
    opened, free = nvml_view(), free_bytes(driver)
    result(c_uint64, driver.cuMemAlloc_v2, c_size_t(256 * MIB))
    result(c_uint64, driver.cuMemAllocAsync, c_size_t(104 * MIB), None)
    result(c_void_p, driver.cuMemAllocHost_v2, c_size_t(64 * MIB))
    driver.cuCtxSynchronize()
    answer(direct=360 * MIB, taken=free - free_bytes(driver), before=before, opened=opened)


globals()[sys.argv[1]](*sys.argv[2:])
