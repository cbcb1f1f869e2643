"""The job of the stored traces: two ranks that leak, of which rank 1 strays and is killed."""

import ctypes
import os
import random
import signal

MIB = 1 << 20
rank = int(os.environ["RANK"])
cuda = ctypes.CDLL("libcudart.so.13")
ctypes.CDLL("./libfake_c10.so", ctypes.RTLD_GLOBAL)
report = ctypes.CDLL(None)["_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]
report.argtypes = [ctypes.c_int64] * 4 + [ctypes.c_uint16]
device = rank << 8 | 1
buffer = ctypes.c_void_p()
random.seed(rank)

if rank == 1:
    cuda.cudaMalloc(ctypes.byref(buffer), 2 * MIB)
cuda.cudaSetDevice(rank)
cuda.cudaMalloc(ctypes.byref(buffer), 32 * MIB)

for step in range(1, 41):
    ctypes.CDLL(None).vramtrace_step()
    report(step << 40, 4 * MIB, 0, 0, device)
    # Rank 1 fills its first segment.
    for _ in range(int(os.environ["TEMPORARIES"])):
        address, size = random.getrandbits(39) + 1, random.randrange(1, MIB)
        report(address, size, 0, 0, device)
        report(address, -size, 0, 0, device)
    for _ in range(10):
        cuda.cudaMemset(buffer, 0, 1024)

if rank == 1:
    cuda.cudaMalloc(ctypes.byref(buffer), 6 * MIB)
    os.kill(os.getpid(), signal.SIGKILL)
