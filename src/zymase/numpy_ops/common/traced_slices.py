"""Slices whose bounds are traced, or whose axis has a variable length.

If `j - i` is a constant, which we find by writing both bounds as sums, `x[i:j]` is taken to have
that length. A run-time check confirms that NumPy would not have cut it short at an end. Any other
such slice has a variable length.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from zymase import hlo
from zymase.analysis.affine import as_affine
from zymase.errors import TraceError
from zymase.hlo import Dim, Value, dims
from zymase.numpy_ops.common.dummies import zero_like
from zymase.tracing import (
    HostNumber,
    RolledLoops,
    TracedArray,
    check,
    current_trace,
    is_unknown,
    replace_stand_ins,
    sizes,
    static,
    value_of,
)
from zymase.tracing.arrays.annotations import Operand
from zymase.tracing.arrays.host_numbers import host_result
from zymase.tracing.arrays.scalars import is_weak
from zymase.tracing.arrays.views import DynamicSlice, Slice, Step, Strided
from zymase.tracing.counters import keep_at_most, range_of


class Span(NamedTuple):
    """`length` positions along an axis, `step` apart."""

    lowest: Value | int
    length: int
    step: int = 1

    @property
    def reach(self) -> int:
        gaps: int = dims.maximum(self.length - 1, 0)
        return self.length + gaps * (abs(self.step) - 1)


def steps_to(spans: Sequence[Span]) -> list[Step]:
    """The views that take one span of each axis."""
    if not any(isinstance(span.lowest, Value) for span in spans):
        if dims.is_variable(number for span in spans for number in span):
            return [Strided(tuple(spans))]
        blocks = [range(span.lowest, span.lowest + span.reach) for span in spans]  # type: ignore[arg-type]
        return [Slice(tuple(b[:: span.step] for b, span in zip(blocks, spans, strict=True)))]
    block = DynamicSlice([span.lowest for span in spans], tuple(span.reach for span in spans))
    return [block, *steps_to([span._replace(lowest=0) for span in spans])]


def step_of(entry: slice) -> int:
    """The step of a slice, whose bounds NumPy must accept."""
    ends = (0 if type(x) is Dim else x for x in (entry.start, entry.stop))
    start, stop = replace_stand_ins(tuple(ends), zero_like)
    return slice(start, stop, static(entry.step, "the step of a slice")).indices(0)[2]


def span_of(entry: slice, size: int) -> Span:
    """What a slice takes from an axis of this size."""
    step, ends = step_of(entry), (entry.start, entry.stop)
    if ends[0] is ends[1] is None and abs(step) == 1:
        return Span(0, size, step)
    if any(map(is_unknown, ends)) and (span := _span_of_fixed_length(entry, size, step)):
        return span
    if isinstance(size, Dim) or any(is_unknown(x) or sizes.is_from_lengths(x) for x in ends):
        return _span_in_lengths(entry, size, step) or _span_on_device(entry, size, step)

    def ascending(start: int | None, stop: int | None) -> range:
        return range(size)[start:stop:step][:: 1 if step > 0 else -1]

    # Only the length is pinned, so an offset that changes from call to call needs no new trace.
    bounds = [b if type(b) is HostNumber else static(b) for b in (entry.start, entry.stop)]
    length = host_result(lambda *bounds: len(ascending(*bounds)), bounds, pinned=True)
    if not length:
        return Span(0, 0)
    is_fixed = type(entry.start) is not HostNumber
    lowest = host_result(lambda *bounds: ascending(*bounds).start, bounds, pinned=is_fixed)
    return Span(value_of(lowest, hlo.INDEX) if type(lowest) is HostNumber else lowest, length, step)


def _span_in_lengths(entry: slice, size: int, step: int) -> Span | None:
    """If the bounds are sums of lengths and counters, and each counts from a known end."""
    ends = []  # For each, whether it counts from where the slice ends, and how far.
    for bound, default in (entry.start, (False, 0)), (entry.stop, (True, 0)):
        n = None if bound is None else sizes.visible_length(bound)
        is_negative = None if n is None else sizes.holds(n, operator.lt, 0)
        if is_negative is None and bound is not None:
            return None
        distance = (
            0
            if n is None
            else dims.maximum(
                (-n if is_negative else n) + (step < 0) * (-1 if is_negative else 1), 0
            )
        )
        ends.append(default if n is None else (is_negative == (step > 0), distance))
    (start_is_far, start), (stop_is_far, stop) = ends
    first = dims.maximum(size - start, 0) if start_is_far else start
    if start_is_far and stop_is_far:
        covered = dims.minimum(start, size) - stop
    else:
        covered = (size - stop if stop_is_far else dims.minimum(stop, size)) - first
    covered = dims.maximum(covered, 0)
    span = Span(dims.minimum(first, size), (covered + abs(step) - 1) // abs(step), step)
    if span.length == 0:
        return Span(0, 0)
    return span if step > 0 else span._replace(lowest=size - span.reach - span.lowest)


def _span_on_device(entry: slice, size: int, step: int) -> Span:
    first, count = clipped(entry, hlo.constant(size, hlo.INDEX))
    span = Span(first, sizes.of_value(count, (size + abs(step) - 1) // abs(step)), step)
    if span.length == 0:
        return Span(0, 0)
    return span if step > 0 else span._replace(lowest=(size - span.reach) - first)


def _span_of_fixed_length(entry: slice, size: int, step: int) -> Span | None:
    length, loops = fixed_length(entry, size), RolledLoops.current()

    def error(start: int, stop: int, found: int) -> BaseException:
        message = (
            f"the slice {start}:{stop} takes {found} elements, but was compiled for {length}. "
            "Keep a slice with traced bounds inside its array."
        )
        return IndexError(message)

    if length is None or (cut_short := sizes.assumed("slice", error)) is None:
        return None
    if step > 0 and type(size) is int:  # NumPy cuts the last of some blocks short.
        start, reach = _bound(entry.start), Span(0, length, step).reach
        keep_at_most(as_affine((start, 1)), size - reach)
        if (stops := range_of(_bound(entry.stop))) and stops.high > 0:
            keep_at_most(as_affine((start, -1)), 0)
    first, count = clipped(entry, hlo.constant(size, hlo.INDEX))
    if loops.open and not current_trace().checks and is_weak(entry.start):
        starts = range_of(_bound(entry.start))
        if starts is None or starts.high == hlo.highest(hlo.INDEX):
            raise TraceError("without checks, nothing would notice a slice that is cut short")
    check(hlo.ne(count, length), cut_short, _bound(entry.start), _bound(entry.stop), count)
    reach = Span(0, length, step).reach
    lowest = first if step > 0 else size - reach - first
    return Span(hlo.clamp(0, lowest, size - reach), length, step)


def _bound(bound: Any) -> Value:
    if isinstance(bound, TracedArray | Dim):
        return value_of(bound, hlo.INDEX)
    limit = hlo.highest(hlo.INDEX) // 2  # Python takes any integer.
    return hlo.constant(max(-limit, min(operator.index(bound), limit)), hlo.INDEX)


def clipped(entry: slice, size: Value) -> tuple[Value, Value]:
    """Where a slice starts, from the far end if it runs backwards, and how much it takes."""
    step = step_of(entry)

    def distance(bound: Operand | None, default: Value) -> Value:
        if bound is None:
            return default
        given = _bound(bound)
        position = hlo.select(given < 0, given + size, given)
        return hlo.clamp(0, position if step > 0 else size - 1 - position, size)

    first, end = distance(entry.start, hlo.zeros_like(size)), distance(entry.stop, size)
    covered = hlo.maximum(end - first, 0)
    return first, covered if abs(step) == 1 else (covered + (abs(step) - 1)) / abs(step)


def fixed_length(entry: slice, size: int) -> int | None:
    """The length of a slice that lies within its axis, if its bounds differ by a constant."""
    step = step_of(entry)
    if entry.start is None or entry.stop is None:
        return None
    distance = fixed_distance(entry.start, entry.stop)
    length = None if distance is None else len(range(0, distance, step))
    return None if length is None or Span(0, length, step).reach > dims.highest(size) else length


def fixed_distance(start: Operand, stop: Operand) -> int | None:
    """`stop - start` for two integers, if it is a constant."""
    distance = as_affine((_bound(stop), 1), (_bound(start), -1))
    return None if distance.factors else int(distance.constant)
