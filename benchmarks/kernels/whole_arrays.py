"""Single calls and passes over large arrays, which NumPy already runs in tuned code."""

import numpy as np

from benchmarks.kernels.registry import kernel


def numbers(rng, n):
    return (rng.normal(size=n),)


@kernel(numbers, small=(5000,), realistic=(1_000_000,))
def sort(x):
    return np.sort(x)


@kernel(numbers, small=(5000,), realistic=(1_000_000,))
def cumsum(x):
    return np.cumsum(x)


@kernel(numbers, small=(50_000,), realistic=(1_000_000,))
def argmax(x):
    return np.argmax(x)


def samples(rng, n):
    return rng.random(n), rng.random(n)


@kernel(samples, small=(5000,), realistic=(1_000_000,))
def binned_means(values, places):
    bins = (places * 100).astype(np.int64)
    totals, counts = np.zeros(100), np.zeros(100)
    np.add.at(totals, bins, values)
    np.add.at(counts, bins, 1)
    return totals / counts


@kernel(samples, small=(5000,), realistic=(8_000_000,))
def add(a, b):
    return a + b


@kernel(lambda rng, n: (rng.random(n),), small=(5000,), realistic=(16_000_000,))
def total(x):
    return x.sum()


@kernel(lambda rng, n: (rng.random((n, n)), rng.random(n)), small=(70,), realistic=(4000,))
def matrix_vector(a, x):
    return a @ x


@kernel(lambda rng, n: (rng.random((n, n)),), small=(70,), realistic=(2000,))
def plus_transpose(a):
    return a + a.T


def weights(rng, *shape):
    """In float32, as in a network."""
    return (rng.random(shape, np.float32) - 0.5) * (12 / shape[0]) ** 0.5


def factors(rng, rows, inner, columns):
    return weights(rng, rows, inner), weights(rng, inner, columns)


@kernel(factors, small=(8, 300, 20), realistic=(8, 30_000, 2000))
def skinny_product(a, b):
    return a @ b


def network(rng, batch, wide, narrow):
    shapes = (batch, 3), (3, wide), (wide,), (wide, narrow), (narrow,), (narrow, narrow), (narrow,)
    return tuple(weights(rng, *shape) for shape in shapes)


@kernel(network, small=(8, 300, 20), realistic=(8, 30_000, 2000))
def mlp(x, w1, b1, w2, b2, w3, b3):
    x = np.maximum(x @ w1 + b1, 0)
    x = np.maximum(x @ w2 + b2, 0) @ w3 + b3
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return terms / terms.sum(axis=1, keepdims=True)


@kernel(lambda rng, *shape: (rng.random(shape),), small=(8, 8, 6), realistic=(64, 64, 60))
def stencil_3d(u):
    return (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
        - 6.0 * u[1:-1, 1:-1, 1:-1]
    )
