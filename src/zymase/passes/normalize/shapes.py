"""The `dynamic_*` ops, in a module whose shapes are static, are their static counterparts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Op, Value
from zymase.hlo.attributes import window_defaults
from zymase.passes.dynamic_shapes import RESHAPE
from zymase.passes.normalize.table import PATTERNS, emit_as, refusal

_MAX_SHAPE_ELEMENTS = 256
_SHAPE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "constant": lambda op: op.attrs["value"],
    "convert": lambda op, x: x,
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "concatenate": lambda op, *parts: np.concatenate(parts, op.attrs["dimension"]),
    "add": lambda op, x, y: x + y,
    "subtract": lambda op, x, y: x - y,
    "multiply": lambda op, x, y: x * y,
}


def _known(value: Value) -> Array | None:
    """The contents of a small value that is computed from constants."""
    op, memo = value.made_by(*_SHAPE_ARITHMETIC), value.block.memo
    if value.splat is not None and value.size <= _MAX_SHAPE_ELEMENTS:
        return np.full(value.shape, value.splat)
    if op is None or value.size > _MAX_SHAPE_ELEMENTS:
        return None
    if (_known, value) not in memo:
        operands = [_known(operand) for operand in op.operands]
        if any(operand is None for operand in operands):
            return None
        memo[_known, value] = np.asarray(_SHAPE_ARITHMETIC[op.name](op, *operands), value.dtype)
    return memo[_known, value]  # type: ignore[no-any-return]


def _static(op: Op, value: Value) -> tuple[Any, ...]:
    contents = _known(value)
    if contents is None:
        raise refusal(op, "has a dynamic shape operand. Export the module for fixed shapes.")
    return tuple(np.atleast_1d(contents).tolist())


@PATTERNS.on("get_dimension_size")
def _get_dimension_size(op: Op, inputs: list[Value]) -> list[Value]:
    return [hlo.constant(inputs[0].shape[op.attrs["dimension"]], op.result.dtype)]


@PATTERNS.on("set_dimension_size")
def _set_dimension_size(op: Op, inputs: list[Value]) -> list[Value]:
    x, size = inputs
    if _static(op, size) != (x.shape[op.attrs["dimension"]],):
        raise refusal(op, "makes a dynamic shape. Slice the operand instead.")
    return [x]


@PATTERNS.on("dynamic_reshape", "dynamic_iota")
def _without_the_shape(op: Op, inputs: list[Value]) -> list[Value]:
    return emit_as(op.name.removeprefix("dynamic_"), op, inputs[:-1], **op.attrs)


@PATTERNS.on(RESHAPE)
def _reshape_like(op: Op, inputs: list[Value]) -> list[Value]:
    return [hlo.reshape(inputs[0], op.result.shape)]


@PATTERNS.on("dynamic_broadcast_in_dim")
def _dynamic_broadcast_in_dim(op: Op, inputs: list[Value]) -> list[Value]:
    return [hlo.broadcast_in_dim(inputs[0], op.result.shape, op.attrs["broadcast_dimensions"])]


@PATTERNS.on("dynamic_pad")
def _dynamic_pad(op: Op, inputs: list[Value]) -> list[Value]:
    widths = {key: _static(op, x) for key, x in zip(hlo.PAD_KEYS, inputs[2:], strict=True)}
    return emit_as("pad", op, inputs[:2], **widths)


@PATTERNS.on("dynamic_gather")
def _dynamic_gather(op: Op, inputs: list[Value]) -> list[Value]:
    return emit_as("gather", op, inputs[:2], **op.attrs, slice_sizes=_static(op, inputs[2]))


@PATTERNS.on("dynamic_conv")
def _dynamic_conv(op: Op, inputs: list[Value]) -> list[Value]:
    attrs = {**op.attrs, "padding": tuple(map(tuple, _static(op, inputs[2])))}
    attrs = window_defaults("convolution", attrs, inputs[0].ndim)
    return emit_as("convolution", op, inputs[:2], **attrs)


@PATTERNS.on("real_dynamic_slice")
def _real_dynamic_slice(op: Op, inputs: list[Value]) -> list[Value]:
    """The result's shape and the strides fix the window, so only the start may vary."""
    x, start, _, steps = inputs
    strides = _static(op, steps)
    window = [n and (n - 1) * step + 1 for n, step in zip(op.result.shape, strides, strict=True)]
    starts = [hlo.reshape(hlo.slice_axis(start, 0, axis, axis + 1), ()) for axis in range(x.ndim)]
    return [hlo.slice_(hlo.dynamic_slice(x, starts, window), [0] * x.ndim, window, strides)]
