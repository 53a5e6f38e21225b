"""JAX on the stream-ordered allocator, eagerly and compiled. Prints its answers."""

import os

os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp


def advance(state: jax.Array, step: int) -> jax.Array:
    return (jnp.roll(state, 1) * 31 + step) % 65_521


assert jax.default_backend() == "gpu"
state = jnp.arange(1 << 14, dtype=jnp.int32)
for function in (advance, jax.jit(advance)):
    for step in range(200):
        state = function(state, step)
    print(int(state.sum()))
