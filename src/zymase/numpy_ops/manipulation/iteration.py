"""`np.nditer`, `np.ndenumerate` and `np.broadcast`."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from zymase.errors import UnsupportedError
from zymase.numpy_ops.common.dummies import dummy
from zymase.tracing import as_array, implements, real_view
from zymase.tracing.arrays.annotations import Operand, Order

_FLAGS = {"multi_index", "c_index", "f_index", "zerosize_ok"}
_ATTRIBUTES = ("multi_index", "index", "finished", "iternext", "reset", "shape", "itersize")


@implements(np.ndenumerate)
def ndenumerate(arr: Operand) -> Any:
    array = as_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


@implements(np.broadcast)
def broadcast(*arrays: Operand) -> Any:
    """Only the shape: an iterator over the elements would give those of the dummies."""
    dummies = np.broadcast(*map(dummy, arrays))
    return types.SimpleNamespace(shape=dummies.shape, ndim=dummies.ndim, size=dummies.size)


@implements(np.nditer)
class Nditer:
    """NumPy's own iterator visits arrays of the same strides, and tells us the indices."""

    def __init__(
        self, op: Operand, flags: Any = None, op_flags: Any = None, order: Order = "K"
    ) -> None:
        given = op if isinstance(op, list | tuple) else [op]
        flags = {*(flags or ()), "multi_index"}
        if flags - _FLAGS or any(x is None for x in given):
            raise UnsupportedError(
                "np.nditer visits traced arrays only one element at a time, and allocates none. "
                "Loop over np.ndindex(x.shape) instead."
            )
        self.operands = tuple(map(as_array, given))
        anchor = np.empty(1, np.uint8)  # Only indices are taken, so nothing is read or written.
        dummies = [real_view(anchor, x._layout, np.dtype(np.uint8), True) for x in self.operands]
        self._visit = np.nditer(dummies, list(flags), op_flags, order=order)

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES:
            raise AttributeError(f"np.nditer has no attribute {name!r} for traced arrays")
        return getattr(self._visit, name)

    def __getitem__(self, position: int) -> Any:
        x, index = self.operands[position], self._visit.multi_index
        own = zip(index[len(index) - x.ndim :], x.shape, strict=True)
        return x[(*(min(i, length - 1) for i, length in own), ...)]

    def __setitem__(self, position: int, value: Operand) -> None:
        self[position][...] = value

    def __iter__(self) -> Iterator[Any]:
        while not self._visit.finished:
            elements = tuple(self[position] for position in range(len(self.operands)))
            yield elements if len(elements) > 1 else elements[0]
            self._visit.iternext()

    def __enter__(self) -> Nditer:
        return self

    def __exit__(self, *_: object) -> None:
        pass
