"""Jobs of frameworks other than PyTorch. Each says how many bytes it holds by its own count.

Usage: other_jobs.py jax|cupy|numba
"""

import sys

from bindings import answer

kept = []  # Until the end, where the report is read.


def run_jax():
    import jax
    import jax.numpy as jnp

    @jax.jit
    def step(weights, batch):
        return weights - 0.01 * jax.grad(lambda w: jnp.tanh(batch @ w).mean())(weights)

    weights, batch = jnp.ones((2048, 2048)), jnp.ones((512, 2048))
    for _ in range(30):
        weights = step(weights, batch)
    kept.append(weights.block_until_ready())
    device = jax.devices()[0]
    if device.platform != "gpu":
        return answer(lacks=f"JAX {jax.__version__} runs on the {device.platform} here")
    figures = device.memory_stats()
    # It takes its whole limit at once, so that is the pool where it gives no size.
    answer(version=jax.__version__, bytes=figures.get("pool_bytes") or figures["bytes_limit"])


def run_cupy():
    import cupy

    values = cupy.ones(64 << 20, dtype=cupy.float32)
    for _ in range(30):
        values = cupy.tanh(values) + 1
    cupy.cuda.Device().synchronize()
    kept.append(values)
    answer(version=cupy.__version__, bytes=cupy.get_default_memory_pool().total_bytes())


def run_numba():
    global cuda  # Numba's own simulator replaces only a global.
    import numba
    import numpy
    from numba import cuda

    @cuda.jit
    def fill(values):
        index = cuda.grid(1)
        if index < values.size:
            values[index] = index

    kept.append(cuda.device_array(64 << 20, dtype=numpy.float32))
    for _ in range(30):
        fill[2, 32](kept[0])
    cuda.synchronize()
    answer(version=numba.__version__, bytes=kept[0].nbytes)


globals()[f"run_{sys.argv[1]}"]()
