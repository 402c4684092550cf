"""Finds the span of an axis outside which an array holds one constant.

`iota < i` is false outside the span from 0 to `i`. From such comparisons we work forward as
constant folding does: outside the hull of its operands' spans, an elementwise op sees only their
constants, and so gives a constant itself. The ends of a span are values, known only at run time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from zymase import hlo
from zymase.analysis.loops import MIRRORED
from zymase.hlo import Op, Value
from zymase.passes.simplify.folding import folded_scalar

_DEPTH = 24
_FAR = 2**62
"""Within this distance of zero, adding a position to a number cannot wrap round."""


class Span(NamedTuple):
    """The positions from `low` up to `high`. Both lie on the axis or at its end."""

    low: Value
    high: Value


class Outside(NamedTuple):
    """Every element outside the span is `fill`. Without a span, all are."""

    span: Span | None
    fill: Any


def operand_axis(op: Op, axis: int) -> int | None:
    """The axis of the first operand that the op moves, whole, to `axis` of its result."""
    x, shape = op.operands[0], op.result.shape
    if op.kind == "transpose":
        return int(op.attrs["permutation"][axis])
    if op.kind == "broadcast_in_dim":
        pairs = zip(op.attrs["broadcast_dimensions"], x.shape, strict=True)
        return next((i for i, pair in enumerate(pairs) if pair == (axis, shape[axis])), None)
    if op.kind == "reshape":
        return (hlo.kept_axes(shape, x.shape) or {}).get(axis)
    return axis if op.kind == "reverse" and axis not in op.attrs["dimensions"] else None


def outside(x: Value, axis: int) -> Outside | None:
    """Emits the ends of the span."""
    return _Search().outside(x, axis, _DEPTH)


class _Search:
    def __init__(self) -> None:
        self._found: dict[tuple[Value, int], Outside | None] = {}

    def outside(self, x: Value, axis: int, depth: int) -> Outside | None:
        if x.splat is not None:
            return Outside(None, x.splat)
        if x.op is None or not x.op.operands or len(x.op.results) > 1 or not x.ndim or not depth:
            return None
        if (x, axis) not in self._found:
            self._found[x, axis] = self._of_op(x.op, axis, depth - 1)
        return self._found[x, axis]

    def _of_op(self, op: Op, axis: int, depth: int) -> Outside | None:
        if (inner := operand_axis(op, axis)) is not None:
            return self.outside(op.operands[0], inner, depth)
        if op.kind == "reverse":
            found, length = self.outside(op.operands[0], axis, depth), op.result.shape[axis]
            if found is None or found.span is None:
                return found
            return Outside(Span(length - found.span.high, length - found.span.low), found.fill)
        if op.kind == "compare" and (span := _where_true(op, axis)):
            return Outside(span, False)
        return self._elementwise(op, axis, depth) if op.kind in hlo.ELEMENTWISE else None

    def _elementwise(self, op: Op, axis: int, depth: int) -> Outside | None:
        if op.kind == "select":
            test = self.outside(op.operands[0], axis, depth)
            chosen = test and self.outside(op.operands[1 if test.fill else 2], axis, depth)
            return Outside(_hull([test, chosen]), chosen.fill) if test and chosen else None
        known = [found for x in op.operands if (found := self.outside(x, axis, depth))]
        if op.kind in ("and", "or") and op.result.dtype == hlo.BOOL:
            deciding = [each for each in known if each.fill == (op.kind == "or")]
            if deciding:
                return Outside(_intersection(deciding), deciding[0].fill)
        if len(known) < len(op.operands):
            return None
        fill = folded_scalar(op, [each.fill for each in known])
        return None if fill is None else Outside(_hull(known), fill)


def _hull(parts: list[Outside]) -> Span | None:
    spans = list(dict.fromkeys(part.span for part in parts if part.span))
    while len(spans) > 1:
        a, b = spans.pop(), spans.pop()
        spans.append(Span(hlo.minimum(a.low, b.low), hlo.maximum(a.high, b.high)))
    return spans[0] if spans else None


def _intersection(parts: list[Outside]) -> Span | None:
    a, b = parts[0].span, parts[-1].span
    if a is None or b is None:
        return None
    return a if a == b else Span(hlo.maximum(a.low, b.low), hlo.minimum(a.high, b.high))


def _where_true(comparison: Op, axis: int) -> Span | None:
    """For a comparison of `iota + shift` with a limit."""
    (x, y), direction = comparison.operands, comparison.attrs["comparison_direction"]
    if x.dtype != hlo.INDEX or direction not in MIRRORED:
        return None
    if _uniform(y) is None:
        x, y, direction = y, x, MIRRORED[direction]
    limit = _uniform(y)
    shift = limit and _shift(x, axis, _DEPTH)
    if limit is None or shift is None:
        return None
    length = x.shape[axis]
    edge = hlo.clamp(-_FAR + 1, limit, _FAR - 2) - shift + int(direction in ("LE", "GT"))
    edge, is_safe = hlo.clamp(0, edge, length), (shift > -_FAR // 2) & (shift < _FAR // 2)
    if direction in ("LT", "LE"):
        return Span(hlo.constant(0, hlo.INDEX), hlo.select(is_safe, edge, length))
    return Span(hlo.select(is_safe, edge, 0), hlo.constant(length, hlo.INDEX))


def _uniform(x: Value) -> Value | None:
    """The scalar that fills `x`."""
    if x.splat is not None:
        return hlo.constant(x.splat)
    op = x.made_by("broadcast_in_dim")
    return hlo.reshape(op.operands[0], ()) if op and op.operands[0].size == 1 else None


def _shift(x: Value, axis: int, depth: int) -> Value | None:
    """The scalar by which each element exceeds its position along the axis."""
    op = x.op
    if op is None or not depth or len(op.results) > 1:
        return None
    if op.kind == "iota":
        return hlo.constant(0, hlo.INDEX) if op.attrs["iota_dimension"] == axis else None
    if op.kind == "constant":
        array = x.constant
        counts_up = array is not None and x.ndim == 1 and (array[1:] - array[:-1] == 1).all()
        return hlo.constant(array[0]) if array is not None and counts_up else None
    if op.kind in ("add", "subtract"):
        a, b = op.operands
        for ramp, other in [(a, b), (b, a)][: 2 if op.kind == "add" else 1]:
            if (amount := _uniform(other)) and (shift := _shift(ramp, axis, depth - 1)):
                return shift + amount if op.kind == "add" else shift - amount
    inner = operand_axis(op, axis) if op.operands else None
    return None if inner is None else _shift(op.operands[0], inner, depth - 1)
