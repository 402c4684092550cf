"""The filters of `scipy.signal` and `scipy.ndimage`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.manipulation.reshaping import moveaxis
from zymase.scipy_ops.ports import needs, port, unless
from zymase.tracing import as_array, known, new_array, result_type, static, value_of
from zymase.transforms.combinators import scan

_MOST_TERMS = 100
"""Up to so many weights, a correlation is a sum of shifted arrays, which XLA fuses."""
_NDIMAGE_MODES = ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant")
"""By ndimage's code, as `np.pad` calls them."""


def _shifted(x: Any, start: Sequence[int], window: Sequence[int]) -> Any:
    ends = zip(start, x.shape, window, strict=True)
    return x[tuple(slice(first, first + n - size + 1) for first, n, size in ends)]


def _correlated(x: Any, weights: Any, skips_zeros: bool = False) -> Any:
    """At the places where the weights lie wholly inside `x`. A skipped weight hides a NaN."""
    contents = known(weights) if skips_zeros else None
    x, weights = (as_array(y).astype(result_type(x, weights)) for y in (x, weights))
    taps = np.argwhere(np.ones(weights.shape) if contents is None else contents).tolist()
    if 0 < len(taps) <= _MOST_TERMS:
        return sum(weights[tuple(tap)] * _shifted(x, tap, weights.shape) for tap in taps)
    axes = [axis for axis, size in enumerate(weights.shape) if size > 1] or [0]
    last = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, last)
    images = moved.reshape(-1, *moved.shape[-len(axes) :], 1)
    window = weights.reshape(*(weights.shape[axis] for axis in axes), 1, 1)
    found = hlo.convolution(
        value_of(images), value_of(window), hlo.ConvDims.channels_last(len(axes))
    )
    result = new_array(found).reshape(*moved.shape[: -len(axes)], *found.shape[1:-1])
    return np.moveaxis(result, last, axes)


def _padded(x: Any, widths: Any, mode: str, value: Any = 0) -> Any:
    options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    return np.pad(as_array(x), widths, mode, **options)  # type: ignore[call-overload]


