"""Where NumPy would keep an array's elements, which decides what is a view and what is a copy.

A layout is only bookkeeping: XLA lays out the real memory as it likes. We track NumPy's strides so
that `reshape`, `ravel` and the like give a view exactly where NumPy does.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.hlo import Array, DType, Shape, dims


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    """In bytes."""
    offset: int = 0
    """Bytes from the buffer's first element."""
    shifts: tuple[tuple[Any, int], ...] = ()
    """What traced indices add to the offset: the buffer of each, and its stride."""

    @classmethod
    def dense(cls, shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Layout:
        """A fresh array's layout. `order` lists the axes from slowest to fastest."""
        strides, stride = [0] * len(shape), itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis] or 1
        return cls(tuple(shape), tuple(strides))

    @classmethod
    def of(cls, array: Array, base: Array | None = None) -> Layout:
        """A real array's layout, within the memory of `base` if that is given."""
        offset = 0 if base is None else _address(array) - _address(base)
        return cls(array.shape, array.strides, offset)

    @property
    def is_variable(self) -> bool:
        return dims.is_variable((*self.shape, *self.strides, self.offset))

    @property
    def typical(self) -> Layout:
        """A fixed layout whose axes lie in the same order. No variable length is 0 or 1 there."""
        if not self.is_variable:
            return self
        return Layout(tuple(map(dims.typical, self.shape)), tuple(map(dims.typical, self.strides)))

    @property
    def memory_order(self) -> Shape:
        """The axes from slowest to fastest."""
        strides = self.typical.strides
        return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))

    def is_contiguous(self, itemsize: int, fortran: bool = False) -> bool:
        axes = range(len(self.shape))
        dense = Layout.dense(self.shape, itemsize, axes[::-1] if fortran else axes).strides
        return 0 in self.shape or all(
            self.shape[a] == 1 or self.strides[a] == dense[a] for a in axes
        )

    def may_overlap_itself(self, itemsize: int) -> bool:
        if self.is_variable:
            return self.typical.may_overlap_itself(itemsize)
        reach = itemsize
        for axis in reversed(self.memory_order):
            if self.shape[axis] > 1:
                if abs(self.strides[axis]) < reach:
                    return 0 not in self.shape
                reach += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return False

    def shifted(self, distance: int) -> Layout:
        return self._replace(offset=self.offset + distance)

    def transposed(self, permutation: Sequence[int]) -> Layout:
        shape = tuple(self.shape[axis] for axis in permutation)
        return self._replace(shape=shape, strides=tuple(self.strides[axis] for axis in permutation))

    def reshaped(self, shape: Shape, itemsize: int) -> Layout | None:
        """The layout after a C-order reshape, or None where NumPy has to copy."""
        if math.prod(shape) in (0, 1):
            return self._replace(shape=shape, strides=Layout.dense(shape, itemsize).strides)
        runs: list[list[int]] = []  # [length, stride] of each evenly spaced run, fastest last
        for length, stride in zip(self.shape, self.strides, strict=True):
            if length != 1 and runs and runs[-1][1] == length * stride:
                runs[-1] = [runs[-1][0] * length, stride]
            elif length != 1:
                runs.append([length, stride])
        if len(runs) == 1:  # Variable lengths need not divide each other visibly.
            return self._replace(shape=shape, strides=Layout.dense(shape, runs[0][1]).strides)
        strides = []
        left, stride = runs.pop()
        for length in reversed(shape):
            if left == 1 and runs and length != 1:
                left, stride = runs.pop()
            if (left := dims.quotient(left, length)) is None:
                return None
            strides.append(stride)
            stride *= length
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class _Memory:
    def __init__(self, base: Array, interface: dict[str, object]) -> None:
        self.base, self.__array_interface__ = base, interface


def real_view(base: Array, layout: Layout, dtype: DType, writeable: bool) -> Array:
    """The view of a real array that has this layout within its memory."""
    if writeable and layout.offset >= 0 and 0 not in layout.shape:
        # Its `.base` is then as NumPy's. This fails for a base with gaps, or of bfloat16.
        with contextlib.suppress(ValueError, TypeError, BufferError):
            return np.ndarray(layout.shape, dtype, base, layout.offset, layout.strides)
    address, base_read_only = base.__array_interface__["data"]
    interface = {
        "version": 3,
        "data": (address + layout.offset, base_read_only or not writeable),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(_Memory(base, interface)).view(dtype)


def result_order(shape: Shape, operands: Sequence[Layout]) -> Shape | None:
    """The memory order that NumPy gives an elementwise result. None stands for C order."""
    if len(shape) < 2:
        return None
    if all(map(_descends, operands := [layout.typical for layout in operands])):
        return None
    # NumPy's rule has many cases, so ask it about arrays of two elements an axis.
    dummies = []
    for layout in operands:
        small = tuple(min(n, 2) or 1 for n in layout.shape)
        dense = Layout.dense(small, 1, layout.memory_order).strides
        strides = [step if real else 0 for step, real in zip(dense, layout.strides, strict=True)]
        dummies.append(np.ndarray(small, np.uint8, bytes(math.prod(small)), strides=strides))
    result = np.nditer([*dummies, None]).operands[-1]
    added = len(shape) - result.ndim
    return (*range(added), *(added + axis for axis in Layout.of(result).memory_order))


def _descends(layout: Layout) -> bool:
    steps = [abs(s) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1 and s]
    return steps == sorted(steps, reverse=True)
