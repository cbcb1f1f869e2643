"""Measures what the simulator has to invent about the driver, and answers figure by figure.

Usage: driver_costs.py sizes|queue|times [LIBCUDART]
"""

import os
import statistics
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from bindings import (
    MIB,
    CallFailed,
    Library,
    answer,
    free_bytes,
    launch_of,
    load_kernel,
    nvml_view,
    open_context,
    result,
    start_driver,
    start_nvml,
)

driver = start_driver()


def figure(name, unit, measure, group=""):
    """A call that this driver lacks costs only its own figure."""
    try:
        answer(group=group, name=name, unit=unit, value=measure())
    except (CallFailed, AttributeError, OSError) as error:
        answer(group=group, name=name, error=str(error))


def load_spin():
    function = load_kernel(driver, "spin")
    return lambda nanoseconds=0: driver.cuLaunchKernel(*launch_of(function, nanoseconds))


def bytes_each(count, make):
    before = free_bytes(driver)
    for _ in range(count):
        make()
    driver.cuCtxSynchronize()
    return (before - free_bytes(driver)) / count


def reserve():
    nvml, device = start_nvml()
    memory = (c_uint64 * 5)(40 | 2 << 24)  # nvmlMemory_v2_t: version, total, reserved, free, used.
    nvml.nvmlDeviceGetMemoryInfo_v2(device, memory)
    return memory[2]


def nvml_used():
    view = nvml_view()
    if "error" in view:
        raise CallFailed(view["error"])
    return view["used"]


def primary_context():
    before = nvml_used()
    open_context(driver)
    return nvml_used() - before


def stack():
    """For each KiB of every thread's limit."""
    limit = result(c_size_t, driver.cuCtxGetLimit, 0).value
    return bytes_each(1, lambda: driver.cuCtxSetLimit(0, c_size_t(limit + 2048))) / 2


def sizes():
    total = result(c_size_t, driver.cuDeviceTotalMem_v2, 0).value
    figure("CUDA's total", "bytes", lambda: total)
    figure("NVML's reserve", "bytes", reserve)
    figure("NVML's used with no context", "bytes", nvml_used)
    figure("a primary context", "bytes", primary_context)
    open_context(driver)  # Whether or not NVML could measure it.
    figure("CUDA's used with that context", "bytes", lambda: total - free_bytes(driver))
    for name, count, make in (
        ("a first module and its launch", 1, lambda: load_spin()()),
        ("a small module", 256, lambda: load_spin()()),
        ("a stream", 512, lambda: result(c_void_p, driver.cuStreamCreate, 1)),
        ("an event", 1 << 16, lambda: result(c_void_p, driver.cuEventCreate, 0)),
    ):
        figure(name, "bytes", lambda count=count, make=make: bytes_each(count, make))
    figure("a KiB of stack", "bytes", stack)


def launches_until_one_blocks(spin):
    """Behind a kernel of a second. None if none does."""
    spin(10**9)
    for accepted in range(1, 1 << 16):
        start = time.monotonic()
        spin()
        if time.monotonic() - start > 0.3:
            return accepted
    return None


def seconds_until_idle(spin):
    nvml, device = start_nvml()
    spin(10**9)
    driver.cuCtxSynchronize()
    start, rates = time.monotonic(), (c_uint * 2)(100)
    while rates[0] and time.monotonic() - start < 3:
        nvml.nvmlDeviceGetUtilizationRates(device, rates)
        time.sleep(0.01)
    return time.monotonic() - start


def queue():
    open_context(driver)
    spin = load_spin()
    figure("utilisation's lag", "seconds", lambda: seconds_until_idle(spin))
    figure("the launch queue's depth", "launches", lambda: launches_until_one_blocks(spin))
    os._exit(0)  # On the simulator, each of those kernels is as long as the first.


def seconds(call, count=25):
    spans = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return statistics.median(spans)


def nvml_seconds(name, *arguments):
    nvml, device = start_nvml()
    return seconds(lambda: getattr(nvml, name)(device, *(make() for make in arguments)))


def allocation_times(cuda, size):
    blocks = []

    def allocate():
        blocks.append(result(c_void_p, cuda.cudaMalloc, c_size_t(size)))

    figure(f"cudaMalloc of {size // MIB} MiB", "seconds", lambda: seconds(allocate, 7))
    free = f"cudaFree of {size // MIB} MiB"
    figure(free, "seconds", lambda: seconds(lambda: cuda.cudaFree(blocks.pop()), len(blocks)))


def times(runtime):
    figure("opening a context", "seconds", lambda: seconds(lambda: open_context(driver), 1))
    figure("starting it", "seconds", lambda: seconds(start_nvml, 1), "NVML's times")
    room, count = (lambda: (c_uint64 * 3 * 256)()), (lambda: byref(c_uint(256)))
    for name, *call in (
        ("memory", "nvmlDeviceGetMemoryInfo", room),
        ("utilisation", "nvmlDeviceGetUtilizationRates", room),
        ("compute processes", "nvmlDeviceGetComputeRunningProcesses_v2", count, room),
        ("graphics processes", "nvmlDeviceGetGraphicsRunningProcesses_v2", count, room),
    ):
        figure(name, "seconds", lambda call=call: nvml_seconds(*call), "NVML's times")
    figure("cuMemGetInfo", "seconds", lambda: seconds(lambda: free_bytes(driver)))
    cuda = Library(runtime)
    cuda.cudaSetDevice(0)
    for size in (2 * MIB, 256 * MIB):
        allocation_times(cuda, size)
    figure("a launch", "seconds", lambda: seconds(load_spin(), 500))
    figure("ctypes alone", "seconds", lambda: seconds(lambda: result(c_int, driver.cuDeviceGet, 0)))


globals()[sys.argv[1]](*sys.argv[2:])
