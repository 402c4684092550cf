"""The steps that lead from a buffer to a view of it. Each can read, and can put a write back.

StableHLO's values never change, and none is a view of another. So a buffer holds the current value
of the whole memory, and an array is a buffer with a chain of steps. A read applies the steps to
that value. A write goes back along the chain, where each step puts the new part into its base, and
the buffer takes the result. Every other view of the buffer then reads the new value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, located
from zymase.hlo import Array, DType, Shape, Value
from zymase.tracing.layout import Layout
from zymase.tracing.trace import Buffer, State

_MOST_SLICES = 32


def overlap_error() -> TraceError:
    return located(
        TraceError("cannot write to an array whose elements share memory. Copy it first.")
    )


class View(Protocol):
    def __hash__(self) -> int: ...

    def read(self, base: Value) -> Value: ...

    def write(self, base: Value, new: Value) -> Value:
        """`base`, with `new` in the place of what `read` gives."""


class Step(View, Protocol):
    """A view that NumPy functions apply directly."""

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        """The view's layout and dtype, given its base's."""


def read_through(base: Value, views: Sequence[View]) -> Value:
    for view in views:
        base = view.read(base)
    return base


def write_through(base: Value, views: Sequence[View], new: Value) -> Value:
    if new.size == 0:
        return base
    bases = [base]
    for view in views[:-1]:
        bases.append(view.read(bases[-1]))
    for view, inner in zip(reversed(views), reversed(bases), strict=False):
        new = view.write(inner, new)
    return new


@dataclass(frozen=True)
class Slice:
    """One range of positions for each axis."""

    ranges: tuple[range, ...]

    def _ascending(self) -> tuple[list[int], list[int], list[int], list[int]]:
        spans = [(r[::-1] if r.step < 0 else r) or range(0) for r in self.ranges]
        return (
            [span.start for span in spans],
            [span[-1] + 1 if span else 0 for span in spans],
            [span.step if len(span) > 1 else 1 for span in spans],
            [axis for axis, r in enumerate(self.ranges) if r.step < 0],
        )

    def read(self, base: Value) -> Value:
        starts, limits, steps, flipped = self._ascending()
        return hlo.reverse(hlo.slice_(base, starts, limits, steps), flipped)

    def write(self, base: Value, new: Value) -> Value:
        starts, limits, steps, flipped = self._ascending()
        new = hlo.reverse(new, flipped)
        if any(step > 1 for step in steps):
            edges, gaps = [0] * new.ndim, [step - 1 for step in steps]
            chosen = hlo.pad(hlo.full(new.shape, True, bool), False, edges, edges, gaps)
            spread = hlo.pad(new, 0, edges, edges, gaps)
            new = hlo.select(chosen, spread, hlo.slice_(base, starts, limits))
        return hlo.dynamic_update_slice(base, new, starts)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        axes = list(zip(self.ranges, layout.strides, strict=True))
        strides = tuple(r.step * stride for r, stride in axes)
        first = sum(r.start * stride for r, stride in axes if r)
        shape = tuple(map(len, self.ranges))
        return layout._replace(shape=shape, strides=strides).shifted(first), dtype


@dataclass(frozen=True)
class Strided(Slice):
    """A `Slice` in which lengths or starts are variable. Each span is (lowest, length, step)."""

    ranges: tuple[Any, ...]

    def _ascending(self) -> tuple[list[int], list[int], list[int], list[int]]:
        return (
            [span.lowest for span in self.ranges],
            [span.lowest + span.reach for span in self.ranges],
            [abs(span.step) for span in self.ranges],
            [axis for axis, span in enumerate(self.ranges) if span.step < 0],
        )

    def read(self, base: Value) -> Value:
        starts, limits, steps, flipped = self._ascending()
        # The length of a strided slice is right, but may be spelled in another way.
        part = hlo.resize(hlo.slice_(base, starts, limits, steps), [s.length for s in self.ranges])
        return hlo.reverse(part, flipped)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        axes = list(zip(self.ranges, layout.strides, strict=True))
        strides = tuple(span.step * stride for span, stride in axes)
        first = sum((s.lowest + (s.reach - 1) * (s.step < 0)) * stride for s, stride in axes)
        shape = tuple(span.length for span in self.ranges)
        return layout._replace(shape=shape, strides=strides).shifted(first), dtype


class DynamicSlice:
    """A block whose corner is traced. The starts must be in range."""

    def __init__(self, starts: Sequence[Value | int], sizes: Shape) -> None:
        # Buffers, so that a view which outlives an inner trace keeps working.
        self._starts = [
            Buffer(State(start), start.dtype, Layout((), ())) if isinstance(start, Value) else start
            for start in starts
        ]
        self.sizes = tuple(sizes)

    def _corner(self) -> list[Value | int]:
        return [start.read() if isinstance(start, Buffer) else start for start in self._starts]

    def read(self, base: Value) -> Value:
        return hlo.dynamic_slice(base, self._corner(), self.sizes)

    def write(self, base: Value, new: Value) -> Value:
        return hlo.dynamic_update_slice(base, new, self._corner())

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        for start, stride in zip(self._starts, layout.strides, strict=True):
            if isinstance(start, Buffer):
                layout = layout._replace(shifts=(*layout.shifts, (start, stride)))
            else:
                layout = layout.shifted(start * stride)
        return layout._replace(shape=self.sizes), dtype


@dataclass(frozen=True)
class Reshape:
    """A C-order reshape, which `Layout.reshaped` must allow."""

    shape: Shape

    def read(self, base: Value) -> Value:
        return hlo.reshape(base, self.shape)

    def write(self, base: Value, new: Value) -> Value:
        return hlo.reshape(new, base.shape)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        reshaped = layout.reshaped(self.shape, dtype.itemsize)
        assert reshaped is not None, "this reshape copies"
        return reshaped, dtype


@dataclass(frozen=True)
class Transpose:
    permutation: Shape

    def read(self, base: Value) -> Value:
        return hlo.transpose(base, self.permutation)

    def write(self, base: Value, new: Value) -> Value:
        return hlo.transpose(new, hlo.inverse_permutation(self.permutation))

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        return layout.transposed(self.permutation), dtype


@dataclass(frozen=True)
class Broadcast:
    shape: Shape

    def read(self, base: Value) -> Value:
        return hlo.broadcast_to(base, self.shape)

    def write(self, base: Value, new: Value) -> Value:
        raise overlap_error()

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        strides = [s * (n != 1) for n, s in zip(layout.shape, layout.strides, strict=True)]
        added = (0,) * (len(self.shape) - len(strides))
        return layout._replace(shape=self.shape, strides=(*added, *strides)), dtype


@dataclass(frozen=True)
class ComplexPart:
    imaginary: bool

    def read(self, base: Value) -> Value:
        return hlo.imag(base) if self.imaginary else hlo.real(base)

    def write(self, base: Value, new: Value) -> Value:
        parts = (hlo.real(base), new) if self.imaginary else (new, hlo.imag(base))
        return hlo.complex_(*parts)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        part = hlo.real_dtype(dtype)
        return layout.shifted(part.itemsize * self.imaginary), part


@dataclass(frozen=True)
class Bitcast:
    """The same bytes as another dtype. If the size differs, the last axis must be contiguous."""

    dtype: DType

    def read(self, base: Value) -> Value:
        return _reinterpret(base, self.dtype)

    def write(self, base: Value, new: Value) -> Value:
        return _reinterpret(new, base.dtype)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        size = self.dtype.itemsize
        if size == dtype.itemsize:
            return layout, self.dtype
        shape = (*layout.shape[:-1], layout.shape[-1] * dtype.itemsize // size)
        return layout._replace(shape=shape, strides=(*layout.strides[:-1], size)), self.dtype


def _reinterpret(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.ndim == 0:
        return hlo.reshape(_reinterpret(hlo.reshape(x, (1,)), dtype), ())
    lead, last = x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize
    if hlo.is_complex(x.dtype):
        parts = [hlo.reshape(part(x), (*x.shape, 1)) for part in (hlo.real, hlo.imag)]
        pairs = hlo.reshape(hlo.concatenate(parts, x.ndim), (*lead, 2 * x.shape[-1]))
        return _reinterpret(pairs, dtype)
    if hlo.is_complex(dtype):
        pairs = _reinterpret(x, hlo.real_dtype(dtype))
        return hlo.complex_(*(hlo.slice_axis(pairs, -1, i, 2 * last, 2) for i in (0, 1)))
    if x.dtype == hlo.BOOL:
        return _reinterpret(hlo.convert(x, np.uint8), dtype)
    if dtype == hlo.BOOL:
        return hlo.convert(_reinterpret(x, np.dtype(np.uint8)), dtype)
    if dtype.itemsize > x.dtype.itemsize:
        x = hlo.reshape(x, (*lead, last, dtype.itemsize // x.dtype.itemsize))
    return hlo.reshape(hlo.bitcast_convert(x, dtype), (*lead, last))


@dataclass(frozen=True)
class Windows:
    """Splits the last axis into `count` overlapping windows of `size`, which start `hop` apart."""

    count: int
    size: int
    hop: int

    def read(self, base: Value) -> Value:
        count, size, hop, lead = self.count, self.size, self.hop, base.shape[:-1]
        if min(count, size) > _MOST_SLICES:
            dims = hlo.GatherDims(
                hlo.other_axes(base.ndim + 1, [len(lead)]), (), (), (), (len(lead),), 1
            )
            return hlo.gather(base, hlo.iota((count, 1), 0) * hop, dims, (*lead, size))
        if count < size:
            rows = [hlo.slice_axis(base, -1, i * hop, i * hop + size) for i in range(count)]
            return hlo.concatenate([hlo.reshape(row, (*lead, 1, size)) for row in rows], -2)
        columns = [hlo.slice_axis(base, -1, i, i + (count - 1) * hop + 1, hop) for i in range(size)]
        return hlo.concatenate([hlo.reshape(column, (*lead, count, 1)) for column in columns], -1)

    def write(self, base: Value, new: Value) -> Value:
        raise overlap_error()


class Elements:
    """Any fixed elements of the base, by their flat positions: the view of last resort."""

    def __init__(self, positions: Array) -> None:
        self._positions = positions

    def _indices(self) -> Value:
        return hlo.constant(self._positions.reshape(-1, 1), hlo.INDEX)

    def read(self, base: Value) -> Value:
        dims = hlo.GatherDims((), (0,), (), (), (0,), 1)
        flat = hlo.gather(hlo.reshape(base, (base.size,)), self._indices(), dims, (1,))
        return hlo.reshape(flat, self._positions.shape)

    def write(self, base: Value, new: Value) -> Value:
        if np.unique(self._positions).size < new.size:
            raise overlap_error()
        flat = hlo.scatter(
            hlo.reshape(base, (base.size,)),
            self._indices(),
            hlo.reshape(new, (new.size,)),
            hlo.ScatterDims((), (0,), (), (), (0,), 1),
            lambda _, update: update,
            unique_indices=True,
        )
        return hlo.reshape(flat, base.shape)
