"""The doctor's job for the user's own Python. It prints what it knows as `name: value` lines.

Old interpreters must run it too, so that the doctor can say that they are too old.
"""

import ctypes
import signal
import sys


def tell(name: str, value: object) -> None:
    print(name + ":", value, flush=True)


def hold_memory() -> None:
    """Gives the recorder a Python stack to read, with or without PyTorch."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(1 << 20))


def use_pytorch() -> None:
    import torch

    if torch.version.cuda is None:
        raise RuntimeError("PyTorch " + torch.__version__ + " is a build without CUDA")
    weights = torch.ones(1 << 18, device="cuda", requires_grad=True)
    (weights * 2).sum().backward()
    tell("max-tensor-bytes", torch.cuda.max_memory_allocated())
    tell("allocator", getattr(torch.cuda, "get_allocator_backend", lambda: "native")())
    with open("/proc/self/maps") as maps:
        for path in {line.split(None, 5)[-1].strip() for line in maps if "/libcupti" in line}:
            tell("cupti", path)


signal.alarm(180)  # A broken driver can hang, and an import from a shared disk can take minutes.
tell("executable", sys.executable)
try:
    use_pytorch()
except ImportError as error:
    tell("no-pytorch", error)
except Exception as error:
    tell("pytorch-error", str(error).partition("\n")[0])
hold_memory()
