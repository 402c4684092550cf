"""A variable that views a different row of one array on each path, as after `previous = row`.

The paths hand on the row's position, and not its contents. So it stays a view, and sees writes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Shape, Value
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.operands import view
from zymase.tracing.arrays.views import DynamicSlice, Reshape
from zymase.tracing.trace import Buffer, current_trace


class Rows(NamedTuple):
    """The blocks of a buffer that span some of its axes: rows, columns or planes."""

    buffer: Buffer
    sizes: Shape
    shape: Shape
    writeable: bool

    @classmethod
    def holding(cls, items: Sequence[object]) -> "Rows | None":
        """The one family that these all belong to, if a traced index chose any of them."""
        arrays = [x for x in items if type(x) is TracedArray]
        if len(arrays) < len(items) or not any(x._layout.shifts for x in arrays):
            return None
        found = set(map(cls._of, arrays))
        return found.pop() if len(found) == 1 else None

    @classmethod
    def _of(cls, x: TracedArray) -> "Rows | None":
        buffer, whole = x._buffer, x._buffer.layout
        if whole.is_variable or x._layout.is_variable:
            return None
        axes = list(zip(whole.shape, whole.strides, strict=True))
        spans = [axis for axis in zip(x.shape, x._layout.strides, strict=True) if axis[0] > 1]
        is_dense = any(whole.is_contiguous(x.itemsize, fortran) for fortran in (False, True))
        if not (current_trace().is_within(buffer.trace) and is_dense and x.dtype == buffer.dtype):
            return None
        rank, size = len(spans), math.prod(x.shape)
        if not 0 < size < math.prod(whole.shape) or spans not in (axes[:rank], axes[-rank:]):
            return None
        moves = [x._layout.offset, *(stride for _, stride in x._layout.shifts)]
        if any(move // stride % length for move in moves for length, stride in spans):
            return None  # It runs on from the middle of one row into the next.
        sizes = tuple(axis[0] if axis in spans else 1 for axis in axes)
        return cls(buffer, sizes, x.shape, x._writeable)

    def position(self, x: TracedArray) -> Value:
        """In bytes."""
        position = hlo.constant(x._layout.offset, hlo.INDEX)
        for start, stride in x._layout.shifts:
            position += hlo.convert(start.read(), hlo.INDEX) * stride
        return position

    def at(self, position: Value) -> TracedArray:
        buffer, whole = self.buffer, self.buffer.layout
        axes = zip(whole.shape, whole.strides, self.sizes, strict=True)
        starts = [
            hlo.remainder(position / stride, length) if size < length else 0
            for length, stride, size in axes
        ]
        base = TracedArray(buffer, whole, buffer.dtype, (), writeable=self.writeable)
        return view(base, DynamicSlice(starts, self.sizes), Reshape(self.shape))
