"""`np.pad`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common.dummies import tiny_dummy, zero_like
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.manipulation.reshaping import axes_in_order, moveaxis
from zymase.tracing import (
    TracedArray,
    as_array,
    implements,
    new_array,
    replace_stand_ins,
    shape_of,
    static,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        pairs = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            pairs[axis] = width
        pad_width = pairs
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    return np.broadcast_to(pad_width, (ndim, 2)).tolist()  # type: ignore[no-any-return]


@implements(np.pad)
def pad(array: Operand, pad_width: object, mode: Any = "constant", **kwargs: Any) -> TracedArray:
    a: Any = as_array(array)
    widths, order = _widths(static(pad_width), a.ndim), axes_in_order(a, "A")
    if callable(mode):
        return _padded_by(mode, pad(a, pad_width), widths, kwargs)
    if a.ndim:  # NumPy's own errors
        options = {name: replace_stand_ins(x, zero_like) for name, x in kwargs.items()}
        options |= {"stat_length": static(kwargs["stat_length"])} if "stat_length" in kwargs else {}
        np.pad(tiny_dummy(a), np.minimum(widths, 1), mode, **options)
    fill = kwargs.get("constant_values", 0)
    if not a.ndim or (mode in ("constant", "empty") and not shape_of(fill)):
        lows, highs = ([pair[side] for pair in widths] for side in (0, 1))
        return new_array(hlo.pad(a._read(), value_of(fill, a.dtype), lows, highs), order)
    for axis, (low, high) in enumerate(widths):
        before = _edge(a, axis, low, mode, _setting(kwargs, a.ndim, axis, 0))
        after = _edge(np.flip(a, axis), axis, high, mode, _setting(kwargs, a.ndim, axis, 1))
        a = np.concatenate([before, a, np.flip(after, axis)], axis)
    return new_array(a._read(), order)


def _setting(options: dict[str, object], ndim: int, axis: int, side: int) -> Any:
    """The one option that a mode has, for one end of one axis."""
    given: Any = next(iter(options.values()), None)
    if not shape_of(given):
        return given
    return traced_call(np.broadcast_to, given, (ndim, 2))[axis, side]


def _padded_by(
    function: Callable[..., object],
    padded: TracedArray,
    widths: list[list[int]],
    options: dict[str, object],
) -> TracedArray:
    for axis, pair in enumerate(widths):
        vectors = moveaxis(padded, axis, -1)
        for index in np.ndindex(vectors.shape[:-1]):
            function(vectors[(*index, ...)], tuple(pair), axis, options)
    return padded


def _edge(a: AnyArray, axis: int, width: int, mode: str, setting: Any) -> Any:
    """The `width` elements that go before `a`."""
    size, first = a.shape[axis], a[along(axis, slice(1))]
    shape = (*a.shape[:axis], width, *a.shape[axis + 1 :])
    if mode == "constant" or 0 in shape:
        return np.full_like(a, setting if mode == "constant" else 0, shape=shape)
    if mode == "linear_ramp":
        end = 0 if setting is None else setting
        return np.linspace(end, first.squeeze(axis), width, False, dtype=a.dtype, axis=axis)
    if mode in _STATISTICS:
        near = a[along(axis, slice(None if setting is None else round(static(setting))))]
        statistic = getattr(np, _STATISTICS[mode])(near, axis, keepdims=True)
        if a.dtype != statistic.dtype and a.dtype != bool:
            statistic = np.rint(statistic)
        return np.broadcast_to(statistic.astype(a.dtype), shape)
    if mode == "edge" or size == 1:
        return np.broadcast_to(first, shape)
    if mode == "wrap":
        return a[along(axis, np.arange(-width, 0) % size)]
    skipped = 1 if mode == "reflect" else 0
    mirrored = np.flip(a[along(axis, slice(skipped, skipped + width))], axis)
    if setting == "odd":
        mirrored = (2 * first - mirrored).astype(a.dtype)
    if (missing := width - mirrored.shape[axis]) == 0:
        return mirrored
    further = _edge(np.concatenate([mirrored, a], axis), axis, missing, mode, setting)
    return np.concatenate([further, mirrored], axis)
