"""Ways round the faults of XLA's CPU backend in slices, writes, pads and windows."""

from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.backends.fusion import materialized
from zymase.backends.target import WORKAROUNDS, Target
from zymase.hlo import Op, Shape, Value
from zymase.passes.simplify.movement import is_read_at

_SAME_MEMORY = ("reshape", "transpose", "bitcast_convert")
_NEVER_FUSED = ("while", "case", "if", "sort", "custom_call", "convolution", "fft")
_MAX_OPS_SEARCHED = 200


def may_read_other_elements(
    destination: Value, update: Value, starts: Sequence[Value] | None
) -> bool:
    """Whether an element of `update` may be computed from another element of `destination`."""
    memory = destination.before(*_SAME_MEMORY)
    pending, seen = [(update, starts is not None)] if update.size > 1 else [], set()
    while pending:
        value, aligned = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if value is memory or len(seen) > _MAX_OPS_SEARCHED:
            return True
        op = value.op
        if op is None or op.name in _NEVER_FUSED:
            continue
        if aligned and value.shape == update.shape and is_read_at(value, destination, starts or ()):
            continue
        aligned = aligned and (op.kind in hlo.ELEMENTWISE or op.kind == "reshape")
        pending += [(x, aligned) for x in op.inputs]
    return False


def _clamped(starts: Sequence[Value], shape: Shape, sizes: Shape, target: Target) -> list[Value]:
    """Before jaxlib 0.12.1, XLA adds up the starts of nested slices without clamping each."""
    if target.jaxlib_version >= (0, 12, 1):
        return list(starts)
    clamped = []
    for start, length, size in zip(starts, shape, sizes, strict=True):
        last = min(length - size, np.iinfo(start.dtype).max)
        if start.splat is not None:
            clamped.append(hlo.constant(min(max(int(start.splat), 0), last), hlo.INDEX))
        else:
            clamped.append(hlo.convert(hlo.clamp(0, start, last), hlo.INDEX))
    return clamped


@WORKAROUNDS.on("dynamic_slice")
def _read(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    x, *starts = inputs
    return hlo.copy(op, [x, *_clamped(starts, x.shape, op.result.shape, target)]).results


@WORKAROUNDS.on("dynamic_update_slice")
def _write(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    # XLA writes in place even when it has fused reads of the destination into the write.
    x, update, *starts = inputs
    if target.platform == "cpu" and may_read_other_elements(
        op.operands[0], op.operands[1], op.operands[2:]
    ):
        update = materialized(update)
    return hlo.copy(op, [x, update, *_clamped(starts, x.shape, update.shape, target)]).results


@WORKAROUNDS.on("scatter", platform="cpu")
def _scatter(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    # XLA turns a scatter of one window into such a write.
    count = len(op.results)
    inputs = list(inputs)
    for index in range(count + 1, 2 * count + 1):
        if may_read_other_elements(op.operands[index - count - 1], op.operands[index], None):
            inputs[index] = materialized(inputs[index])
    indices = inputs[count]
    if target.jaxlib_version < (0, 12, 1) and indices.size <= inputs[0].ndim:
        # For a window out of range it writes back a slice, whose start it adds to an outer one.
        inputs[:count] = [
            materialized(x) if x.before(*_SAME_MEMORY).made_by("dynamic_slice", "gather") else x
            for x in inputs[:count]
        ]
    if max(inputs[0].shape, default=0) > np.iinfo(indices.dtype).max:
        inputs[count] = hlo.convert(indices, hlo.INDEX)  # XLA computes its bounds in this dtype.
    if indices.size == 0 and inputs[count + 1].size:
        return _scatter_at_origin(op, inputs)
    return hlo.copy(op, inputs).results


def _scatter_at_origin(op: Op, inputs: list[Value]) -> list[Value]:
    """XLA skips a scatter whose index vectors are empty, so they get a new axis to index."""
    count, dims = len(op.results), op.attrs["scatter_dimension_numbers"]
    xs = [hlo.reshape(x, (*x.shape, 1)) for x in inputs[:count]]
    zeros = hlo.full(tuple(n or 1 for n in inputs[count].shape), 0, hlo.INDEX)
    new_axis = (inputs[0].ndim,)
    dims = dims._replace(
        inserted_window_dims=dims.inserted_window_dims + new_axis,
        scatter_dims_to_operand_dims=new_axis,
    )
    types = [y.type._replace(shape=xs[0].shape) for y in op.results]
    wide = hlo.copy(op, [*xs, zeros, *inputs[count + 1 :]], types, scatter_dimension_numbers=dims)
    return [hlo.reshape(y, inputs[0].shape) for y in wide.results]


def _pad_then_crop(x: Value, fill: Value, low: Shape, high: Shape, interior: Shape) -> Value:
    wide = hlo.pad(x, fill, (max(n, 0) for n in low), (max(n, 0) for n in high), interior)
    limits = [n + min(cut, 0) for n, cut in zip(wide.shape, high, strict=True)]
    return hlo.slice_(wide, (max(-n, 0) for n in low), limits)


@WORKAROUNDS.on("pad", before=(0, 12, 1))
def _pad(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    low, high, interior = (op.attrs[key] for key in hlo.PAD_KEYS)
    crops = min(low + high, default=0) < 0
    return [_pad_then_crop(inputs[0], inputs[1], low, high, interior)] if crops else None


@WORKAROUNDS.on("reduce_window", before=(0, 12, 1))
def _reduce_window(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA misreads base dilation, and negative padding can abort the process."""
    padding, dilations = op.attrs["padding"], op.attrs["base_dilations"]
    if op.results[0].size == 0:
        return [hlo.zeros_like(result) for result in op.results]
    if all(min(pair) >= 0 for pair in padding) and set(dilations) <= {1}:
        return None
    count, rank = len(op.results), len(padding)
    low, high = zip(*padding, strict=True)
    interior = tuple(n - 1 for n in dilations)
    padded = [
        _pad_then_crop(x, init, low, high, interior)
        for x, init in zip(inputs[:count], inputs[count:], strict=False)
    ]
    inputs = [*padded, *inputs[count:]]
    return hlo.copy(op, inputs, padding=((0, 0),) * rank, base_dilations=(1,) * rank).results
