"""Single ops that NumPy's tuned code runs much faster than XLA:CPU, as callbacks."""

from collections.abc import Sequence

import numpy as np

from zymase.hlo import Array
from zymase.hlo.abi import NumpyKernel


class StableSort(NumpyKernel):
    """A stable sort along the last axis, from NumPy's faster one that is not."""

    name = "numpy.sort"

    def __init__(self, is_position: Sequence[bool]) -> None:
        self._is_position = is_position

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        keys, *carried = operands
        if not self._is_position:
            ordered = np.sort(keys)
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


def _may_hold_zeros(ordered: Array) -> bool:
    if ordered.ndim > 1:
        return not ordered.all()
    return bool(ordered.searchsorted(0, "left") < ordered.searchsorted(0, "right"))


def _taken(x: Array, order: Array) -> Array:
    return x.take(order) if x.ndim == 1 else np.take_along_axis(x, order, -1)
