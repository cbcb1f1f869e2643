"""NVIDIA's libraries through ctypes. Like a static runtime, this meets only the driver's hooks."""

import ctypes
import json
import os
import sys
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

MIB = 1 << 20

# spin(ns) keeps the GPU busy for that long. deep(index) needs 64 KiB of stack in every thread.
KERNELS = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 ns) {
  .reg .u64 end, now;
  .reg .pred early;
  ld.param.u64 end, [ns];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, end;
  @early bra again;
  ret;
}
.visible .global .u8 sink;
.visible .entry deep(.param .u64 index) {
  .local .b8 frame[65536];
  .reg .u64 start, at;
  .reg .u16 byte;
  ld.param.u64 at, [index];
  mov.u64 start, frame;
  st.local.u8 [start], 1;
  add.u64 at, at, start;
  ld.local.u8 byte, [at];
  st.global.u8 [sink], byte;
  ret;
}
"""


class CallFailed(Exception):
    pass


class Library:
    """`library.name(...)` raises on an error code, and `library.raw.name(...)` returns it."""

    def __init__(self, path):
        self.raw = ctypes.CDLL(path)

    def __getattr__(self, name):
        def call(*arguments):
            error = getattr(self.raw, name)(*arguments)
            if error:
                raise CallFailed(f"{name} returned {error}")

        return call


def result(kind, function, *arguments):
    """Calls a function whose first parameter is its result."""
    value = kind()
    function(byref(value), *arguments)
    return value


def start_driver():
    driver = Library("libcuda.so.1")
    driver.cuInit(0)
    return driver


def open_context(driver):
    context = result(c_void_p, driver.cuDevicePrimaryCtxRetain, 0)
    driver.cuCtxSetCurrent(context)
    return context


def active_contexts():
    driver, flags, active, ordinals = start_driver(), c_uint(), c_int(), []
    for ordinal in range(result(c_int, driver.cuDeviceGetCount).value):
        driver.cuDevicePrimaryCtxGetState(ordinal, byref(flags), byref(active))
        if active.value:
            ordinals.append(ordinal)
    return ordinals


def free_bytes(driver):
    return result(c_size_t, driver.cuMemGetInfo_v2, byref(c_size_t())).value


def load_kernel(driver, name):
    module = result(c_void_p, driver.cuModuleLoadData, KERNELS)
    return result(c_void_p, driver.cuModuleGetFunction, module, name.encode())


def launch_of(function, number=0):
    """The arguments of cuLaunchKernel, for one thread of one of KERNELS."""
    parameters = ctypes.pointer(ctypes.pointer(c_uint64(number)))
    return function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None


def start_nvml():
    """NVML, and its handle of the first visible GPU."""
    uuid = bytes(result(ctypes.c_char * 16, start_driver().cuDeviceGetUuid, 0)).hex()
    name = "-".join(["GPU", uuid[:8], uuid[8:12], uuid[12:16], uuid[16:20], uuid[20:]])
    nvml, device = Library("libnvidia-ml.so.1"), c_void_p()
    nvml.nvmlInit_v2()
    nvml.nvmlDeviceGetHandleByUUID(name.encode(), byref(device))
    return nvml, device


def nvml_view():
    """What nvidia-smi shows of the first visible GPU: its used bytes, and bytes by pid."""
    try:
        nvml, device = start_nvml()
        memory, count, entries = (c_uint64 * 3)(), c_uint(256), (c_uint64 * 3 * 256)()
        nvml.nvmlDeviceGetMemoryInfo(device, memory)
        nvml.nvmlDeviceGetComputeRunningProcesses_v2(device, byref(count), entries)
    except (OSError, AttributeError, CallFailed) as error:
        return {"error": str(error)}
    listed = [(entry[0] & 0xFFFFFFFF, entry[1]) for entry in entries[: count.value]]
    return {"used": memory[2], "listed": listed}


def answer(**values):
    os.write(1, f"\nanswer: {json.dumps({'pid': os.getpid(), **values})}\n".encode())


def answer_for_torch(**values):
    """Adds PyTorch's own figures."""
    torch = sys.modules["torch"]
    torch.cuda.synchronize()
    answer(most=torch.cuda.max_memory_allocated(), reserved=torch.cuda.memory_reserved(), **values)
