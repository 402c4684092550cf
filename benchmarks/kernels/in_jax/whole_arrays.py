"""Single calls, and single passes over large arrays."""

import jax
import jax.numpy as jnp

from benchmarks.kernels import whole_arrays

sort, cumsum, argmax = jnp.sort, jnp.cumsum, jnp.argmax

# These use only operators and methods, so JAX takes them as they are.
add, total = whole_arrays.add, whole_arrays.total
matrix_vector, skinny_product = whole_arrays.matrix_vector, whole_arrays.skinny_product
plus_transpose, stencil_3d = whole_arrays.plus_transpose, whole_arrays.stencil_3d


def binned_means(values, places):
    bins = (places * 100).astype(jnp.int32)
    return jax.ops.segment_sum(values, bins, 100) / jnp.bincount(bins, length=100)


def mlp(x, w1, b1, w2, b2, w3, b3):
    return jax.nn.softmax(jax.nn.relu(jax.nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3)
