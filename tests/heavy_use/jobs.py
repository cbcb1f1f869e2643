"""Small Python jobs that call the CUDA runtime directly, which starts sooner than PyTorch."""

import sys
import textwrap

from scratch import VRAMTRACE, ScratchTest

RUNTIME = """
import ctypes
runtime = ctypes.CDLL("libcudart.so.13")
def take(size=4 << 20):
    block = ctypes.c_void_p()
    runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(size))
    runtime.cudaMemset(block, 0, 4)
    return block
"""
HEALTHY = "for _ in range(20): runtime.cudaFree(take())"
LEAKY = "for _ in range(50): take()  # the leak"


class JobTest(ScratchTest):
    def script(self, name, text):
        library = self.here / "site-packages"
        library.mkdir(exist_ok=True)
        (library / "gpu.py").write_text(RUNTIME)
        self.environment["PYTHONPATH"] = str(library)
        (self.here / name).write_text("from gpu import *\n" + textwrap.dedent(text).strip() + "\n")
        return [sys.executable, "-S", name]

    def recorded(self, command, *options, trace="trace"):
        return [VRAMTRACE, "run", "--simulate", "2", "-o", trace, *options, "--", *command]

    def record(self, command, *options, trace="trace", **expected):
        return self.command(*self.recorded(command, *options, trace=trace), **expected)

    def folders(self):
        return sorted(
            (self.here / "trace").glob("*-*-*"), key=lambda path: path.name.split("-")[-1]
        )
