"""Powers and cube roots. One that a float can hold, such as `10.0 ** 2.0`, comes out exact."""

from __future__ import annotations

import math

import numpy as np

from zymase.backends.cpu.codegen.maths.exponentials import LN2
from zymase.backends.cpu.codegen.maths.parts import (
    between,
    bits_of,
    bits_of_number,
    fraction_and_exponent,
    fused,
    halves_of_power,
    leading,
    polynomial,
    power_of_two,
    raw,
    rounded,
)
from zymase.backends.cpu.codegen.nodes import Node, apply, compare, const, convert, select

_OUT_OF_RANGE = 760
"""A logarithm that no float64 has."""


def power(x: Node, y: Node) -> Node:
    """Of finite numbers."""
    size = apply("abs", x)
    found = (_single if x.dtype.itemsize == 4 else _double)(*fraction_and_exponent(size), y)
    if x.value is not None and x.value > 0:
        return found
    of_zero = select(y > 0, 0, select(y < 0, math.inf, const(1, x.dtype)))
    found = select(compare("EQ", x, 0), of_zero, found)
    is_whole, is_even = (compare("EQ", apply("floor", z), z) for z in (y, 0.5 * y))
    signed = select(is_even, found, apply("copysign", found, x))
    return select(is_whole, signed, select(x < 0, math.nan, found))


def _single(f: Node, n: Node, y: Node) -> Node:
    """In float64, with only the terms that float32 needs."""
    s = (f := convert(f, np.float64)) / (f + 2)
    series = polynomial(s * s, [2 / math.log(2) / (2 * k + 1) for k in range(6)])
    exponent = between(fused(s, series, convert(n, s.dtype)) * convert(y, s.dtype), -200, 200)
    whole, bits = rounded(exponent, 1)
    terms = [math.log(2) ** k / math.factorial(k) for k in range(9)]
    return convert(polynomial(exponent - whole, terms) * power_of_two(bits, s.dtype), y.dtype)


def _double(f: Node, n: Node, y: Node) -> Node:
    (head, tail), first = _long_log(f, n), leading(y)
    high, low = first * head, fused(y - first, head, y * tail)
    low = select(apply("abs", high) < _OUT_OF_RANGE, low, 0)
    return _long_exp(between(high, -_OUT_OF_RANGE, _OUT_OF_RANGE), low)


def _long_log(f: Node, n: Node) -> tuple[Node, Node]:
    """To 64 bits, as its first 26 and the rest. It is `n log(2) + 2 atanh(s)`."""
    inverse, (high, low) = 1 / (f + 2), LN2[8]
    a, first = leading(s := f * inverse, 17), leading(f)  # The cube of `a` is exact.
    b = fused(-a, f - first, fused(-a, first, f - 2 * a)) * inverse
    cube, square = a * a * a, (s := a + b) * s
    third = leading(cube * (1 / 3))
    rest = fused(b, fused(b * b, 1 / 3, a * s), fused(third, -3, cube) * (1 / 3))
    series = polynomial(square, [1 / (2 * k + 5) for k in range(10)])
    rest = fused(n, low, 2 * (b + fused(s * square * square, series, rest)))
    head = leading(fused(n, high, fused(a + third, 2, rest)))
    return head, fused(third, 2, fused(a, 2, fused(n, high, -head))) + rest


def _long_exp(x: Node, rest: Node) -> Node:
    """Of a sum, to little more than half an ulp."""
    (high, low), (n, bits) = LN2[8], rounded(x, 1 / math.log(2))
    r, rest, magic = fused(n, -high, x), fused(n, -low, rest), 1.5 * 2.0**27
    u = r + rest + magic - magic  # So short that the first three terms of its series are exact.
    v, head = r - u + rest, fused(0.5 * u, u, 1 + u)
    cubic = u * u * u * polynomial(u, [1 / math.factorial(k) for k in range(3, 15)])
    first, second = halves_of_power(n, bits)
    return (head + fused(head + cubic, fused(0.5 * v, v, v), cubic)) * first * second


def cbrt(x: Node) -> Node:
    """A third of the bits is within 6%. Halley's steps follow, and one of Newton's."""
    size, half = apply("abs", x), 4 * x.dtype.itemsize
    third = raw("multiply", raw("lshr", bits_of(size), half), 2**half // 3)
    root = bits_of(raw("plus", third, bits_of_number(1, x.dtype) * 2 // 3), x.dtype)
    for _ in range(x.dtype.itemsize // 4):
        cube = root * root * root
        root = root * (fused(size, 2, cube) / fused(cube, 2, size))
    root = fused(size / (root * root) - root, 1 / 3, root)
    return select(compare("EQ", x, 0), x, apply("copysign", root, x))
