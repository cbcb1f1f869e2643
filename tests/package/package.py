"""Jobs that import the vramtrace package."""

import sys
import textwrap

from scratch import BUILD, VRAMTRACE, ScratchTest

PACKAGE = BUILD / "lib/vramtrace/python"
# It calls the CUDA runtime directly, which starts sooner than PyTorch.
RUNTIME = """
import ctypes
runtime = ctypes.CDLL("libcudart.so.13")
def take(mib):
    block = ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(mib << 20)) == 0
    runtime.cudaMemset(block, 0, 4)
    return block
free = runtime.cudaFree
"""


class PackageTest(ScratchTest):
    def setUp(self):
        super().setUp()
        self.write("site-packages/gpu.py", RUNTIME)
        self.environment["PYTHONPATH"] = f"{PACKAGE}:{self.here / 'site-packages'}"
        self.environment["TMPDIR"] = self.environment["HOME"] = str(self.here)

    def write(self, name, text):
        path = self.here / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).strip() + "\n")
        return path

    def record(self, text, *options, python=sys.executable, status=0):
        self.write("job.py", text)
        run = [VRAMTRACE, "run", "--simulate", "2", "-o", "trace", *options]
        return self.command(*run, "--", python, "job.py", status=status)
