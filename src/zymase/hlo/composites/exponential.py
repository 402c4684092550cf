"""The matrix exponential, by scaling and squaring a Padé approximant (Higham, 2005)."""

from __future__ import annotations

import math

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites import solves

_DEGREE = 13
_COEFFICIENTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_EXACT_UP_TO = 4.25
"""The size of matrix for which the approximant has double precision."""
_MOST_SQUARINGS = 100


def _size(a: Value) -> Value:
    """Bounds the high powers' norms. The plain norm would scale a skew matrix's digits away."""
    magnitudes = hlo.abs_(hlo.stop_gradient(a))
    sums, roots = mx.column_sums(magnitudes), []
    for power in range(2, 6):
        sums = mx.column_sums(magnitudes * mx.per_row(sums, magnitudes))
        roots.append(hlo.power(hlo.reduce_max(sums, [sums.ndim - 1]), 1 / power))
    return hlo.maximum(roots[-2], roots[-1])


def _approximant(a: Value) -> Value:
    square = hlo.matmul(a, a)
    fourth = hlo.matmul(square, square)
    powers = [mx.identity(a, *a.shape[-2:]), square, fourth, hlo.matmul(fourth, square)]

    def in_squares(c: list[float]) -> Value:
        high = hlo.matmul(powers[3], powers[1] * c[4] + powers[2] * c[5] + powers[3] * c[6])
        return sum((power * factor for power, factor in zip(powers, c, strict=False)), high)

    even, odd = in_squares(_COEFFICIENTS[::2]), hlo.matmul(a, in_squares(_COEFFICIENTS[1::2]))
    return solves.solve(solves.factor(even - odd), even + odd)


def exponential(a: Value) -> Value:
    """Of a stack of square matrices in double precision. NaN where a matrix is beyond 1e30."""
    if a.size == 0:
        return a
    needed = hlo.maximum(hlo.ceil(hlo.log(_size(a) / _EXACT_UP_TO) / math.log(2)), 0)
    is_usable = needed <= _MOST_SQUARINGS
    squarings = hlo.select(is_usable, needed, 0)
    scaled = a * mx.per_matrix(hlo.convert(hlo.power(0.5, squarings), a.dtype), a)
    counts = hlo.convert(squarings, mx.PIVOT)
    # The clamp tells the reverse sweep how long a tape it needs.
    most = hlo.clamp(0, hlo.reduce_max(counts, range(counts.ndim)), _MOST_SQUARINGS)

    def square(i: Value, x: Value) -> list[Value]:
        goes_on = counts > i
        factor = mx.replaced_where(~goes_on, 0, x)
        return [mx.replaced_where(goes_on, hlo.matmul(factor, factor), x)]

    (result,) = hlo.repeat(most, square, [_approximant(scaled)], mx.PIVOT)
    return mx.replaced_where(~is_usable, math.nan, result)
