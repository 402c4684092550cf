"""Spells variable lengths in standard StableHLO, for a module that leaves us.

There an axis of any length is `?`, and an op that needs a length takes it as an operand: `iota`
becomes `dynamic_iota`, and so on. Each function reads the lengths off its own arguments.
`normalize/refinement.py` goes the other way.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Dim, Function, Op, Symbol, Value, dims
from zymase.hlo.rewrite import Patterns, with_functions_mapped

RESHAPE = "@zymase.reshape_like"
_OPERATIONS = {"max": hlo.maximum, "min": hlo.minimum, "div": hlo.divide}


def with_dynamic_ops(function: Function) -> Function:
    if not hlo.symbols_of(function.body):
        return function

    def body(*args: Value) -> list[Value]:
        return _Writer(args).patterns.inline(function.body, args)

    return hlo.verify(hlo.build(body, function.arg_types, function.name), "export", is_final=True)


class _Writer:
    def __init__(self, args: Sequence[Value]) -> None:
        self._axes = {
            n: (x, axis) for x in args for axis, n in enumerate(x.shape) if isinstance(n, Dim)
        }
        self._callee = functools.cache(with_dynamic_ops)
        self.patterns = Patterns()
        self.patterns.on(hlo.SIZE)(lambda op, _: [self._length(op.host)])
        self.patterns.on("composite", "func.call")(self._call)
        self.patterns.on("broadcast_in_dim", "iota")(self._shaped)
        self.patterns.on("reshape")(lambda op, xs: [self._reshaped(xs[0], op.result.shape)])
        self.patterns.on("slice", "dynamic_slice")(self._slice)
        self.patterns.on("dot_general")(self._product)
        self.patterns.on("pad")(self._pad)
        self.patterns.on("gather")(self._gather)
        self.patterns.on("reduce_window", "convolution", "fft", "select_and_scatter")(
            _fixed_windows
        )

    def _length(self, length: Any) -> Value:
        if type(length) is not Dim:
            return length if isinstance(length, Value) else hlo.constant(length, hlo.INDEX)
        for known, (x, axis) in self._axes.items():
            if known == length:
                scalar, attrs = hlo.TensorType((), np.dtype(np.int32)), {"dimension": axis}
                return hlo.convert(
                    hlo.emit("get_dimension_size", [x], [scalar], attrs).result, hlo.INDEX
                )
        for known in self._axes:
            if type(factor := dims.quotient(length, known)) is int or (
                factor is not None and factor in self._axes
            ):
                return self._length(known) * self._length(factor)

        def of_symbol(symbol: Symbol) -> Value:
            if symbol.dim == length:
                raise hlo.NeedsExactSize(length, cause="a function whose arguments do not have it")
            return self._length(symbol.dim)

        found: Value = dims.evaluated(length, of_symbol, _OPERATIONS)
        return found

    def _vector(self, lengths: Sequence[Any]) -> Value:
        return hlo.concatenate([hlo.reshape(self._length(n), (1,)) for n in lengths], 0)

    def _call(self, op: Op, inputs: list[Value]) -> list[Value]:
        return hlo.copy(op, inputs, **with_functions_mapped(op.attrs, self._callee)).results

    def _shaped(self, op: Op, inputs: list[Value]) -> list[Value] | None:
        shape, attrs = op.result.shape, dict(op.attrs)
        if not dims.is_variable(shape):
            return None
        if op.kind == "broadcast_in_dim":
            places = zip(inputs[0].shape, attrs["broadcast_dimensions"], strict=True)
            same = tuple(axis for axis, (n, place) in enumerate(places) if n == shape[place])
            attrs["known_nonexpanding_dimensions"] = same
            attrs["known_expanding_dimensions"] = hlo.other_axes(inputs[0].ndim, same)
        operands = [*inputs, self._vector(shape)]
        return hlo.emit(f"dynamic_{op.kind}", operands, op.result_types, attrs).results

    def _product(self, op: Op, inputs: list[Value]) -> list[Value] | None:
        """As a product of matrices or of stacks of them. IREE would need to reshape any other."""
        (x, y), (x_batch, y_batch, x_summed, y_summed) = inputs, op.attrs["dot_dimension_numbers"]
        left = [x_batch, hlo.other_axes(x.ndim, x_batch, x_summed), x_summed]
        right = [y_batch, y_summed, hlo.other_axes(y.ndim, y_batch, y_summed)]
        if not dims.is_variable((*x.shape, *y.shape)) or max(map(len, left + right)) < 2:
            return None
        if not x_batch:
            del left[0], right[0]
        x, y = self._grouped(x, left), self._grouped(y, right)
        batch = (0,) * (x.ndim - 2)
        attrs = {
            **op.attrs,
            "dot_dimension_numbers": hlo.DotDims(batch, batch, (x.ndim - 1,), (y.ndim - 2,)),
        }
        product = hlo.TensorType((*x.shape[:-1], y.shape[-1]), op.result.dtype)
        return [
            self._reshaped(
                hlo.emit("dot_general", [x, y], [product], attrs).result, op.result.shape
            )
        ]

    def _grouped(self, x: Value, groups: Sequence[Sequence[int]]) -> Value:
        shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
        return self._reshaped(hlo.transpose(x, [axis for group in groups for axis in group]), shape)

    def _reshaped(self, x: Value, shape: hlo.Shape) -> Value:
        """IREE has no `dynamic_reshape`. It expands this composite, which we read as a reshape."""
        if x.shape == shape or not dims.is_variable((*x.shape, *shape)):
            return hlo.reshape(x, shape)
        blank = hlo.TensorType(shape, hlo.INDEX)
        (like,) = hlo.emit(
            "dynamic_iota", [self._vector(shape)], [blank], {"iota_dimension": 0}
        ).results
        gathered = with_dynamic_ops(hlo.build(_reshaped_like, [x.type, blank], RESHAPE[1:]))
        return hlo.composite(RESHAPE, [x, like], gathered)[0]

    def _slice(self, op: Op, inputs: list[Value]) -> list[Value] | None:
        (x, *given), shape = inputs, op.result.shape
        if not dims.symbols_in([shape, op.attrs]):
            return None
        if op.kind == "slice":
            operands = [x, *(self._vector(op.attrs[key]) for key in hlo.SLICE_KEYS)]
        else:
            room = self._vector([n - m for n, m in zip(x.shape, shape, strict=True)])
            starts = hlo.clamp(0, self._vector([hlo.convert(i, hlo.INDEX) for i in given]), room)
            operands = [x, starts, starts + self._vector(shape), self._vector([1] * x.ndim)]
        return hlo.emit("real_dynamic_slice", operands, op.result_types).results

    def _pad(self, op: Op, inputs: list[Value]) -> list[Value] | None:
        if not dims.symbols_in(op.attrs):
            return None
        widths = [self._vector(op.attrs[key]) for key in hlo.PAD_KEYS]
        return hlo.emit("dynamic_pad", [*inputs, *widths], op.result_types).results

    def _gather(self, op: Op, inputs: list[Value]) -> list[Value] | None:
        attrs = dict(op.attrs)
        if not dims.is_variable(sizes := attrs.pop("slice_sizes")):
            return None
        return hlo.emit(
            "dynamic_gather", [*inputs, self._vector(sizes)], op.result_types, attrs
        ).results


def _reshaped_like(x: Value, like: Value) -> list[Value]:
    kept = [axis for axis, length in enumerate(like.shape) if length != 1]
    if tuple(like.shape[axis] for axis in kept) == x.shape:
        return [hlo.broadcast_in_dim(x, like.shape, kept)]
    units = [axis for axis, length in enumerate(x.shape) if length == 1]
    if tuple(n for n in x.shape if n != 1) == like.shape and hlo.is_float(x.dtype):
        return [hlo.reduce_max(x, units)]
    if x.ndim == 1:  # IREE would turn that gather into one that needs a reshape.
        x = hlo.broadcast_in_dim(x, (1, *x.shape), [1])
    shape = (*like.shape, 1)
    position = hlo.full(shape, 0, hlo.INDEX)
    for axis, length in enumerate(like.shape):
        position = position * hlo.full(shape, length, hlo.INDEX) + hlo.iota(shape, axis)
    indices = []
    for length in reversed(x.shape):
        indices.append(hlo.remainder(position, divisor := hlo.full(shape, length, hlo.INDEX)))
        position = hlo.divide(position, divisor)
    axes = tuple(range(x.ndim))
    numbers = hlo.GatherDims((), axes, (), (), axes, like.ndim)
    return [hlo.gather(x, hlo.concatenate(indices[::-1], like.ndim), numbers, (1,) * x.ndim)]


def _fixed_windows(op: Op, inputs: list[Value]) -> None:
    dims.require_exact(op.attrs, cause=f"`{op.kind}`")
