"""Transposes of the ops that only move elements."""

import operator
from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.derivatives.declare import linear
from zymase.passes.derivatives.tangents import Mask, Tangents


def wide_sum(x: Value, axes: Iterable[int]) -> Value:
    """A sum in at least 32 bits: in bfloat16, 256 + 1 is 256."""
    axes = list(axes)
    wide = hlo.convert(x, np.float32) if axes and x.dtype.itemsize < 4 else x
    return hlo.convert(hlo.reduce_sum(wide, axes), x.dtype)


@linear("reshape")
def _reshape(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.reshape(ct, op.operands[0].shape)]


@linear("transpose")
def _transpose(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.transpose(ct, hlo.inverse_permutation(op.attrs["permutation"]))]


@linear("reverse")
def _reverse(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.reverse(ct, op.attrs["dimensions"])]


@linear("broadcast_in_dim")
def _broadcast_in_dim(op: Op, ct: Value, active: Mask) -> Tangents:
    shape, dimensions = op.operands[0].shape, op.attrs["broadcast_dimensions"]
    kept = [axis for axis, n in zip(dimensions, shape, strict=True) if ct.shape[axis] == n]
    summed = wide_sum(ct, hlo.other_axes(ct.ndim, kept))
    return [hlo.reshape(hlo.transpose(summed, map(sorted(kept).index, kept)), shape)]


@linear("slice")
def _slice(op: Op, ct: Value, active: Mask) -> Tangents:
    starts, strides = op.attrs["start_indices"], op.attrs["strides"]
    high = [
        size - start - n - hlo.dims.maximum(n - 1, 0) * (stride - 1)
        for size, start, n, stride in zip(
            op.operands[0].shape, starts, ct.shape, strides, strict=True
        )
    ]
    return [hlo.pad(ct, 0, starts, high, [stride - 1 for stride in strides])]


@linear("pad")
def _pad(op: Op, ct: Value, active: Mask) -> Tangents:
    low, high, interior = (op.attrs[key] for key in hlo.PAD_KEYS)
    operand = hlo.pad(ct, 0, [-n for n in low], [-n for n in high])
    if edges := hlo.edge_padding(op):
        operand = hlo.slice_(ct, low, map(operator.sub, ct.shape, edges[1]))
    operand = hlo.slice_(operand, [0] * ct.ndim, operand.shape, [gap + 1 for gap in interior])
    operand = hlo.resize(operand, op.operands[0].shape)  # A variable length may look different.
    if not active[1]:
        return [operand, None]
    is_fill = hlo.pad(hlo.full(operand.shape, False, hlo.BOOL), True, low, high, interior)
    return [operand, wide_sum(hlo.select(is_fill, ct, 0), range(ct.ndim))]


@linear("concatenate")
def _concatenate(op: Op, ct: Value, active: Mask) -> Tangents:
    axis = op.attrs["dimension"]
    edges = accumulate((x.shape[axis] for x in op.operands), initial=0)
    return [hlo.slice_axis(ct, axis, start, limit) for start, limit in pairwise(edges)]


@linear("dynamic_slice")
def _dynamic_slice(op: Op, ct: Value, active: Mask) -> Tangents:
    x, *starts = op.operands
    return [hlo.dynamic_update_slice(hlo.zeros_like(x), ct, starts), *[None] * len(starts)]


@linear("dynamic_update_slice")
def _dynamic_update_slice(op: Op, ct: Value, active: Mask) -> Tangents:
    _, update, *starts = op.operands
    written = hlo.dynamic_slice(ct, starts, update.shape)
    untouched = hlo.dynamic_update_slice(ct, hlo.zeros_like(update), starts)
    return [untouched, written, *[None] * len(starts)]
