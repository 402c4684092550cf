"""Finds the chain of views for a layout that NumPy worked out on real memory.

We peel off broadcasts and windows, which repeat elements, and reshape the base until each axis of
the layout runs along one of its axes, which is a slice. Failing that, a gather takes the elements.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError, located
from zymase.hlo import DType, Shape, Value
from zymase.tracing.arrays.views import (
    Bitcast,
    Broadcast,
    ComplexPart,
    Elements,
    Reshape,
    Slice,
    Step,
    Transpose,
    View,
    Windows,
    read_through,
    write_through,
)
from zymase.tracing.layout import Layout


@dataclass(frozen=True)
class Restride:
    """A view whose every axis advances along some axes of the base: a diagonal, or windows."""

    shape: Shape
    moves: tuple[Shape, ...]

    def _views(self, base: Value) -> list[View]:
        dense = Layout.dense(base.shape, base.dtype.itemsize)
        return views_between(dense, base.dtype, *self.place(dense, base.dtype))

    def _corners(self, base: Value) -> Value:
        """For each element, its index in the base."""
        shape, rank = (*self.shape, 1), len(self.shape)
        along = ([n for n in range(rank) if axis in self.moves[n]] for axis in range(base.ndim))
        columns = [functools.reduce(hlo.add, (hlo.iota(shape, n) for n in axes)) for axes in along]
        return hlo.concatenate(columns, rank)

    def _numbers(self, base: Value) -> tuple[Any, ...]:
        every = tuple(range(base.ndim))
        return (), every, (), (), every, len(self.shape)

    def read(self, base: Value) -> Value:
        if hlo.dims.is_variable(base.shape):
            numbers = hlo.GatherDims(*self._numbers(base))
            return hlo.gather(base, self._corners(base), numbers, (1,) * base.ndim)
        return read_through(base, self._views(base))

    def write(self, base: Value, new: Value) -> Value:
        if hlo.dims.is_variable(base.shape):
            numbers = hlo.ScatterDims(*self._numbers(base))
            return hlo.scatter(base, self._corners(base), new, numbers, lambda _, update: update)
        return write_through(base, self._views(base), new)

    def place(self, layout: Layout, dtype: DType) -> tuple[Layout, DType]:
        strides = tuple(sum(layout.strides[axis] for axis in move) for move in self.moves)
        return layout._replace(shape=self.shape, strides=strides), dtype


def views_between(base: Layout, base_dtype: DType, layout: Layout, dtype: DType) -> list[View]:
    """The views that turn an array laid out as `base` into one laid out as `layout`."""
    if (base, base_dtype) == (layout, dtype):
        return []
    hlo.dims.require_exact(base[:3], layout[:3], cause="a view of this kind")
    if 0 in layout.shape:
        nothing: list[View] = [
            Reshape((math.prod(base.shape),)),
            Slice((range(0),)),
            Bitcast(dtype),
        ]
        return [*nothing, Reshape(layout.shape)]
    if dtype == base_dtype and (direct := _slice_of(base, layout)) is not None:
        return direct
    if (repeats := _without_repeats(layout)) is not None:
        compact, spreading = repeats
        return [*views_between(base, base_dtype, compact, dtype), *spreading]
    steps = _towards(base, base_dtype, layout, dtype)
    if not steps:
        return [Elements(_positions(base, layout))]
    for step in steps:
        base, base_dtype = step.place(base, base_dtype)
    return [*steps, *views_between(base, base_dtype, layout, dtype)]


def _without_repeats(layout: Layout) -> tuple[Layout, list[View]] | None:
    """For a broadcast or for windows: a smaller layout, and the views from that to this one."""
    shape, strides = layout.shape, layout.strides
    compact = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
    if compact != shape:
        return layout._replace(shape=compact), [Broadcast(shape)]
    for outer, inner in itertools.permutations([a for a, n in enumerate(shape) if n > 1], 2):
        hop, rest = divmod(strides[outer], strides[inner])
        if not rest and 0 < hop < shape[inner]:
            others = hlo.other_axes(len(shape), (outer, inner))
            merged = layout.transposed((*others, inner))
            length = (shape[outer] - 1) * hop + shape[inner]
            back = Transpose(hlo.inverse_permutation((*others, outer, inner)))
            windows = Windows(shape[outer], shape[inner], hop)
            return merged._replace(shape=(*merged.shape[:-1], length)), [windows, back]
    return None


def _towards(base: Layout, base_dtype: DType, layout: Layout, dtype: DType) -> list[Step]:
    """Steps after which `layout` may be a plain slice of the base, if there are any."""
    size, order = math.prod(base.shape), base.memory_order
    is_dense = base.transposed(order).is_contiguous(base_dtype.itemsize)
    if dtype == base_dtype:
        # Split the memory where the view's own strides do.
        steps = {abs(s) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1}
        cuts = [size * dtype.itemsize]
        for step in sorted({*steps, dtype.itemsize}, reverse=True):
            if step < cuts[-1] and not cuts[-1] % step and not step % dtype.itemsize:
                cuts.append(step)
        shape = tuple(outer // inner for outer, inner in itertools.pairwise(cuts))
        if is_dense and shape != base.transposed(order).shape:
            return [Transpose(order), Reshape(shape)]
        return []
    whole_elements = not any(stride % base_dtype.itemsize for stride in layout.strides)
    if dtype == hlo.real_dtype(base_dtype) and whole_elements:
        return [ComplexPart((layout.offset - base.offset) % base_dtype.itemsize != 0)]
    if dtype.itemsize == base_dtype.itemsize:
        return [Bitcast(dtype)]
    if not is_dense or size * base_dtype.itemsize % dtype.itemsize:
        raise _cannot_follow()
    return [Transpose(order), Reshape((size,)), Bitcast(dtype)]


def _cannot_follow() -> UnsupportedError:
    message = "this view reaches memory outside the elements of its array. Make it of a copy."
    return located(UnsupportedError(message))


def _index_at(base: Layout, address: Any) -> tuple[list[Any], Any]:
    """The index in `base` of an address (or an array of them), and whether it is an element's."""
    axes = [a for a in base.memory_order if base.shape[a] > 1 and base.strides[a]]
    lowest = sum(min(0, (base.shape[axis] - 1) * base.strides[axis]) for axis in axes)
    rest = address - base.offset - lowest
    index: list[Any] = [0] * len(base.shape)
    valid = rest >= 0
    for axis in axes:
        last = base.shape[axis] - 1
        count = np.minimum(rest // abs(base.strides[axis]), last)
        rest = rest - count * abs(base.strides[axis])
        index[axis] = count if base.strides[axis] > 0 else last - count
    return index, valid & (rest == 0)


def _slice_of(base: Layout, layout: Layout) -> list[View] | None:
    """The views, if each axis of `layout` runs along its own axis of `base`."""
    corner, valid = _index_at(base, layout.offset)
    ranges = [range(start, start + 1) for start in corner]
    sources: list[int] = []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        if length > 1:
            following, lands = _index_at(base, layout.offset + stride)
            moved = [axis for axis, start in enumerate(corner) if following[axis] != start]
            if not lands or len(moved) != 1 or moved[0] in sources:
                return None
            (axis,) = moved
            step = int(following[axis] - corner[axis])
            ranges[axis] = range(corner[axis], corner[axis] + length * step, step)
            valid &= 0 <= ranges[axis][-1] < base.shape[axis]
            sources.append(axis)
    order = (*sources, *hlo.other_axes(len(corner), sources))
    return [Slice(tuple(ranges)), Transpose(order), Reshape(layout.shape)] if valid else None


def _positions(base: Layout, layout: Layout) -> hlo.Array:
    grid = np.indices(layout.shape, sparse=True)
    addresses = sum((i * s for i, s in zip(grid, layout.strides, strict=True)), layout.offset)
    index, valid = _index_at(base, addresses)
    if not np.all(valid):
        raise _cannot_follow()
    flat = sum(i * s for i, s in zip(index, Layout.dense(base.shape, 1).strides, strict=True))
    return np.broadcast_to(flat, layout.shape)
