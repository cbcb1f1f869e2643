"""What a JAX job does beyond an MLP, on two GPUs. Prints the platform that each result is on."""

import jax
import jax.numpy as jnp

matrix = jnp.ones((64, 64))
images, filters = jnp.ones((8, 16, 32, 32)), jnp.ones((16, 16, 3, 3))
heads = jnp.ones((2, 128, 4, 64), jnp.bfloat16)


def convolve(filters, images):
    for _ in range(2):
        images = jax.nn.relu(jax.lax.conv(images, filters, (1, 1), "SAME"))
    return images.sum()


results = [
    jax.jit(jax.grad(convolve))(filters, images),
    jax.jit(jax.grad(lambda x: jax.nn.dot_product_attention(x, x, x).sum()))(heads),
    jax.lax.scan(lambda state, x: (jnp.tanh(state @ x), 0), matrix, jnp.ones((5, 64, 64))),
    jax.random.normal(jax.random.key(0), (64, 64)),
    jnp.fft.rfft2(matrix),
    [getattr(jnp.linalg, name)(matrix) for name in ("inv", "qr", "svd", "eigh", "cholesky")],
]
step = jax.pmap(lambda x: jax.lax.psum(x @ x, "gpus"), "gpus")
shards = jnp.ones((2, 64, 64))
for _ in range(50):
    shards = step(shards)
results.append(shards)
mesh = jax.sharding.Mesh(jax.devices(), "gpus")
rows = jax.device_put(matrix, jax.NamedSharding(mesh, jax.P("gpus")))
results.append(jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).sum()))(matrix, rows))
arrays = jax.tree.leaves(jax.block_until_ready(results))
print(*sorted({f"{gpu.platform}:{gpu.id}" for array in arrays for gpu in array.devices()}))
