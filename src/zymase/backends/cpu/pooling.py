"""Pooling and its gradients as elementwise loops, which XLA vectorises."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from zymase import hlo
from zymase.backends import geometry
from zymase.backends.fusion import materialized
from zymase.backends.geometry import FIXED, Slide, Window
from zymase.backends.target import FORMS, Target
from zymase.hlo import Array, Block, Op, Operand, Value
from zymase.passes.window_argmax import scatter_to_argmax

_MIN_ELEMENTS = 2**10  # With fewer, XLA's op takes microseconds and is the quickest to compile.
_MAX_TAPS = 32  # More compile slowly.
_NO_TAP = -1


@FORMS.on("reduce_window", platform="cpu", on_mesh=True)
def _lower_reduce_window(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    combiner = hlo.combiner_of(op.regions[0])
    if combiner not in ("add", "maximum", "minimum") or not _is_worthwhile(op):
        return None
    (x, init), window = inputs, geometry.window_of(op)
    if combiner == "add":
        if init.splat != 0:  # How often it is added is up to XLA.
            return None
        if spread := _transposed_sum(*_with_padding_absorbed(x, window), op.result.shape):
            return spread
    steps = [window]
    if geometry.tap_count(window) > _MAX_TAPS:
        steps = [geometry.only_along(window, i) for i in range(x.ndim) if window[i] != FIXED]
    if max(map(geometry.tap_count, steps)) > _MAX_TAPS:
        return None
    extra = _missing_channels(x, window)
    x = _widened(x, extra)
    for step in steps:
        taps = geometry.taps(_readable(x, step, init), step)
        x = materialized(functools.reduce(hlo.COMBINERS[combiner], taps, init))
    return [geometry.widened(x, -extra)]


@FORMS.on("select_and_scatter", platform="cpu", on_mesh=True)
def _lower_select_and_scatter(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    window, keeps = geometry.window_of(op), _comparison(op.regions[0])
    if keeps is None or hlo.combiner_of(op.regions[1]) != "add" or not _is_worthwhile(op):
        return None
    if geometry.tap_count(window) > _MAX_TAPS:
        return None
    x, source, init = inputs
    extra = _missing_channels(x, window)
    x, source = _widened(x, extra), _widened(source, extra)
    spread = geometry.widened(
        _spread(source, window, x.shape, _argmax_taps(x, window, keeps)), -extra
    )
    return [spread if init.splat == 0 else spread + init]


@FORMS.on("select_and_scatter", platform="cpu", on_mesh=True)
def _select_in_order(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    """XLA's own expansion is this one, but may give a tie in a padded window to a later element."""
    return scatter_to_argmax(op, inputs)


def _is_worthwhile(op: Op) -> bool:
    """Narrow floats are left out, since XLA decides how often their sums are rounded."""
    values = (*op.operands, op.result)
    dtype, sizes = op.result.dtype, [value.size for value in values]
    return (
        all(value.dtype == dtype for value in values)
        and dtype.kind in "iuf"
        and not (dtype.kind == "f" and dtype.itemsize < 4)
        and min(sizes) > 0
        and max(sizes) >= _MIN_ELEMENTS
    )


def _missing_channels(x: Value, window: Window) -> int:
    return geometry.missing_lanes(x.shape[-1]) if window[-1] == FIXED else 0


def _widened(x: Value, count: int) -> Value:
    return materialized(geometry.widened(x, count)) if count else x


def _comparison(block: Block) -> Callable[[Value, Value], Value] | None:
    """The block as an elementwise function, if all it does is compare its arguments."""
    op = block.results[0].made_by("compare")
    if op is None or list(op.operands) != block.args:
        return None
    direction, kind = op.attrs["comparison_direction"], op.attrs.get("compare_type")
    return lambda a, b: hlo.compare(a, b, direction, kind)


def _readable(x: Value, window: Window, fill: Operand) -> Value:
    """`x` padded, and held in memory unless each element is read once, at a plain offset."""
    padded = geometry.padded(x, window, fill)
    read_once = padded is x and all(slide.span <= slide.stride for slide in window)
    return x if read_once else materialized(padded)


