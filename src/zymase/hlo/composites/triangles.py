"""Constant matrices that have one value up to a diagonal and another above it, as masks do."""

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Value

_WORTH_A_FORMULA = 1 << 20


def dividing_diagonal(matrix: Array) -> int | None:
    """The last diagonal with the value of the lower left corner, if the rest is all alike."""
    if min(matrix.shape) < 2 or matrix.dtype.kind not in "biuf" or matrix.itemsize > 8:
        return None
    bits = matrix.view(f"u{matrix.itemsize}")
    edge = np.concatenate([bits[::-1, 0], bits[0, 1:]])
    (changes,) = np.nonzero(edge[1:] != edge[:-1])
    if len(changes) != 1 or not np.array_equal(bits[1:, 1:], bits[:-1, :-1]):
        return None
    return int(changes[0]) + 1 - len(matrix)


def constant_or_triangle(contents: Array) -> Value:
    """A large mask becomes a comparison, so that a module does not grow with its area."""
    shape = contents.shape
    if contents.size < _WORTH_A_FORMULA or contents.ndim < 2 or max(shape[:-2], default=1) > 1:
        return hlo.constant(contents)
    if (last := dividing_diagonal(matrix := contents.reshape(shape[-2:]))) is None:
        return hlo.constant(contents)
    is_lower = hlo.iota(shape, len(shape) - 1) <= hlo.iota(shape, len(shape) - 2) + last
    if contents.dtype == hlo.BOOL:
        return is_lower if matrix[-1, 0] else ~is_lower
    lower, upper = (hlo.constant(np.broadcast_to(x, shape)) for x in (matrix[-1, 0], matrix[0, -1]))
    return hlo.select(is_lower, lower, upper)
