"""Functions whose results have lengths that depend on values."""

import numpy as np

from support.numpy_cases import case, sample


def _count(x):
    return np.count_nonzero(x > 0)


def cases():
    repeats, other = np.array([[3, -1, 3], [0, 3, -1], [3, -1, 3]]), np.array([7, 0, 0, -1])
    special = np.array([np.nan, 1, -np.inf, 1, np.nan, np.inf, 0])
    for f in np.unique_all, np.unique_counts, np.unique_inverse:
        yield case(f, repeats).but(via=lambda x, f=f: tuple(f(x)))
    yield case(np.unique_values, repeats).but(via=lambda x: np.sort(np.unique_values(x)))
    yield case(np.unique, sample(5))
    for x in repeats, repeats > 0, repeats[:0], repeats[0, :1], special, repeats * (1 + 1j):
        yield case(np.unique, x, True, True, True).but(grad=False)
    yield case(np.unique, special, equal_nan=False).but(grad=False)
    for axis in 0, 1:
        yield case(np.unique, repeats, True, True, True, axis)
    for f in np.intersect1d, np.setdiff1d, np.setxor1d, np.union1d:
        yield case(f, repeats, other)
        yield case(f, other, repeats[:0])
        yield case(f, special, other).but(grad=False)
    yield case(np.intersect1d, repeats, other, return_indices=True)
    for trim in "fb", "f", "b":
        for x in np.array([0, 0, 2, 0, 1, 0]), np.zeros(3, int), np.array([4]):
            yield case(np.trim_zeros, x, trim)
    for p in np.array([2.0, -3, -5, 6]), np.array([0.0, 1, 0, 4, 0]), np.array([0.0, 3]):
        yield case(np.roots, p).but(via=lambda p: np.sort_complex(np.roots(p).round(9)), grad=False)
    for f in np.zeros, np.ones, np.eye, np.identity, np.tri:
        for x in sample(5), -np.ones(2):
            yield case(f, x).but(via=lambda x, f=f: getattr(np, f.__name__)(_count(x)) * x[0])
    yield case(np.empty, sample(5)).but(via=lambda x: np.empty((2, _count(x))).shape)
    yield case(np.bincount, abs(other), sample(4))
    yield case(np.bincount, abs(other), minlength=2)
    yield case(np.bincount, other)
    yield case(np.repeat, sample((4, 2)), abs(other), 0)
    yield case(np.repeat, sample(4), other)
