"""The circular functions and their inverses."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.maths.parts import (
    PI,
    between,
    bits_of,
    by_size,
    fit,
    fused,
    polynomial,
    raw,
    rounded,
    whole_dtype,
)
from zymase.backends.cpu.codegen.nodes import Node, apply, compare, const, select

FAR_ANGLE = 1e6
_HALF_PI = (
    1.57079632673412561417,
    6.07710050630396597660e-11,
    2.02226624871116645580e-21,
    8.47842766036889956997e-32,
)
"""In parts whose products with a whole number of turns are exact."""
_TAN_OF_AN_EIGHTH = math.tan(math.pi / 8)


def _in_quadrant(x: Node) -> tuple[Node, Node, Node]:
    """The sine and the cosine of what is left after whole quarter turns, and the count of those."""
    r = nodes.convert(x, np.float64)
    n, bits = rounded(r, 2 / math.pi)
    for part in _HALF_PI[: by_size(x, 3, 4)]:
        r = fused(n, -part, r)
    r, orders = nodes.convert(r, x.dtype), range(1, by_size(x, 6, 9))
    odd, even = ([(-1) ** k / math.factorial(2 * k + i) for k in orders] for i in (1, 0))
    square = r * r
    sine = select(compare("EQ", square, 0), r, fused(r * square, polynomial(square, odd), r))
    turns = nodes.make("convert", whole_dtype(x.dtype), (bits,)) if x.dtype.itemsize == 4 else bits
    return sine, fused(square, polynomial(square, even), 1), turns


def _is_even(turns: Node) -> Node:
    return compare("EQ", raw("and", turns, 1), 0)


def sine(x: Node, quarter_turns: int = 0) -> Node:
    odd, even, turns = _in_quadrant(x)
    turns = raw("plus", turns, quarter_turns)
    sign = raw("shl", raw("and", turns, 2), 8 * x.dtype.itemsize - 2)
    return bits_of(raw("xor", bits_of(select(_is_even(turns), odd, even)), sign), x.dtype)


def tan(x: Node) -> Node:
    odd, even, turns = _in_quadrant(x)
    return select(_is_even(turns), odd, -even) / select(_is_even(turns), even, odd)


def _after_eighths(count: Node, angle: Node) -> Node:
    """`angle` plus so many eighths of a turn."""
    high = float(angle.dtype.type(math.pi / 4))
    return fused(count, high, fused(count, float(PI / 4 - Decimal(high)), angle))


def _atan_series(square: Decimal) -> Decimal:
    return -sum(((-square) ** k / (2 * k + 3) for k in range(40)), Decimal())


def _asin_series(square: Decimal) -> Decimal:
    terms = (square ** (k - 1) * math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(1, 40))
    return sum(terms, Decimal())


def atan2(y: Node, x: Node) -> Node:
    height, width = apply("abs", y), apply("abs", x)
    is_steep, is_left = height > width, bits_of(x) < 0
    small, large = select(is_steep, width, height), select(is_steep, height, width)
    is_diagonal = small > _TAN_OF_AN_EIGHTH * large
    divisor = select(is_diagonal, small + large, select(compare("EQ", large, 0), 1, large))
    t = select(is_diagonal, small - large, small) / divisor
    terms = fit(_atan_series, 0, _TAN_OF_AN_EIGHTH**2, by_size(x, 5, 11))
    angle = fused(t * (t * t), polynomial(t * t, terms), t)
    count = select(is_diagonal, 1, select(is_steep, const(2, x.dtype), 0))
    angle = select(apply("xor", is_steep, is_left), -angle, angle)
    return apply("copysign", _after_eighths(select(is_left, 4 - count, count), angle), y)


def atan(x: Node) -> Node:
    return atan2(between(x, -1e30, 1e30), const(1, x.dtype))


def _half_angle(x: Node) -> tuple[Node, Node]:
    """Whether `x` is past a half in size, and then `acos(abs(x)) / 2`, or else `asin(abs(x))`."""
    size = apply("abs", x)
    square = select(is_far := size > 0.5, 0.5 - 0.5 * size, x * x)
    root = select(is_far, apply("sqrt", square), size)
    terms = fit(_asin_series, 0, 0.25, by_size(x, 6, 13))
    return is_far, fused(root * square, polynomial(square, terms), root)


def asin(x: Node) -> Node:
    is_far, angle = _half_angle(x)
    found = select(is_far, _after_eighths(const(2, x.dtype), -2 * angle), angle)
    return apply("copysign", found, x)


def acos(x: Node) -> Node:
    is_far, angle = _half_angle(x)
    count = select(is_far, select(x < 0, const(4, x.dtype), 0), 2)
    signed = apply("copysign", angle, x)
    return _after_eighths(count, select(is_far, 2 * signed, -signed))