@port("signal._sigtools", "_correlateND")
def _correlate(x: Any, weights: Any, out: Any, mode: int) -> Any:
    """The modes are 0 for "valid", 1 for "same" and 2 for "full"."""
    widths = [[(0, 0), (n // 2, (n - 1) // 2), (n - 1, n - 1)][mode] for n in weights.shape]
    found = _correlated(_padded(x, widths, "constant"), np.conj(weights))
    out[...] = found[tuple(map(slice, out.shape))]
    return out


@port("signal._sigtools", "_convolve2d")
def _convolve2d(x: Any, weights: Any, flips: int, mode: int, boundary: int, fill: Any) -> Any:
    needs(x.ndim == weights.ndim == 2, "matrices")
    same = [(n // 2, (n - 1) // 2)[:: 1 if flips else -1] for n in weights.shape]
    widths = [[(0, 0)] * 2, same, [(n - 1, n - 1) for n in weights.shape]][mode]
    x = as_array(x).astype(result_type(x, weights))
    padded = _padded(x, widths, {0: "constant", 4: "symmetric", 8: "wrap"}[boundary], fill)
    return _correlated(padded, weights[::-1, ::-1] if flips else weights)


@port("signal", "upfirdn")
def _upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    up, down, h = operator.index(static(up)), operator.index(static(down)), as_array(h)
    needs(
        mode == "constant" and static(cval) == 0 and min(up, down, h.size) > 0, "zeros at the ends"
    )
    x = moveaxis(x, axis, -1).astype(result_type(h, x, np.float32(0)))
    # Output n takes every `up`-th weight, from its phase on.
    places = np.arange(0, (x.shape[-1] - 1) * up + len(h), down)[:, None]
    back = np.arange(count := -(-len(h) // up))
    weights = np.pad(h, (0, count * up - len(h)))[places % up + up * back]
    samples = _padded(x, [(0, 0)] * (x.ndim - 1) + [(count, count)], "constant")
    return np.moveaxis(np.sum(samples[..., count + places // up - back] * weights, -1), -1, axis)


def _recursion(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """Direct form II, transposed. Time is the first axis of `x`, and delay that of the state."""
    b, a = (y.reshape(-1, *[1] * (x.ndim - 1)) for y in (b, a))

    def step(delayed: Any, sample: Any) -> tuple[Any, Any]:
        y = delayed[0] + b[0] * sample if len(b) > 1 else b[0] * sample
        later = np.concatenate([delayed[1:], np.zeros_like(delayed[:1])])
        return later + b[1:] * sample - a[1:] * y, y.reshape(sample.shape)

    return scan(step, state.copy(), x)


@port("signal._sigtools", "_linear_filter")
def _linear_filter(b: Any, a: Any, x: Any, axis: int, zi: Any = None) -> Any:
    dtype, order = result_type(b, a, x, x if zi is None else zi), max(len(a), len(b))
    needs(dtype.kind in "fc", "floats")
    b, a = (np.pad(as_array(y).astype(dtype), (0, order - len(y))) for y in (b, a))
    x = np.moveaxis(as_array(x).astype(dtype), axis, 0)
    state = np.zeros_like(x, shape=(order - 1, *x.shape[1:]))
    if zi is not None:
        state[...] = moveaxis(zi, axis, 0)
        needs(zi.shape[axis] == order - 1, "a state for each delay")
    state, y = _recursion(b / a[0], a / a[0], x, state)
    return (
        np.moveaxis(y, 0, axis)
        if zi is None
        else tuple(np.moveaxis(z, 0, axis) for z in (y, state))
    )


@port("signal._sosfilt", "_sosfilt")
def _sosfilt(sections: Any, signals: Any, states: Any) -> None:
    x = signals.T
    for n, section in enumerate(as_array(sections)):
        state, x = _recursion(section[:3], section[3:], x, states[:, n].T)
        states[:, n] = state.T
    signals[...] = x.T


def _extended(x: Any, window: Sequence[int], mode: int, value: Any, origins: Any) -> Any:
    sides = zip(window, static(origins), strict=True)
    widths = [(n // 2 + origin, (n - 1) // 2 - origin) for n, origin in sides]
    return _padded(as_array(x).astype(float), widths, _NDIMAGE_MODES[mode], value)


def _along(x: Any, axis: int, own: int, others: int) -> list[int]:
    return [static(own) if n == axis else others for n in range(x.ndim)]


@port("ndimage._nd_image", "correlate")
def _correlate_image(x: Any, weights: Any, out: Any, *edges: Any, skips_zeros: bool = True) -> None:
    needs(out.dtype.kind == "f", "results that are floats, since rounding decides an integer")
    out[...] = _correlated(_extended(x, weights.shape, *edges), weights, skips_zeros)


@port("ndimage._nd_image", "correlate1d")
def _correlate1d(x: Any, weights: Any, axis: int, out: Any, *edges: Any) -> None:
    window, origins = (
        weights.reshape(_along(x, axis, weights.size, 1)),
        _along(x, axis, edges[2], 0),
    )
    _correlate_image(x, window, out, *edges[:2], origins, skips_zeros=False)


@port("ndimage._nd_image", "uniform_filter1d")
def _uniform(x: Any, size: int, *rest: Any) -> None:
    unless(~np.isfinite(as_array(x)), "the image was not finite")  # It spoils SciPy's running sum.
    _correlate1d(x, np.full(static(size), 1 / static(size)), *rest)


def _windows(x: Any, footprint: Any, *edges: Any) -> list[Any]:
    extended, taps = _extended(x, footprint.shape, *edges), np.argwhere(static(footprint))
    needs(len(taps) <= 4 * _MOST_TERMS, f"windows of up to {4 * _MOST_TERMS} elements")
    needs(x.dtype.kind == "f" or x.dtype.itemsize < 8, "numbers that a float holds exactly")
    unless(np.isnan(extended), "the image held NaN")  # Then the order of comparisons matters.
    return [_shifted(extended, tap, footprint.shape) for tap in taps.tolist()]


@port("ndimage._nd_image", "min_or_max_filter")
def _extreme(x: Any, footprint: Any, structure: Any, out: Any, *rest: Any) -> None:
    *edges, is_minimum = rest
    needs(structure is None, "a flat structure")
    out[...] = functools.reduce(
        np.minimum if is_minimum else np.maximum, _windows(x, footprint, *edges)
    )


@port("ndimage._nd_image", "min_or_max_filter1d")
def _extreme1d(x: Any, size: int, axis: int, out: Any, *rest: Any) -> None:
    (mode, value, origin, is_minimum), footprint = rest, np.ones(_along(x, axis, size, 1), bool)
    _extreme(x, footprint, None, out, mode, value, _along(x, axis, origin, 0), is_minimum)


@port("ndimage._rank_filter_1d", "rank_filter")
def _ranked1d(x: Any, rank: int, size: int, out: Any, mode: int, value: Any, origin: int) -> None:
    _ranked(x, rank, np.ones(size, bool), out, mode, value, [origin])


@port("ndimage._nd_image", "rank_filter")
def _ranked(x: Any, rank: int, footprint: Any, out: Any, *edges: Any) -> None:
    out[...] = np.sort(np.stack(_windows(x, footprint, *edges), -1))[..., rank]
