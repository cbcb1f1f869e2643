"""Tells JAX that the machine has a GPU.

JAX skips its CUDA backend unless a file such as /dev/nvidia0 exists, and a simulated GPU has none.
It calls `initialize` in every module of a `jax_plugins` folder on the path, before it looks.
"""

import sys


def initialize() -> None:
    hardware = sys.modules.get("jax._src.hardware_utils")
    if hardware is not None:
        vars(hardware)["has_visible_nvidia_gpu"] = lambda: True
