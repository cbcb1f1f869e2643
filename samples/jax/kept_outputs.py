"""An MLP in JAX that keeps every step's predictions on the GPU.

JAX's own pool would hide the leak, so the command makes it use CUDA's.

Run it:
    XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async XLA_PYTHON_CLIENT_PREALLOCATE=false \
        vramtrace run --simulate 1 -- python samples/jax/kept_outputs.py
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

FIXED = "--fixed" in sys.argv


def loss_of(weights, batch):
    for matrix in weights:
        batch = jax.nn.relu(batch @ matrix)
    return jnp.mean(batch**2), batch


@jax.jit
def train(weights, batch):
    gradients, predictions = jax.grad(loss_of, has_aux=True)(weights, batch)
    return [old - 0.01 * change for old, change in zip(weights, gradients)], predictions


weights = [jnp.full((1024, 1024), 0.001) for _ in range(3)]
batch = jnp.ones((1024, 1024))
history = []
for step in range(60):
    weights, predictions = train(weights, batch)  # blame: growth on GPU 0 by 4 MiB a step
    history.append(np.array(predictions) if FIXED else predictions)
jax.block_until_ready(weights)

# fix: numpy.array(x)
