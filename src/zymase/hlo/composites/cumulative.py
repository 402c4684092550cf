"""Running sums, products, extremes and log-sum-exps along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from zymase import hlo
from zymase.hlo import Combine, DType, Value

CUMULATIVE = "@zymase.cumulative"


def _logaddexp(a: Value, b: Value) -> Value:
    # Unlike `maximum` and `abs`, these selects leave every derivative right where a equals b.
    ordered = a > b
    high, low = hlo.select(ordered, a, b), hlo.select(ordered, b, a)
    gap = low - high
    return hlo.select(hlo.is_nan(gap), a + b, high + hlo.log_plus_one(hlo.exponential(gap)))


COMBINERS: dict[str, tuple[Combine, Callable[[DType], Any]]] = {
    "add": (hlo.add, lambda _: 0),
    "multiply": (hlo.multiply, lambda _: 1),
    "maximum": (hlo.maximum, hlo.lowest),
    "minimum": (hlo.minimum, hlo.highest),
    "logaddexp": (_logaddexp, hlo.lowest),
}
"""Each with its identity."""


def cumulative(x: Value, axis: int, combiner: str, reverse: bool = False) -> Value:
    """Combine each element with all before it along `axis`, or if `reverse`, all after it."""
    axis = int(axis) % x.ndim
    length = x.shape[axis]
    if x.size == 0 or length == 1:
        return x
    combine, identity = COMBINERS[combiner]
    reach = (0, length - 1) if reverse else (length - 1, 0)

    def by_doubling(distance: Value, y: Value) -> list[Value]:
        edges = [hlo.resized((0,) * y.ndim, axis, n) for n in (0, length)]
        padded = hlo.pad(y, identity(y.dtype), *(edges if reverse else edges[::-1]))
        start = distance if reverse else length - distance
        return [distance * 2, combine(hlo.dynamic_slice_axis(padded, axis, start, length), y)]

    def decomposition(operand: Value) -> list[Value]:
        if hlo.dims.is_variable([length]):  # A window's length must be fixed.
            return hlo.while_(lambda n, _: n < length, by_doubling, [hlo.constant(1), operand])[1:]
        return hlo.reduce_window(
            [operand],
            [identity(operand.dtype)],
            lambda a, b: [combine(a, b)],
            window_dimensions=tuple(length if i == axis else 1 for i in range(operand.ndim)),
            padding=tuple(reach if i == axis else (0, 0) for i in range(operand.ndim)),
        )

    attributes = {"axis": axis, "combiner": combiner, "reverse": bool(reverse)}
    return hlo.composite(CUMULATIVE, [x], decomposition, **attributes)[0]
