"""Python's arithmetic on 64-bit values, where NumPy's would round differently."""

from zymase import hlo
from zymase.hlo import Value

EXACT_BITS = 53
"""A float holds every int of this many bits."""
MOST_DIGITS = 22
"""A float holds every power of ten up to this one."""


def compared(n: Value, x: Value, direction: str) -> Value:
    """An int against a float. Rounding the int can only turn a difference into a tie."""
    rounded = hlo.convert(n, float)
    on_tie = hlo.select(
        x >= 2.0**63,
        direction in ("LT", "LE", "NE"),
        hlo.compare(n, hlo.convert(x, int), direction),
    )
    return hlo.select(hlo.eq(rounded, x), on_tie, hlo.compare(rounded, x, direction))


def quotient(a: Value, b: Value) -> Value:
    """`a / b` of two ints, rounded once.

    Long division goes on until the quotient has two more bits than a float. Its last bit then
    records whether anything remains, so that converting it rounds as the exact quotient would.
    """
    top, bottom = (hlo.convert(hlo.abs_(n), "uint64") for n in (a, b))
    plain = hlo.convert(a, float) / hlo.convert(b, float)

    def next_bit(whole: Value, rest: Value, unit: Value) -> list[Value]:
        fits = rest * 2 >= bottom
        rest = hlo.select(fits, rest * 2 - bottom, rest * 2)
        return [whole * 2 + hlo.convert(fits, whole.dtype), rest, unit * 0.5]

    def by_long_division() -> list[Value]:
        start = [top / bottom, hlo.remainder(top, bottom), hlo.sign(plain)]
        whole, rest, unit = hlo.while_(lambda n, *_: n < 2 ** (EXACT_BITS + 2), next_bit, start)
        return [hlo.convert(whole | hlo.minimum(rest, 1), float) * unit]

    is_large = (hlo.maximum(top, bottom) > 2**EXACT_BITS) & (hlo.minimum(top, bottom) > 0)
    return hlo.case(is_large, [lambda: [plain], by_long_division], [plain.type])[0]


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats that add up to `x`, each with about half of its bits."""
    high = hlo.bitcast_convert(hlo.bitcast_convert(x, int) & -(2**27), float)
    return high, x - high


def rounded_float(x: Value, digits: int) -> Value:
    """`round(x, digits)`: the float nearest to the decimal that is nearest to `x`.

    The product `x * 10**digits` is rounded, and may land on the wrong side of a half. Products of
    halves of the factors are exact (Dekker, 1971), so their sum tells the true side.
    """
    x = hlo.stop_gradient(x)
    size, factor = hlo.abs_(x), hlo.constant(float(10 ** abs(digits)))
    if digits < 0:
        rest = hlo.remainder(size, factor)
        is_odd = hlo.remainder(size, factor * 2) >= factor
        is_up = (rest * 2 > factor) | (hlo.eq(rest * 2, factor) & is_odd)
        result = hlo.select(is_up, size + (factor - rest), size - rest)
        is_kept = ~hlo.is_finite(x)
    else:
        below = hlo.floor(size * factor)
        (a, b), (c, d) = _halves(size), _halves(factor)
        excess = a * c - (below + 0.5) + a * d + b * c + b * d
        is_up = (excess > 0) | (hlo.eq(excess, 0) & (hlo.remainder(below, 2) > 0))
        result = hlo.select(is_up & (below < 2.0 ** (EXACT_BITS - 1)), below + 1, below) / factor
        is_kept = ~(below < 2.0**EXACT_BITS)
    return hlo.select(is_kept | hlo.eq(x, 0), x, hlo.select(x < 0, -result, result))
