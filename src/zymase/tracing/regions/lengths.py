"""Axes whose lengths differ between the paths through a region.

The array leaves the region padded to a capacity, and its length leaves as one more result. That
becomes a new symbol. The capacity is the longest bound on any path, unless a loop makes the axis
longer at every step. It is then guessed, and a check reports a run that outgrows it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from zymase import hlo
from zymase.hlo import Shape, Value, dims
from zymase.tracing import sizes
from zymase.tracing.arrays.operands import shape_of
from zymase.tracing.host import HostCalls
from zymase.tracing.host.knowledge import stack_here
from zymase.tracing.trace import current_trace

_GROWTH = 16
_MOST_BYTES_AT_ONCE = 2**24


class Length:
    def __init__(self, name: str, number: int, sources: Sequence[Any], capacity: int) -> None:
        self.name, self.number, self.sources, self.capacity = name, number, sources, capacity
        self.outgrown: hlo.ErrorMaker | None = None

    def value(self, path: int) -> Value:
        """On one path, whose trace must be the current one."""
        length = self.sources[path] or 0
        value = hlo.constant(length, hlo.INDEX)
        if self.outgrown and dims.highest(length) > self.capacity:
            hlo.check(value > self.capacity, self.outgrown, value)
        return value

    def after(self, value: Value, is_final: bool) -> Any:
        return sizes.of_value(value, self.capacity, name=self.name, by_step=not is_final)


class Lengths:
    """Those of one merge. Axes that are equal on every path share one."""

    def __init__(self, in_loop: bool, most_steps: int | None) -> None:
        self._in_loop, self._most_steps = in_loop, most_steps
        self._made: dict[tuple[Any, ...], Length] = {}

    def can_merge(self, a: Shape, b: Shape) -> bool:
        """Fixed shapes that differ are often better traced apart, so they merge only on request."""
        if len(a) != len(b):
            return False
        state = sizes.Sizes.current()
        if all(n == m or dims.is_variable([n, m]) for n, m in zip(a, b, strict=True)):
            return True
        state.has_differing_shapes = True
        return state.merges_shapes or HostCalls.current().knowledge.merges_shapes

    def of(
        self, name: str, arrays: Sequence[Any], itemsize: int
    ) -> tuple[Shape, dict[int, Length]]:
        """The shape of a phi, and its lengths by axis. A path without an array has None."""
        shapes = [None if x is None else shape_of(x) for x in arrays]
        shape, lengths = list(next((x for x in shapes if x is not None), ())), {}
        for axis, first in enumerate(shape):
            sources = tuple(x and x[axis] for x in shapes)
            if any(n not in (first, None) for n in sources) or not current_trace().knows(first):
                row_bytes = itemsize * dims.estimate(math.prod(hlo.resized(tuple(shape), axis)))
                if sources not in self._made:
                    self._made[sources] = self._new(f"axis {axis} of {name}", sources, row_bytes)
                lengths[axis] = self._made[sources]
        return tuple(
            lengths[a].capacity if a in lengths else n for a, n in enumerate(shape)
        ), lengths

    def _new(self, name: str, sources: Sequence[Any], row_bytes: int) -> Length:
        bounds = [0 if n is None else dims.capacity(n) for n in sources]
        start = max(bounds[:2])
        if not self._in_loop or max(bounds) == start:
            return Length(name, len(self._made), sources, max(*bounds, 1))
        stack, first = stack_here(f"capacity of {name}"), None
        if self._most_steps is not None:  # Most such axes grow by as much at every step.
            first = start + (max(bounds[:3]) - start) * self._most_steps
            first = first if first * row_bytes <= _MOST_BYTES_AT_ONCE else None
        capacity = max(sizes.capacity_for(stack, row_bytes, first), start)
        length = Length(name, len(self._made), sources, capacity)
        length.outgrown = functools.partial(sizes.outgrown, stack, row_bytes, _GROWTH)
        return length
