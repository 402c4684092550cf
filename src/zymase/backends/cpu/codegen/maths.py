"""Elementary functions as arithmetic that vectorises, to within about an ulp.

Each reduces its argument to a small range, where a Taylor series is exact to rounding. Whatever is
not here is computed by the C library, one element at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import Node, apply, compare, select
from zymase.hlo import DType

_SAME_NAMES = "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc lgamma log sinh tan tanh"
FROM_LIBM = {name: name for name in _SAME_NAMES.split()}
FROM_LIBM |= {"cosine": "cos", "next_after": "nextafter", "power": "pow", "sine": "sin"}
FROM_LIBM |= {"exponential": "exp", "exponential_minus_one": "expm1", "log_plus_one": "log1p"}
_SERIES = {4: (7, 4, 5), 8: (13, 10, 8)}
"""By the size of a float, the terms that exp, log and sin need."""
_LN2 = {
    4: (0.693359375, -2.12194440e-4),
    8: (6.93147180369123816490e-01, 1.90821492927058770002e-10),
}
_HALF_PI = (
    1.57079632673412561417,
    6.07710050630396597660e-11,
    2.02226624871116645580e-21,
    8.47842766036889956997e-32,
)
"""In parts whose products with a whole number of turns are exact."""
_FAR_ANGLE = 1e6


def _fused(x: Node, y: Node | float, z: Node | float) -> Node:
    return apply("fmuladd", x, y, z)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = nodes.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = _fused(total, x, coefficient)
    return total


def _whole(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def _bits(x: Node, dtype: DType | None = None) -> Node:
    return nodes.make("bitcast", dtype or _whole(x.dtype), (x,))


def _raw(kind: str, x: Node, y: Node | int) -> Node:
    """On bits, with no affine form and no test of a shift's range."""
    return nodes.make(kind, x.dtype, (x, y if isinstance(y, Node) else nodes.const(y, x.dtype)))


