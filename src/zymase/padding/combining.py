"""Padding for the ops that combine elements along an axis: sums, products, windows and sorts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites import cumulative
from zymase.padding.driver import Padder, rule
from zymase.padding.extents import Extent, Padded, unpadded


@rule("reduce")
def _reduce(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    """The initial values of our own reductions change nothing."""
    count, axes = len(op.results), op.attrs["dimensions"]
    rank, rest = op.operands[0].ndim, inputs[count:]
    arrays = p.all_aligned(inputs[:count], range(rank))
    arrays = [p.masked(x, start.value, axes) for x, start in zip(arrays, rest, strict=False)]
    return p.copy(op, arrays + rest, [arrays[0].extents[a] for a in hlo.other_axes(rank, axes)])


@rule(cumulative.CUMULATIVE)
def _cumulative(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    _, identity = cumulative.COMBINERS[op.params["combiner"]]
    x = p.masked(inputs[0], identity(op.result.dtype), [op.params["axis"]])
    x = x if p.is_final else p.masked(x, identity(op.result.dtype))
    return [x._replace(value=cumulative.cumulative(x.value, **op.params))]


def _factor(p: Padder, x: Padded, summed: Iterable[int]) -> Padded:
    """Both factors need zeros, since 0 times NaN is NaN.

    A derivative sums over the other axes. With zeros there too, its products share one array.
    """
    others = (axis for axis, extent in enumerate(x.extents) if extent and not extent.is_uniform)
    return p.masked(x, 0, sorted({*summed, *others}))


@rule("dot_general")
def _dot(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    (x, y), numbers = inputs, op.attrs["dot_dimension_numbers"]
    x_batch, y_batch, x_summed, y_summed = numbers
    for a, b in zip(x_batch + x_summed, y_batch + y_summed, strict=True):
        x, y = p.aligned((x, a), (y, b))
    x, y = _factor(p, x, x_summed), _factor(p, y, y_summed)
    extents = [x.extents[a] for a in x_batch + hlo.other_axes(x.value.ndim, x_batch, x_summed)]
    extents += [y.extents[a] for a in hlo.other_axes(y.value.ndim, y_batch, y_summed)]
    return p.copy(op, [x, y], extents)


@rule("convolution")
def _convolution(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    """With zeros behind the elements, the results at the front are right."""
    attrs, (x, w) = op.attrs, inputs
    numbers = attrs["dimension_numbers"]
    is_grouped = {
        numbers.input_feature_dimension: attrs["feature_group_count"] > 1,
        numbers.input_batch_dimension: attrs["batch_group_count"] > 1,
    }
    is_reversed = any(attrs.get("window_reversal") or ())
    lows = [low for low, _ in attrs["padding"]]
    if p.varies(lows) or any(x.extents[axis] and grouped for axis, grouped in is_grouped.items()):
        return None
    if is_reversed and any(w.extents[axis] for axis in numbers.kernel_spatial_dimensions):
        return None
    x, w = (
        p.masked(Padded(p.as_usual(y), p.usual(v.shape)), 0)
        for y, v in zip(inputs, op.operands, strict=True)
    )
    padding = []
    for n, (low, high) in enumerate(attrs["padding"]):
        image = x.value.shape[numbers.input_spatial_dimensions[n]]
        window = w.value.shape[numbers.kernel_spatial_dimensions[n]]
        count = p.at_front(op.result.shape[numbers.output_spatial_dimensions[n]]).size
        reach = (count - 1) * attrs["window_strides"][n] + (window - 1) * attrs["rhs_dilation"][n]
        enough = reach - (image - 1) * attrs["lhs_dilation"][n] - low
        is_fixed = not p.varies(high, op.result.shape[numbers.output_spatial_dimensions[n]])
        is_fixed &= not x.extents[numbers.input_spatial_dimensions[n]]
        padding.append((low, high if is_fixed else enough))
    return [unpadded(hlo.convolution(x.value, w.value, **{**attrs, "padding": tuple(padding)}))]


@rule("reduce_window")
def _reduce_window(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    if p.varies(op.attrs) or len(inputs) != 2:
        return None
    x, start = inputs
    x = p.masked(Padded(p.as_usual(x), p.usual(op.operands[0].shape)), start.value)
    window = {key: op.attrs[key] for key in hlo.WINDOW_KEYS}

    def combine(*pair: Value) -> list[Value]:
        return hlo.inline(op.regions[0], pair)

    return [*map(unpadded, hlo.reduce_window([x.value], [start.value], combine, **window))]


@rule("select_and_scatter")
def _select_and_scatter(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    x, source, *rest = inputs
    axes = [axis for axis, extent in enumerate(x.extents) if extent]
    sliding = [a for a in axes if op.operands[0].shape[a] != op.operands[1].shape[a]]
    sliding += [a for a in axes if op.attrs["window_dimensions"][a] != 1 and a not in sliding]
    # No window reaches past the elements, and the windows in the padding add nothing.
    adds = [inner.kind for inner in op.regions[1].ops] == ["add"]
    if sliding and not (adds and all(op.attrs["padding"][axis][1] == 0 for axis in sliding)):
        return None
    x, source = p.all_aligned([x, source], [axis for axis in axes if axis not in sliding])
    for axis in sliding:
        x = p.moved(x, axis, p.at_front(op.operands[0].shape[axis]))
        window, stride = (op.attrs[key][axis] for key in ("window_dimensions", "window_strides"))
        count = hlo.window_count(
            x.value.shape[axis], window, stride, op.attrs["padding"][axis], 1, 1
        )
        source = p.moved(source, axis, Extent(source.extent(axis).length, count))
    return p.copy(op, [x, p.masked(source, 0, sliding), *rest], x.extents)


@rule("fft")
def _fft(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    (x,) = inputs
    return None if any(x.extents[-len(op.attrs["fft_length"]) :]) else p.copy(op, inputs, x.extents)


def _sorting_last(op: Op, captured: Sequence[Value]) -> list[Any]:
    """For each operand, what comes last. Our own comparisons put NaN there, in either order."""
    dtypes = [x.dtype for x in op.operands]
    ends = [
        hlo.constant(end(dtype), dtype) for dtype in dtypes for end in (hlo.lowest, hlo.highest)
    ]
    (ascends,) = hlo.inline(op.regions[0], [*ends, *captured])
    return [
        (complex(np.nan, np.nan) if hlo.is_complex(dtype) else np.nan)
        if hlo.is_inexact(dtype)
        else hlo.select(ascends, ends[2 * n + 1], ends[2 * n])
        for n, dtype in enumerate(dtypes)
    ]


@rule("sort")
def _sort(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    """The sort is stable, so padding that is behind the elements stays behind any ties."""
    count, axis = len(op.results), op.attrs["dimension"]
    arrays, captured = p.all_aligned(inputs[:count], range(op.results[0].ndim)), inputs[count:]
    extents = list(arrays[0].extents)
    if extents[axis]:
        needs_order = count > 1 or not p.is_final
        arrays = [p.compact(x, [axis]) for x in arrays] if needs_order else arrays
        last = _sorting_last(op, [x.value for x in captured])
        arrays = [p.masked(x, fill, [axis]) for x, fill in zip(arrays, last, strict=True)]
        extents[axis] = Extent(op.operands[0].shape[axis], arrays[0].value.shape[axis])
    return p.copy(op, arrays + captured, extents)
