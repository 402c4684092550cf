"""Folds ops on constants, where every backend gives the same bits, and ops that ranges decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.analysis.relations import decided_ops
from zymase.hlo import Array, Function, Op, Value
from zymase.hlo.rewrite import Patterns, rebuilt
from zymase.passes.simplify.builder import Draft, SimplifyingBuilder, pattern

_MAX_SIZE = 1024

_EXACT: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "floor": np.floor,
    "is_finite": np.isfinite,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "select": np.where,
    "subtract": np.subtract,
    "xor": np.bitwise_xor,
}
_EXACT_ON_FLOATS: dict[str, Callable[..., Any]] = {"divide": np.divide, "sqrt": np.sqrt}
_EXACT_ON_INTEGERS: dict[str, Callable[..., Any]] = {  # On floats, the sign of a zero may differ.
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "maximum": np.maximum,
    "minimum": np.minimum,
}
_EXACT_ON_POSITIVE_DIVISORS: dict[str, Callable[..., Any]] = {
    "divide": lambda x, y: (x - np.fmod(x, y)) // y,
    "remainder": np.fmod,
}
_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def contents(x: Value) -> Array | None:
    """The elements of a small constant; of a splat, just the one."""
    array = x.constant
    if array is not None and hlo.is_broadcast_scalar(array):
        return np.asarray(array.flat[0])
    return array if x.size <= _MAX_SIZE else None


@pattern(*_EXACT, *_EXACT_ON_FLOATS, *_EXACT_ON_INTEGERS, "remainder", "compare", "convert")
def _fold_elementwise(op: Draft) -> Value | None:
    if not all(x.made_by("constant") and x.dtype.kind in "biuf" for x in op.operands):
        return None
    arrays = [array for array in map(contents, op.operands) if array is not None]
    compute = _evaluator(op, arrays[-1]) if len(arrays) == len(op.operands) else None
    if compute is None:
        return None
    with np.errstate(all="ignore"):
        return hlo.constant(np.broadcast_to(compute(*arrays), op.type.shape), op.type.dtype)


def folded_scalar(op: Op, operands: Sequence[Any]) -> Any:
    """What an elementwise op gives for these NumPy scalars, or None if that is not certain."""
    arrays = [np.asarray(x, y.dtype) for x, y in zip(operands, op.operands, strict=True)]
    is_plain = all(x.dtype.kind in "biuf" or not x for x in arrays)
    draft = Draft(op.kind, op.operands, op.result.type, op.attrs)
    compute = _evaluator(draft, arrays[-1]) if is_plain else None
    if compute is None or hlo.is_complex(arrays[0].dtype) > hlo.is_complex(op.result.dtype):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(compute(*arrays), op.result.dtype)[()]


def folded(op: Op, arrays: Sequence[Array]) -> Array | None:
    """What an elementwise op gives for these arrays, or None if that is not certain."""
    is_plain = all(dtype.kind in "biuf" for dtype in (op.result.dtype, *(x.dtype for x in arrays)))
    draft = Draft(op.kind, op.operands, op.result.type, op.attrs)
    if (compute := _evaluator(draft, arrays[-1]) if is_plain else None) is None:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(compute(*arrays), op.result.dtype)


def _evaluator(op: Draft, last: Array) -> Callable[..., Any] | None:
    if op.kind == "compare":
        is_total = op.attrs.get("compare_type") == "TOTALORDER"
        return None if is_total else _COMPARISONS[op.attrs["comparison_direction"]]
    if op.kind == "convert":
        return (lambda x: x.astype(op.type.dtype)) if _converts_alike(last, op.type.dtype) else None
    if hlo.is_float(last.dtype):
        return _EXACT.get(op.kind) or _EXACT_ON_FLOATS.get(op.kind)
    if op.kind in _EXACT_ON_POSITIVE_DIVISORS and (last > 0).all():
        return _EXACT_ON_POSITIVE_DIVISORS[op.kind]
    return _EXACT.get(op.kind) or _EXACT_ON_INTEGERS.get(op.kind)


def _converts_alike(array: Array, dtype: hlo.DType) -> bool:
    if hlo.is_float(array.dtype) and hlo.is_integer(dtype):  # Out of range, XLA saturates.
        wide = array.astype(np.float64)
        return bool(((wide >= hlo.lowest(dtype)) & (wide < float(hlo.highest(dtype)))).all())
    # On the way to a narrow float, backends differ in whether they round twice.
    return not hlo.is_float(dtype) or dtype.itemsize > 2 or bool(np.isin(array, (-1, 0, 1)).all())


@pattern("broadcast_in_dim", "dynamic_slice", "reshape", "reverse", "slice", "transpose")
def _fold_movement(op: Draft) -> Value | None:
    array = contents(op.operands[0])
    if array is None:
        return None
    if array.ndim == 0:
        return hlo.full_like(op.type, array)
    match op.kind:
        case "reshape":
            return hlo.constant(array.reshape(op.type.shape))
        case "reverse":
            return hlo.constant(np.flip(array, op.attrs["dimensions"]))
        case "transpose":
            return hlo.constant(array.transpose(op.attrs["permutation"]))
        case "slice":
            bounds = (op.attrs[key] for key in hlo.SLICE_KEYS)
            return hlo.constant(array[tuple(map(slice, *bounds))])
    return None


@pattern("concatenate")
def _fold_concatenate(op: Draft) -> Value | None:
    parts = [array for x in op.operands if (array := x.constant) is not None]
    if len(parts) < len(op.operands) or op.type.size > _MAX_SIZE:
        return None
    return hlo.constant(np.concatenate(parts, op.attrs["dimension"]))


def with_comparisons_decided(function: Function) -> Function:
    """Removes the index checks, wraps of negative indices and overflow checks that cannot fire."""
    decided = decided_ops(function)
    if not decided:
        return function

    def replace(op: Op, inputs: list[Value]) -> list[Value] | None:
        found = decided.get(op)
        if isinstance(found, Value):
            return [hlo.broadcast_to(inputs[op.inputs.index(found)], op.result.shape)]
        return None if found is None else [hlo.full_like(op.result, found)]

    patterns = Patterns()
    patterns.on(*{op.kind for op in decided})(replace)
    return rebuilt(function, patterns.inline, SimplifyingBuilder())
