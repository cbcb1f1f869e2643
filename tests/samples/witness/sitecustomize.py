"""Writes down PyTorch's own view of each process as it exits, for comparison with the report.

Python imports this at start-up when its folder is on PYTHONPATH, so samples need no test code.
Every test's jobs have it there, for let_autograd_finish.
"""

import atexit
import gc
import json
import os
import sys
import time


def testify():
    torch = sys.modules.get("torch")
    # Asking about contexts would start CUDA in a launcher that never used it.
    if torch is None or not torch.cuda.is_initialized():
        return
    max_tensor_bytes = {
        ordinal: torch.cuda.max_memory_allocated(ordinal)
        for ordinal in range(torch.cuda.device_count())
        if torch._C._cuda_hasPrimaryContext(ordinal)
    }
    with open(os.path.join(os.environ["WITNESS_DIRECTORY"], str(os.getpid())), "w") as file:
        json.dump(max_tensor_bytes, file)


def let_autograd_finish():
    """After a last backward(), PyTorch's thread may still need the GIL to drop the pass's state.

    If the interpreter has begun to shut down by then, the process aborts.
    """
    if "torch" in sys.modules:
        time.sleep(0.1)


def testify_and_exit(status, exit_now=os._exit):
    testify()
    exit_now(status)


def freeze_while_importing(phase, _):
    """Spares the collector from rescanning PyTorch's own objects, a fifth of a sample's time."""
    spec = getattr(sys.modules.get("torch"), "__spec__", None)
    if phase == "stop" and getattr(spec, "_initializing", False):
        gc.freeze()


if "WITNESS_DIRECTORY" in os.environ:
    gc.callbacks.append(freeze_while_importing)
    atexit.register(testify)
    os._exit = testify_and_exit  # multiprocessing's forked children skip atexit.
atexit.register(let_autograd_finish)
