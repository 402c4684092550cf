"""Exponentials and logarithms, with the hyperbolic functions and the error function."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from zymase.backends.cpu.codegen.maths.parts import (
    PI,
    between,
    by_size,
    fit,
    fraction_and_exponent,
    fused,
    halves_of_power,
    leading,
    polynomial,
    power_of_two,
    raw,
    rounded,
)
from zymase.backends.cpu.codegen.nodes import Node, apply, compare, select

LN2 = {
    4: (0.693359375, -2.12194440e-4),
    8: (6.93147180369123816490e-01, 1.90821492927058770002e-10),
}
"""By the size of a float, in parts. The first has an exact product with any exponent."""
_MIDDLE = 0.53


def _reduced(x: Node, rest: Node | None = None) -> tuple[Node, Node, Node]:
    """With `x + rest = n log(2) + r`: `expm1(r)`, and `n` as a float and as bits."""
    high, low = LN2[x.dtype.itemsize]
    n, bits = rounded(x + rest if rest else x, 1 / math.log(2))
    r = fused(n, -high, x)
    r = fused(n, -low, r + rest if rest else r)
    terms = [1 / math.factorial(k) for k in range(2, by_size(x, 8, 14))]
    return fused(r * r, polynomial(r, terms), r), n, bits


def exp(x: Node, rest: Node | None = None, factor: float = 1) -> Node:
    """Of `x` plus a small `rest`, times a `factor` that keeps it from overflowing."""
    info = np.finfo(x.dtype)
    # Below this the result is zero. Computing it would pass through subnormals, which is slow.
    vanishes = x < (info.minexp - info.nmant - 1) * math.log(2)
    x = select(vanishes, 0, between(x, -math.inf, (info.maxexp + 2) * math.log(2)))
    tail, n, bits = _reduced(x, rest)
    first, second = halves_of_power(n, bits)
    second = second if factor == 1 else second * factor
    return select(vanishes, 0, fused(tail, first, first) * second)


def expm1(x: Node) -> Node:
    info = np.finfo(x.dtype)
    tail, _, bits = _reduced(between(x, -60, info.maxexp * math.log(2) + 0.2))
    scale = power_of_two(raw("minus", bits, 1), x.dtype)
    return select(apply("abs", x) < info.eps / 4, x, 2 * fused(tail, scale, scale - 0.5))


def sinh(x: Node) -> Node:
    size, square = apply("abs", x), x * x
    terms = [1 / math.factorial(2 * k + 3) for k in range(by_size(x, 4, 8))]
    near, half = fused(size * square, polynomial(square, terms), size), exp(size, factor=0.5)
    return apply("copysign", select(size < 1, near, half - 0.25 / half), x)


def cosh(x: Node) -> Node:
    half = exp(apply("abs", x), factor=0.5)
    return half + 0.25 / half


def tanh(x: Node) -> Node:
    size = apply("abs", x)
    tail, _, bits = _reduced(2 * select(size > 20, 20, size))
    scale = power_of_two(bits, x.dtype)
    grown = fused(tail, scale, scale - 1)
    return apply("copysign", grown / (grown + 2), x)


def log(x: Node) -> Node:
    (f, n), (high, low) = fraction_and_exponent(x), LN2[x.dtype.itemsize]
    s, half = f / (f + 2), 0.5 * f * f
    rest = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(by_size(x, 4, 10))])
    found = fused(n, high, f - (half - fused(s, half + rest, n * low)))
    unusual = select(compare("EQ", x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), found, unusual)


def log1p(x: Node) -> Node:
    u = x + 1
    lost = (x - (u - 1)) / u
    found = log(u) + select((u > 0) & (u < math.inf), lost, 0)
    return select(compare("EQ", u, 1), x, found)


def _area(x: Node, growth: Node) -> Node:
    """`log1p(growth)`, which is `log(2 x)` where a square of `x` might overflow."""
    is_huge = x > 2.0**60
    found = log1p(select(is_huge, x, growth))
    return select(is_huge, found + math.log(2), found)


def asinh(x: Node) -> Node:
    size, square = apply("abs", x), x * x
    return apply("copysign", _area(size, size + square / (1 + apply("sqrt", 1 + square))), x)


def acosh(x: Node) -> Node:
    t = x - 1
    return select(x < 1, math.nan, _area(x, t + apply("sqrt", fused(t, t, 2 * t))))


def _erf_over_x(square: Decimal) -> Decimal:
    terms = ((-square) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(30))
    return 2 / PI.sqrt() * sum(terms)


def _scaled_tail(offset: Decimal) -> Decimal:
    """`erfc(x) exp(x * x) / t`, where `t = 2 / (2 + x)` is this far from the middle."""
    x = 2 / (t := offset + Decimal(_MIDDLE)) - 2
    if x < 1:
        return (1 - x * _erf_over_x(x * x)) * (x * x).exp() / t
    fraction = x
    for k in range(400, 0, -1):
        fraction = x + k / (2 * fraction)
    return 1 / (PI.sqrt() * fraction * t)


def erfc(x: Node) -> Node:
    size = between(apply("abs", x), -1, (last := by_size(x, 11, 28)))
    t, head = 2 / (size + 2), leading(size)
    terms = fit(_scaled_tail, 2 / (2 + last) - _MIDDLE, 1 - _MIDDLE, by_size(x, 11, 25))
    scale = exp(-(head * head), (head - size) * (head + size))
    tail = scale * (t * polynomial(t - _MIDDLE, terms))
    return select(compare("EQ", x, 0), 1, select(x < 0, 2 - tail, tail))


def erf(x: Node) -> Node:
    size, terms = apply("abs", x), fit(_erf_over_x, 0, 1, by_size(x, 7, 13))
    return select(size < 1, x * polynomial(x * x, terms), apply("copysign", 1 - erfc(size), x))
