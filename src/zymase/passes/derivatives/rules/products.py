"""Transposes of `dot_general` and `convolution`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import ConvDims, DotDims, Op, Value
from zymase.passes.derivatives.declare import bilinear

_LARGE = 2**10
_Transpose = Callable[[Op, Value, Value], Value]


def _product(kind: str, *transposes: _Transpose) -> None:
    """Declare transposes that may assume one dtype throughout and no empty array."""

    def transpose(side: int, op: Op, ct: Value, other: Value) -> Value:
        own = op.operands[side]
        if 0 in (own.size, other.size, ct.size):
            return hlo.zeros_like(own)
        dtype = max(own.dtype, ct.dtype, key=lambda d: (hlo.is_complex(d), d.itemsize))
        found = transposes[side](op, hlo.convert(ct, dtype), hlo.convert(other, dtype))
        return hlo.convert(found, own.dtype)

    bilinear(kind, transpose)


def _precision(op: Op) -> dict[str, Any]:
    """An algorithm suits only the types that it was chosen for."""
    uniform = all(x.dtype == op.result.dtype for x in op.operands)
    keys = ("precision_config", "algorithm") if uniform else ("precision_config",)
    return {key: op.attrs[key] for key in keys if key in op.attrs}


def _dot_transpose(side: int, op: Op, ct: Value, other: Value) -> Value:
    """The cotangent takes the operand's place, so the usual products need no `transpose`."""
    dims = op.attrs["dot_dimension_numbers"]
    batch, contracting = dims[:2], dims[2:]
    free = [hlo.other_axes(x.ndim, batch[i], contracting[i]) for i, x in enumerate(op.operands)]
    ct_batch = tuple(range(len(batch[0])))
    split = len(ct_batch) + len(free[0])
    # The other operand's contracting axes come out in ascending order.
    pairs = sorted(zip(contracting[1 - side], contracting[side], strict=True))
    restored = tuple(own for _, own in pairs)
    summed = range(split, ct.ndim) if side == 0 else range(len(ct_batch), split)
    repeated = [axis for axis in _repeating_axes(ct) if axis >= len(ct_batch)]
    for axis in repeated:  # As after a sum or a mean. One row then stands for all.
        ct = hlo.slice_axis(ct, axis, 0, 1)
        if axis in summed:
            own = free[1 - side][summed.index(axis)]
            other = hlo.reshape(hlo.reduce_sum(other, [own]), hlo.resized(other.shape, own, 1))
    if side == 0:
        dims = DotDims(ct_batch, batch[1], tuple(summed), free[1])
        found, axes = hlo.dot_general(ct, other, dims, **_precision(op)), free[0] + restored
    else:
        dims = DotDims(batch[0], ct_batch, free[0], tuple(summed))
        found, axes = hlo.dot_general(other, ct, dims, **_precision(op)), restored + free[1]
    found = hlo.transpose(found, hlo.inverse_permutation(batch[side] + axes))
    return hlo.broadcast_to(found, op.operands[side].shape)


def _repeating_axes(x: Value) -> list[int]:
    """The axes along which a large array of wide floats is evidently constant."""
    if hlo.dims.estimate(x.size) < _LARGE or x.dtype.name not in ("float32", "float64"):
        return []
    if x.splat is not None:
        return list(range(x.ndim))
    varying = set(range(x.ndim))
    if spread := x.made_by("broadcast_in_dim"):
        lengths = zip(spread.attrs["broadcast_dimensions"], spread.operands[0].shape, strict=True)
        varying = {axis for axis, length in lengths if length != 1}
    return [axis for axis in range(x.ndim) if axis not in varying]


_product("dot_general", partial(_dot_transpose, 0), partial(_dot_transpose, 1))


def _regroup(x: Value, groups: int, source: int, destination: int) -> Value:
    """Take the groups out of one axis, and make them the major part of another."""
    if groups == 1:
        return x
    shape = list(x.shape)
    shape[source] //= groups
    split = hlo.reshape(x, (*shape[:source], groups, *shape[source:]))
    shape[destination] *= groups
    return hlo.reshape(hlo.move_axis(split, source, destination), shape)


def _extents(op: Op) -> list[hlo.Array]:
    """Along each spatial axis, the dilated input, kernel and result, and the low padding."""
    dims, attrs = op.attrs["dimension_numbers"], op.attrs
    spans = (
        (op.operands[0], dims.input_spatial_dimensions, "lhs_dilation"),
        (op.operands[1], dims.kernel_spatial_dimensions, "rhs_dilation"),
        (op.result, dims.output_spatial_dimensions, "window_strides"),
    )
    extents = [
        np.fromiter(
            ((x.shape[i] - 1) * n + 1 for i, n in zip(axes, attrs[key], strict=True)), object
        )
        for x, axes, key in spans
    ]
    return [*extents, np.fromiter((low for low, _ in attrs["padding"]), object)]


def _kernel_axes(op: Op, reversed_: bool) -> list[int]:
    axes = op.attrs["dimension_numbers"].kernel_spatial_dimensions
    flags = op.attrs["window_reversal"]
    return [axis for axis, flag in zip(axes, flags, strict=True) if flag == reversed_]


def _convolution_input(op: Op, ct: Value, kernel: Value) -> Value:
    dims, attrs = op.attrs["dimension_numbers"], op.attrs
    groups = attrs["feature_group_count"] * attrs["batch_group_count"]
    kernel_in, kernel_out, kernel_space = dims[3:6]
    image, window, result, low = _extents(op)
    found = hlo.convolution(
        ct,
        hlo.reverse(_regroup(kernel, groups, kernel_out, kernel_in), _kernel_axes(op, False)),
        ConvDims(*dims[6:], kernel_out, kernel_in, kernel_space, *dims[:3]),  # type: ignore[call-arg]
        window_strides=attrs["lhs_dilation"],
        padding=_pairs(window - 1 - low, image + low - result),
        lhs_dilation=attrs["window_strides"],
        rhs_dilation=attrs["rhs_dilation"],
        feature_group_count=groups,
        **_precision(op),
    )
    feature, batch = dims.input_feature_dimension, dims.input_batch_dimension
    return _regroup(found, attrs["batch_group_count"], feature, batch)


def _convolution_kernel(op: Op, ct: Value, x: Value) -> Value:
    """The images' batch is contracted, with the cotangent as the window."""
    dims, attrs = op.attrs["dimension_numbers"], op.attrs
    batch, feature, space = dims[:3]
    image, window, result, low = _extents(op)
    found = hlo.convolution(
        x,
        ct,
        ConvDims(feature, batch, space, *dims[6:], *dims[3:6]),
        window_strides=attrs["rhs_dilation"],
        padding=_pairs(low, window - 1 + result - image - low),
        lhs_dilation=attrs["lhs_dilation"],
        rhs_dilation=attrs["window_strides"],
        feature_group_count=attrs["batch_group_count"],
        batch_group_count=attrs["feature_group_count"],
        **_precision(op),
    )
    return hlo.reverse(found, _kernel_axes(op, True))


def _pairs(low: hlo.Array, high: hlo.Array) -> hlo.Padding:
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


_product("convolution", _convolution_input, _convolution_kernel)
