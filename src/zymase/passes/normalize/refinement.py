"""Gives a module with dynamic shapes the shapes that follow from those of its arguments.

The ops are copied in order. Each result's shape follows from those of the operands, or from an
operand that holds a shape. So we also compute along the small integer arrays that are made from
lengths and constants. A length may itself be variable, as that of an argument in a bucket is.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import ModuleError, located
from zymase.hlo import Block, Dim, Function, Op, TensorType, Value, dims
from zymase.hlo.composites.cumulative import CUMULATIVE, cumulative
from zymase.hlo.composites.custom import CUSTOM_RULES, has_rules

_MOST_ELEMENTS = 256
_LIKE_THE_OPERANDS = (
    *("cholesky", "dynamic_update_slice", "optimization_barrier", "reverse", "scatter"),
    *("select_and_scatter", "sort", "while"),
)


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *xs: np.frompyfunc(function, len(xs), 1)(*xs)


def _larger(a: Any, b: Any) -> Any:
    return dims.maximum(a, b) if dims.is_variable([a, b]) else max(a, b)


def _smaller(a: Any, b: Any) -> Any:
    return dims.minimum(a, b) if dims.is_variable([a, b]) else min(a, b)


def _quotient(a: Any, b: Any) -> Any:
    return a // b if type(a) is Dim or (a < 0) == (b < 0) else -(-a // b)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{
        kind: _each(getattr(operator, kind[:3]))
        for kind in ("add", "subtract", "multiply", "negate")
    },
    "maximum": _each(_larger),
    "minimum": _each(_smaller),
    "divide": _each(lambda a, b: _quotient(a, b) if b else 0),
    "convert": lambda op, x: x,
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "broadcast_in_dim": lambda op, x: np.broadcast_to(x, op.result.shape) if x.size == 1 else None,
    "concatenate": lambda op, *parts: np.concatenate(parts, op.attrs["dimension"]),
}


def refined(function: Function, types: Sequence[TensorType]) -> Function:
    return hlo.build(lambda *args: _Refiner().inline(function.body, args), types, function.name)


class _Refiner:
    def __init__(self) -> None:
        self._known: dict[Value, Any] = {}
        """By the source's value: an array of ints and lengths."""

    def inline(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        return hlo.interpret(block, inputs, self._visit)

    def _visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        self._compute(op, inputs)
        if op.kind == "get_dimension_size":
            return [hlo.constant(self._known[op.result][()], op.result.dtype)]
        if op.kind == "@shape_assertion":  # JAX's. Shapes that do not fit fail to verify.
            return []
        if op.callee is not None:
            return self._call(op, inputs)
        if op.kind in hlo.CONTROL_FLOW:
            return self._control_flow(op, inputs)
        if (
            op.kind.startswith(("dynamic_", "real_dynamic_"))
            and "update" not in op.kind
            and op.kind != "dynamic_slice"
        ):
            return [self._without_shape_operands(op, inputs)]
        types = op.result_types
        if any(dims.is_variable(tensor.shape) for tensor in types):
            types = [t._replace(shape=x) for t, x in zip(types, _shapes(op, inputs), strict=False)]
        return hlo.copy(op, inputs, types, self.inline).results

    def _compute(self, op: Op, inputs: list[Value]) -> None:
        if len(op.results) != 1 or op.result.dtype.kind not in "iu":
            return
        y, found = op.result, None
        if op.kind == "get_dimension_size":
            found = _scalar(inputs[0].shape[op.attrs["dimension"]])
        elif dims.is_variable(y.shape) or y.size > _MOST_ELEMENTS:
            return
        elif y.constant is not None:
            found = y.constant.astype(object)
        elif op.kind in _ARITHMETIC and all(x in self._known for x in op.operands):
            found = _ARITHMETIC[op.kind](op, *(self._known[x] for x in op.operands))
        if found is not None:
            self._known[y] = found if type(found) is np.ndarray else _scalar(found)

    def _lengths(self, op: Op, position: int) -> list[Any]:
        if op.operands[position] not in self._known:
            message = f"stablehlo.{op.kind} has a shape that depends on values, not only on shapes"
            raise located(ModuleError(f"{message}. Export the module for fixed shapes."), op.line)
        return list(self._known[op.operands[position]].ravel())

    def _without_shape_operands(self, op: Op, inputs: list[Value]) -> Value:
        x, attrs = inputs[0], op.attrs
        match op.kind:
            case "dynamic_reshape":
                return hlo.reshape(x, self._lengths(op, 1))
            case "dynamic_iota":
                return hlo.iota(
                    tuple(self._lengths(op, 0)), attrs["iota_dimension"], op.result.dtype
                )
            case "dynamic_broadcast_in_dim":
                return hlo.broadcast_in_dim(x, self._lengths(op, 1), attrs["broadcast_dimensions"])
            case "dynamic_pad":
                return hlo.pad(x, inputs[1], *(self._lengths(op, n) for n in (2, 3, 4)))
            case "dynamic_gather":
                return hlo.gather(x, inputs[1], attrs["dimension_numbers"], self._lengths(op, 2))
            case "real_dynamic_slice" if op.operands[1] in self._known:
                return hlo.slice_(x, *(self._lengths(op, n) for n in (1, 2, 3)))
            case "real_dynamic_slice":
                starts = [
                    hlo.reshape(hlo.slice_(inputs[1], [n], [n + 1]), ()) for n in range(x.ndim)
                ]
                window = hlo.dynamic_slice(x, starts, self._window(op))
                return hlo.slice_(window, [0] * x.ndim, window.shape, self._lengths(op, 3))
        raise located(
            ModuleError(f"stablehlo.{op.kind} needs fixed shapes. Export for those."), op.line
        )

    def _window(self, op: Op) -> list[Any]:
        """The sizes of a slice whose limits are its starts plus something."""
        starts, limits = op.operands[1:3]
        added = limits.made_by("add")
        terms = added.operands if added and starts in added.operands else ()
        sizes = [y for y in terms if y is not starts and y in self._known]
        return list(self._known[sizes[0]]) if sizes else self._lengths(op, 2)

    def _control_flow(self, op: Op, inputs: list[Value]) -> list[Value]:
        operands = inputs[: len(op.operands)]
        types = [x.type for x in operands] if op.kind == "while" else []

        def region(block: Block) -> Function:
            captured = op.captured_by(block, inputs)
            return hlo.build(lambda *xs: self.inline(block, [*xs, *captured]), types, closure=True)

        functions = [*map(region, op.regions)]
        regions = [hlo.Region(types, functools.partial(_called, f)) for f in functions]
        return hlo.emit(op.name, operands, functions[-1].result_types, op.attrs, regions).results

    def _call(self, op: Op, inputs: list[Value]) -> list[Value]:
        assert op.callee is not None
        if op.name != "composite":
            given = zip(op.callee.body.args, op.operands, strict=True)
            self._known |= {arg: self._known[x] for arg, x in given if x in self._known}
            return self.inline(op.callee.body, inputs)
        types = [x.type for x in inputs]
        if op.kind.startswith("@chlo.") and op.kind[1:] in hlo.ELEMENTWISE:
            like = op.result.type._replace(shape=inputs[0].shape)
            return hlo.emit(op.kind[1:], inputs, [like]).results
        if op.kind == CUMULATIVE:
            return [cumulative(inputs[0], **op.params)]
        callee, params = refined(op.callee, types), op.params
        if op.kind in CUSTOM_RULES and has_rules(op):
            params |= _refined_rules(op, types, callee.result_types)
        return hlo.composite(op.kind, inputs, callee, **params)


def _called(closure: Function, *args: Value) -> list[Value]:
    return closure(*args, *closure.captures)


def _scalar(length: Any) -> Any:
    array = np.empty((), object)
    array[()] = length
    return array


def _refined_rules(
    op: Op, operands: Sequence[TensorType], results: Sequence[TensorType]
) -> dict[str, Function]:
    def floats(types: Sequence[TensorType]) -> list[TensorType]:
        return [tensor for tensor in types if hlo.is_inexact(tensor.dtype)]

    params = op.params
    if "jvp" in CUSTOM_RULES[op.kind]:
        return {"jvp": refined(params["jvp"], [*operands, *floats(operands[: params["arity"]])])}
    forward = refined(params["fwd"], operands)
    residuals = forward.result_types[len(results) :]
    return {"fwd": forward, "bwd": refined(params["bwd"], [*floats(results), *residuals])}


def _shapes(op: Op, inputs: list[Value]) -> list[hlo.Shape]:
    """Of the op's results. Where `hlo` has a function that works them out, we ask that."""
    x, attrs, count = inputs[0], op.attrs, len(op.results)
    if op.kind in hlo.ELEMENTWISE:
        return [max((y.shape for y in inputs), key=len)]
    if op.kind in _LIKE_THE_OPERANDS:
        return [y.shape for y in inputs]
    if op.kind == "reduce":
        return [tuple(x.shape[a] for a in hlo.other_axes(x.ndim, attrs["dimensions"]))] * count
    makers: dict[str, Callable[[], Value]] = {
        "bitcast_convert": lambda: hlo.bitcast_convert(x, op.result.dtype),
        "concatenate": lambda: hlo.concatenate(inputs, attrs["dimension"]),
        "convolution": lambda: hlo.convolution(inputs[0], inputs[1], **attrs),
        "dot_general": lambda: hlo.dot_general(x, inputs[1], attrs["dot_dimension_numbers"]),
        "fft": lambda: hlo.fft(x, attrs["fft_type"], attrs["fft_length"]),
        "gather": lambda: hlo.gather(
            x, inputs[1], attrs["dimension_numbers"], attrs["slice_sizes"]
        ),
        "pad": lambda: hlo.pad(x, inputs[1], *(attrs[key] for key in hlo.PAD_KEYS)),
        "transpose": lambda: hlo.transpose(x, attrs["permutation"]),
        "triangular_solve": lambda: inputs[1],
    }
    if op.kind == "reduce_window":
        return [tuple(map(hlo.window_count, x.shape, *(attrs[k] for k in hlo.WINDOW_KEYS)))] * count
    if op.kind not in makers:
        message = (
            f"{op.kind} has a dynamic shape, which we cannot work out. Export for fixed shapes."
        )
        raise located(ModuleError(message), op.line)
    return [makers[op.kind]().shape]  # What it emits is dead code.
