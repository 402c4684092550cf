"""What the elementary functions are made of: polynomials, and the bits of floats."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import Node, apply, select
from zymase.hlo import DType

PI = Decimal("3.14159265358979323846264338327950288")
_DIGITS = decimal.Context(60)


def fused(x: Node, y: Node | float, z: Node | float) -> Node:
    return apply("fmuladd", x, y, z)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = nodes.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fused(total, x, coefficient)
    return total


def by_size(x: Node, single: int, double: int) -> int:
    return single if x.dtype.itemsize == 4 else double


@functools.cache
def fit(f: Callable[[Decimal], Decimal], low: float, high: float, count: int) -> list[float]:
    """The polynomial that meets `f` at Chebyshev's points, which is close to the best one."""
    angles = (math.pi * (k + 0.5) / count for k in range(count))
    with decimal.localcontext(_DIGITS):
        points = [Decimal(low + (high - low) * (1 + math.cos(angle)) / 2) for angle in angles]
        differences, found = [*map(f, points)], list[Decimal]()
        for order in range(1, count):
            for i in reversed(range(order, count)):
                differences[i] -= differences[i - 1]
                differences[i] /= points[i] - points[i - order]
        for point, difference in zip(points[::-1], differences[::-1], strict=True):
            pairs = zip([difference, *found], [*found, Decimal(0)], strict=True)
            found = [a - point * b for a, b in pairs]
    return [*map(float, found)]


def between(x: Node, low: float, high: float) -> Node:
    """NaN stays."""
    x = select(x > high, high, x)
    return select(x < low, low, x)


def whole_dtype(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def bits_of(x: Node, dtype: DType | None = None) -> Node:
    return nodes.make("bitcast", dtype or whole_dtype(x.dtype), (x,))


def bits_of_number(number: float, dtype: DType) -> int:
    return int(np.array(number, dtype).view(whole_dtype(dtype)))


def raw(kind: str, x: Node, y: Node | int) -> Node:
    """On bits, with no affine form and no test of a shift's range."""
    return nodes.make(kind, x.dtype, (x, y if isinstance(y, Node) else nodes.const(y, x.dtype)))


def leading(x: Node, digits: int | None = None) -> Node:
    """Its first binary digits. By default so few that a product of two such numbers is exact."""
    own = np.finfo(x.dtype).nmant + 1
    return bits_of(raw("and", bits_of(x), -(1 << own - (digits or own // 2))), x.dtype)


def rounded(x: Node, factor: float) -> tuple[Node, Node]:
    """The whole number nearest to `x * factor`, and an integer whose low bits hold it."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = fused(x, factor, magic)
    return shifted - magic, bits_of(shifted)


def power_of_two(bits: Node, dtype: DType) -> Node:
    info = np.finfo(dtype)
    return bits_of(raw("shl", raw("plus", bits, info.maxexp - 1), info.nmant), dtype)


def halves_of_power(n: Node, bits: Node) -> tuple[Node, Node]:
    """In two factors, `2**n` reaches subnormals and infinity."""
    _, half = rounded(n, 0.5)
    return power_of_two(half, n.dtype), power_of_two(raw("minus", bits, half), n.dtype)


def fraction_and_exponent(x: Node) -> tuple[Node, Node]:
    """`x` is `(1 + f) * 2**n`, with `1 + f` between the roots of a half and of two."""
    info, dtype = np.finfo(x.dtype), x.dtype
    is_tiny, magic = x < info.tiny, 2.0**info.nmant
    root, one = (bits_of_number(y, dtype) for y in (math.sqrt(0.5), 1))
    moved = raw("plus", bits_of(select(is_tiny, x * 2.0**64, x)), one - root)
    f = bits_of(raw("plus", raw("and", moved, 2**info.nmant - 1), root), dtype) - 1
    exponent = raw("or", raw("lshr", moved, info.nmant), bits_of_number(magic, dtype))
    bias = select(is_tiny, nodes.const(magic + info.maxexp + 63, dtype), magic + info.maxexp - 1)
    return f, bits_of(exponent, dtype) - bias