def _argmax_taps(x: Value, window: Window, keeps: Callable[[Value, Value], Value]) -> Value:
    """For each window, the number of the tap that is selected. Padding never is."""
    taps = geometry.taps(_readable(x, window, 0), window)
    present = geometry.padded(hlo.full(x.shape, True, hlo.BOOL), window, False)
    best, argmax = taps[0], hlo.full(taps[0].shape, _NO_TAP, np.int32)
    for number, is_present in enumerate(geometry.taps(present, window)):
        tap = taps[number]
        wins = is_present & (hlo.eq(argmax, _NO_TAP) | ~keeps(best, tap))
        best, argmax = hlo.select(wins, tap, best), hlo.select(wins, number, argmax)
    return materialized(argmax)


def _with_padding_absorbed(x: Value, window: Window) -> tuple[Value, Window]:
    """If `x` is an array padded with zeros, that array and a window that does the padding."""
    op = x.made_by("pad")
    if op is None or op.operands[1].splat != 0 or any(s != s.unpadded for s in window):
        return x, window
    return op.operands[0], tuple(
        slide._replace(padding=(low, high), base_dilation=interior + 1)
        for slide, low, high, interior in zip(
            window, *(op.attrs[k] for k in hlo.PAD_KEYS), strict=True
        )
    )


def _transposed_sum(x: Value, window: Window, shape: hlo.Shape) -> list[Value] | None:
    """Sums over a dilated array, as in the gradient of an average pool, without the holes."""
    has_holes = x.size and any(slide.base_dilation > 1 for slide in window)
    if not has_holes or any(slide.stride > 1 or slide.dilation > 1 for slide in window):
        return None
    transposed = tuple(
        Slide(slide.size, slide.base_dilation, (slide.size - 1 - slide.padding[0], 0))
        for slide in window
    )
    if math.prod(map(_overlap, transposed)) > _MAX_TAPS:
        return None
    return [_spread(x, transposed, shape, None)]


def _overlap(slide: Slide) -> int:
    """The most windows that hold one element."""
    return -(-slide.size // slide.stride)


def _spread(source: Value, window: Window, shape: hlo.Shape, argmax: Value | None) -> Value:
    """Add each window's element of `source` to the tap that `argmax` gives, or else to every tap.

    A scatter would run one element at a time. Here each axis is cut into cells as long as the
    stride, and a cell takes what is its own from each of the few windows that reach it.
    """
    cells = [max(-(-(n + s.padding[0]) // s.stride), 1) for n, s in zip(shape, window, strict=True)]
    strides = [slide.stride for slide in window]
    celled = [n for pair in zip(cells, strides, strict=True) for n in pair]
    source = materialized(source)

    def from_window(x: Value, fill: int, back: hlo.Shape) -> Value:
        high = np.subtract(cells, x.shape) - back
        return hlo.broadcast_in_dim(hlo.pad(x, fill, back, high), celled, range(0, len(celled), 2))

    terms = []
    for back, numbers in _taps_by_cell(window):
        term = from_window(source, 0, back)
        number = hlo.broadcast_in_dim(hlo.constant(numbers), celled, range(1, len(celled), 2))
        if argmax is not None:
            term = hlo.select(hlo.eq(from_window(argmax, _NO_TAP, back), number), term, 0)
        elif (numbers < 0).any():
            term = hlo.select(number >= 0, term, 0)
        terms.append(term)
    lengths = np.multiply(cells, strides)
    total = hlo.reshape(materialized(functools.reduce(hlo.add, terms)), lengths)
    low = np.array([slide.padding[0] for slide in window])
    return hlo.pad(total, 0, -low, shape - lengths + low)


def _taps_by_cell(window: Window) -> Iterator[tuple[hlo.Shape, Array]]:
    """How many cells back a window starts, and the numbers of its taps that fall in this cell.

    A place that the window does not reach has a number that is never selected.
    """
    sizes = [slide.size for slide in window]
    numbers = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
    missing = [(0, _overlap(slide) * slide.stride - slide.size) for slide in window]
    numbers = np.pad(numbers, missing, constant_values=_NO_TAP - 1)
    for back in itertools.product(*(range(_overlap(slide)) for slide in window)):
        cell = (slice(i * s.stride, (i + 1) * s.stride) for i, s in zip(back, window, strict=True))
        yield back, numbers[tuple(cell)]
