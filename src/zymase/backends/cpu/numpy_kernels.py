"""Single ops that NumPy's tuned code runs much faster than XLA:CPU, as callbacks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from zymase.hlo import Array
from zymase.hlo.abi import NumpyKernel

_WORTH_A_THREAD = 200_000


class StableSort(NumpyKernel):
    """A stable sort along the last axis, from NumPy's faster one that is not."""

    name = "numpy.sort"

    def __init__(self, is_position: Sequence[bool], cores: int) -> None:
        self._is_position, self._cores = is_position, cores

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        keys, *carried = operands
        if not self._is_position:
            ordered = keys.copy()
            _sort_in_place(ordered, self._cores)
            if keys.dtype.kind == "f" and _may_hold_zeros(ordered):
                ordered[ordered == 0] = keys[keys == 0]  # Their signs tell them apart.
            return [ordered]
        order = np.argsort(keys)
        ordered = _taken(keys, order)
        left, right = ordered[..., :-1], ordered[..., 1:]
        grows = (left != right) & (left == left)  # Only NaN follows a NaN.
        if not grows.all():
            # Sort again by the run of equal keys, and within it by position.
            runs = np.zeros_like(order)
            np.cumsum(grows, -1, out=runs[..., 1:])
            if keys.shape[-1] > 2**31:
                order = np.argsort(keys, kind="stable")
            else:
                order = np.sort(runs << 32 | order) & (2**32 - 1)
            ordered = _taken(keys, order)
        others = (_taken(x, order) for x in carried)
        return [ordered, *(order if flag else next(others) for flag in self._is_position)]


def _sort_in_place(x: Array, cores: int) -> None:
    """NumPy lets go of the GIL, so threads can share the rows, or the two sides of a median."""
    if cores == 1 or x.size < _WORTH_A_THREAD:
        return x.sort()
    if len(x) == 1:
        return _sort_in_place(x[0], cores)
    if x.ndim == 1:
        x.partition(len(x) // 2)
    with ThreadPoolExecutor(1) as other:
        half = other.submit(_sort_in_place, x[: len(x) // 2], cores // 2)
        _sort_in_place(x[len(x) // 2 :], cores - cores // 2)
        half.result()


def _may_hold_zeros(ordered: Array) -> bool:
    if ordered.ndim > 1:
        return not ordered.all()
    return bool(ordered.searchsorted(0, "left") < ordered.searchsorted(0, "right"))


def _taken(x: Array, order: Array) -> Array:
    return x.take(order) if x.ndim == 1 else np.take_along_axis(x, order, -1)