def _rounded(x: Node, factor: float) -> tuple[Node, Node]:
    """The whole number nearest to `x * factor`, and an integer whose low bits hold it."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = _fused(x, factor, magic)
    return shifted - magic, _bits(shifted)


def _power_of_two(bits: Node, dtype: DType) -> Node:
    info = np.finfo(dtype)
    return _bits(_raw("shl", _raw("plus", bits, info.maxexp - 1), info.nmant), dtype)


def _between(x: Node, low: float, high: float) -> Node:
    """NaN stays."""
    x = select(x > high, high, x)
    return select(x < low, low, x)


def _reduced_exponential(x: Node) -> tuple[Node, Node, Node]:
    """With `x = n log(2) + r`: `expm1(r)`, and `n` as a float and as bits."""
    (high, low), (count, *_) = _LN2[x.dtype.itemsize], _SERIES[x.dtype.itemsize]
    n, bits = _rounded(x, 1 / math.log(2))
    r = _fused(n, -low, _fused(n, -high, x))
    return (
        _fused(r * r, _polynomial(r, [1 / math.factorial(k) for k in range(2, count + 1)]), r),
        n,
        bits,
    )


def _exponential(x: Node) -> Node:
    info = np.finfo(x.dtype)
    # Below this the result is zero. Computing it would pass through subnormals, which is slow.
    least = (info.minexp - info.nmant - 1) * math.log(2)
    vanishes = x < least
    tail, n, bits = _reduced_exponential(
        select(vanishes, 0, _between(x, -math.inf, (info.maxexp + 1) * math.log(2)))
    )
    _, half = _rounded(n, 0.5)  # In two factors, the scale reaches subnormals and infinity.
    first, second = (_power_of_two(y, x.dtype) for y in (half, _raw("minus", bits, half)))
    return select(vanishes, 0, _fused(tail, first, first) * second)


def _expm1(x: Node) -> Node:
    info = np.finfo(x.dtype)
    tail, _, bits = _reduced_exponential(_between(x, -60, info.maxexp * math.log(2) + 0.2))
    scale = _power_of_two(_raw("minus", bits, 1), x.dtype)
    return select(apply("abs", x) < info.eps / 4, x, 2 * _fused(tail, scale, scale - 0.5))


def _tanh(x: Node) -> Node:
    size = apply("abs", x)
    tail, _, bits = _reduced_exponential(2 * select(size > 20, 20, size))
    scale = _power_of_two(bits, x.dtype)
    grown = _fused(tail, scale, scale - 1)
    return apply("copysign", grown / (grown + 2), x)


def _log(x: Node) -> Node:
    info, dtype = np.finfo(x.dtype), x.dtype
    is_tiny, (high, low) = x < info.tiny, _LN2[dtype.itemsize]
    root, one = (int(np.array(y, dtype).view(_whole(dtype))) for y in (math.sqrt(0.5), 1))
    moved = _raw("plus", _bits(select(is_tiny, x * 2.0**64, x)), one - root)
    f = _bits(_raw("plus", _raw("and", moved, 2**info.nmant - 1), root), dtype) - 1
    magic = 2.0**info.nmant
    exponent = _raw(
        "or", _raw("lshr", moved, info.nmant), int(np.array(magic, dtype).view(_whole(dtype)))
    )
    n = _bits(exponent, dtype) - select(
        is_tiny, nodes.const(magic + info.maxexp + 63, dtype), magic + info.maxexp - 1
    )
    s, half = f / (f + 2), 0.5 * f * f
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(_SERIES[dtype.itemsize][1])])
    found = _fused(n, high, f - (half - _fused(s, half + rest, n * low)))
    unusual = select(compare("EQ", x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), found, unusual)


def _log1p(x: Node) -> Node:
    u = x + 1
    lost = (x - (u - 1)) / u
    found = _log(u) + select((u > 0) & (u < math.inf), lost, 0)
    return select(compare("EQ", u, 1), x, found)


def _sine(x: Node, quarter_turns: int = 0) -> Node:
    r = nodes.convert(x, np.float64)
    n, bits = _rounded(r, 2 / math.pi)
    for part in _HALF_PI[: 3 if x.dtype.itemsize == 4 else 4]:
        r = _fused(n, -part, r)
    r, count = nodes.convert(r, x.dtype), _SERIES[x.dtype.itemsize][2]
    quadrant = _raw(
        "plus",
        nodes.make("convert", _whole(x.dtype), (bits,)) if x.dtype.itemsize == 4 else bits,
        quarter_turns,
    )
    odd, even = (
        [(-1) ** k / math.factorial(2 * k + i) for k in range(1, count + 1)] for i in (1, 0)
    )
    square = r * r
    sine = select(compare("EQ", square, 0), r, _fused(r * square, _polynomial(square, odd), r))
    found = select(
        compare("EQ", _raw("and", quadrant, 1), 0),
        sine,
        _fused(square, _polynomial(square, even), 1),
    )
    sign = _raw("shl", _raw("and", quadrant, 2), 8 * x.dtype.itemsize - 2)
    return _bits(_raw("xor", _bits(found), sign), x.dtype)


@functools.cache
def _tail_fit() -> list[float]:
    """`erfc(x) exp(x * x) / t` as a polynomial in `t = 2 / (2 + x)`, less 0.58."""

    def scaled(t: float) -> float:
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    fit = np.polynomial.Chebyshev.interpolate(
        np.vectorize(lambda u: scaled(u + 0.58)), 10, [-0.42, 0.42]
    )
    return [float(np.float32(c)) for c in fit.convert(kind=np.polynomial.Polynomial).coef]


def _erfc(x: Node) -> Node:
    size = _between(apply("abs", x), -1, 10.5)
    t, square = 2 / (size + 2), size * size
    lost = _fused(-size, size, square)
    tail = _exponential(-square) * (t * _polynomial(t - 0.58, _tail_fit()))
    tail = _fused(tail, lost, tail)
    return select(compare("EQ", x, 0), 1, select(x < 0, 2 - tail, tail))


def _erf(x: Node) -> Node:
    terms = [
        2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(10)
    ]
    size = apply("abs", x)
    return select(size < 0.9, x * _polynomial(x * x, terms), apply("copysign", 1 - _erfc(size), x))


def _power(x: Node, y: Node) -> Node:
    wide = _exponential(nodes.convert(y, np.float64) * _log(nodes.convert(x, np.float64)))
    return nodes.convert(wide, x.dtype)


EXPANDED: dict[str, Callable[..., Node]] = {
    "cosine": functools.partial(_sine, quarter_turns=1),
    "erf": _erf,
    "erfc": _erfc,
    "exponential": _exponential,
    "exponential_minus_one": _expm1,
    "log": _log,
    "log_plus_one": _log1p,
    "power": _power,
    "sine": _sine,
    "tanh": _tanh,
}


def expansion(x: Node) -> tuple[Node, Node | None] | None:
    """The arithmetic for an op, and the condition under which it needs the C library after all."""
    if x.kind not in EXPANDED or (x.kind in ("erf", "erfc", "power") and x.dtype.itemsize == 8):
        return None
    first, is_hard = x.args[0], None
    if x.kind in ("sine", "cosine"):
        is_hard = apply("abs", first) > _FAR_ANGLE
    elif x.kind == "power":
        is_hard = apply(
            "not", (first > 0) & (first < math.inf) & (apply("abs", x.args[1]) < math.inf)
        )
    return EXPANDED[x.kind](*x.args), is_hard
