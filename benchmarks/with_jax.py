"""Training under `jax.jit`, with donated parameters."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.race import Side
from zymase.jitting.program import Memory


class Ops:
    relu = jax.nn.relu
    gelu = jax.nn.gelu
    tanh = jnp.tanh
    softmax = jax.nn.softmax
    spatial_mean = partial(jnp.mean, axis=(1, 2))

    def conv(x, w, b, stride=1, padding=0, groups=1):
        return b + lax.conv_general_dilated(
            x,
            w,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )

    def max_pool(x, window, stride, padding=0):
        pairs = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        sizes, strides = (1, window, window, 1), (1, stride, stride, 1)
        return lax.reduce_window(x, -jnp.inf, lax.max, sizes, strides, pairs)

    def avg_pool(x, window):
        sizes = (1, window, window, 1)
        return lax.reduce_window(x, 0.0, lax.add, sizes, sizes, "VALID") / window**2

    def conv_transpose(x, w, stride, padding):
        pairs = [(len(w) - 1 - padding,) * 2] * 2
        return lax.conv_transpose(x, w, (stride, stride), pairs, transpose_kernel=True)

    def euler(slope, x, steps):
        return lax.fori_loop(0, steps, lambda _, x: x + 0.05 * slope(x), x)

    def dense(x, w, b):
        return jnp.dot(x, w) + b

    def flatten(x):
        return lax.collapse(x, 1)

    def mean_squared_error(x, y):
        return jnp.mean(jnp.square(x - y))

    def cross_entropy(x, y):
        return -jnp.mean(jnp.sum(y * jax.nn.log_softmax(x), axis=1))

    def token_cross_entropy(x, labels):
        chosen = jnp.take_along_axis(x, labels[..., None], axis=-1)[..., 0]
        return jnp.mean(jax.nn.logsumexp(x, axis=-1) - chosen)

    def embed(tokens, table):
        return jnp.take(table, tokens, axis=0)

    def layer_norm(x, scale, shift):
        return jax.nn.standardize(x, epsilon=1e-5) * scale + shift

    def causal_attention(qkv, heads):
        batch, length, _ = qkv.shape
        q, k, v = (x.reshape(batch, length, heads, -1) for x in jnp.split(qkv, 3, -1))
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(batch, length, -1)

    def lstm(xs, w, u, b):
        """A scan over a cell with its four gates fused, as in Flax and Equinox."""

        def cell(state, x):
            h, c = state
            return lstm_state(x @ w + h @ u + b, c), None

        zeros = jnp.zeros((xs.shape[1], len(u)), xs.dtype)
        return lax.scan(cell, (zeros, zeros), xs)[0][0]

    def partials(field, x, t):
        def at(x, t):
            return field(jnp.stack([x, t]))[0]

        u_x = jax.grad(at)
        return [jax.vmap(f)(x, t) for f in (at, jax.grad(at, 1), u_x, jax.grad(u_x))]

    def wave(u, courant, steps):
        squared = courant**2

        def advance(state, _):
            before, u = state
            curve = u[2:] - 2 * u[1:-1] + u[:-2]
            return (u, jnp.pad(2 * u[1:-1] - before[1:-1] + squared * curve, 1)), None

        return lax.scan(advance, (u, u), length=steps)[0][1]


def lstm_state(gates, c):
    i, f, g, o = jnp.split(gates, 4, axis=1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def _sgd(problem, layers, gradients, state):
    return jax.tree.map(lambda p, g: p - problem.rate * g, layers, gradients), state


def _adam(problem, layers, gradients, state):
    (first, second), eps = problem.adam
    count = state[0] + 1
    means = jax.tree.map(lambda m, g: first * m + (1 - first) * g, state[1], gradients)
    squares = jax.tree.map(lambda v, g: second * v + (1 - second) * g**2, state[2], gradients)

    def moved(parameter, mean, square):
        size = jnp.sqrt(square / (1 - second**count)) + eps
        return parameter - problem.rate / (1 - first**count) * mean / size

    return jax.tree.map(moved, layers, means, squares), (count, means, squares)


def first_state(problem, layers):
    """The optimiser's."""
    moments = (jax.tree.map(np.zeros_like, layers) for _ in range(2))
    return (np.zeros((), np.float32), *moments) if problem.adam else ()


def updated(problem, layers, gradients, state):
    return (_adam if problem.adam else _sgd)(problem, layers, gradients, state)


def memory_of(jitted, *args) -> Memory:
    sizes = jitted.lower(*args).compile().memory_analysis()
    kinds = "argument", "output", "alias", "temp"
    return Memory(*(getattr(sizes, f"{kind}_size_in_bytes") for kind in kinds))


def trainer(problem, device) -> Side:
    @partial(jax.jit, donate_argnums=(0, 1))
    def step(layers, state, batch):
        value, gradients = jax.value_and_grad(partial(problem.loss, Ops))(layers, *batch)
        return *updated(problem, layers, gradients, state), value

    state = first_state(problem, problem.layers)
    arrays = jax.tree.map(np.copy, (problem.layers, state, problem.batch))
    is_float64 = problem.layers[0][0].dtype == np.float64
    with jax.enable_x64(is_float64):
        layers, state, batch = jax.device_put(arrays, jax.devices(device)[0])

    def run():
        nonlocal layers, state
        layers, state, value = step(layers, state, batch)
        value.block_until_ready()

    @jax.enable_x64(is_float64)
    def memory():
        return memory_of(step, layers, state, batch)

    return Side(
        "jax.jit",
        jax.enable_x64(True)(run) if is_float64 else run,
        lambda: [np.array(array) for array in jax.tree.leaves(layers)],
        memory,
    )
