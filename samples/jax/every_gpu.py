"""A JAX job that works on one GPU of two. JAX opens a context on each as it starts.

Run it:
    vramtrace run --simulate 2 -- python samples/jax/every_gpu.py
"""

import sys

import jax
import jax.numpy as jnp

if "--fixed" in sys.argv:
    jax.config.update("jax_cuda_visible_devices", "0")


@jax.jit
def train(weights, batch):
    return weights - 0.01 * jax.grad(lambda w: jnp.tanh(batch @ w).mean())(weights)


weights = jnp.ones((1024, 1024))  # blame: stray-context on GPU 1
batch = jnp.ones((256, 1024))
for step in range(200):
    weights = train(weights, batch)
weights.block_until_ready()

# fix: jax.config.update("jax_cuda_visible_devices", "0")
