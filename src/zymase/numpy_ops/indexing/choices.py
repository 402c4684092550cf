"""`np.where`, `np.clip`, `np.select` and `np.piecewise`, which choose among their operands."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common.arguments import NO_VALUE, converted
from zymase.numpy_ops.ufuncs.calls import broadcast_shape, operand_as
from zymase.tracing import (
    as_array,
    as_python_number,
    dtype_of,
    implements,
    is_weak,
    new_array,
    result_type,
    shape_of,
    sizes,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand, Operands


@implements(np.where)
def _where(condition: Operand, x: Operand = NO_VALUE, y: Operand = NO_VALUE, /) -> Any:
    if x is NO_VALUE:
        return np.nonzero(as_array(condition))
    if y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    shape, dtype = broadcast_shape(condition, x, y), result_type(x, y)
    values = value_of(condition, bool), operand_as(x, dtype), operand_as(y, dtype)
    chosen = hlo.select(*(sizes.broadcast(value, shape) for value in values))
    return wrap(chosen, (condition, x, y)) if shape else new_array(chosen)


def _bound(bound: object, dtype: hlo.DType, is_upper: bool) -> Any:
    """A Python int that no integer of this dtype can pass is no bound."""
    if not hlo.is_integer(dtype) or not is_weak(bound) or bound.__class__ is not int:
        return bound
    limit = min(hlo.highest(dtype), hlo.highest(hlo.INDEX)) if is_upper else hlo.lowest(dtype)
    if type(bound) is int:
        return None if (bound >= hlo.highest(dtype) if is_upper else bound <= limit) else bound
    return as_python_number((np.minimum if is_upper else np.maximum)(bound, limit))


@implements(np.ndarray.clip)
def _clip(
    a: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    out: hlo.Array | None = None,
    **keywords: Any,
) -> Any:
    a = new_array(value_of(a)) if is_weak(a) else as_array(a)
    low, high = _bound(min, a.dtype, is_upper=False), _bound(max, a.dtype, is_upper=True)
    if low is None and high is None:
        return np.positive(a, out=out, **keywords)
    if high is None:
        return np.maximum(a, low, out=out, **keywords)
    if low is not None:
        a = np.maximum(a, low, dtype=result_type(a, low, high))
    return np.minimum(a, high, out=out, **keywords)


@implements(np.clip)
def _clip_function(
    a: Operand,
    a_min: Operand = NO_VALUE,
    a_max: Operand = NO_VALUE,
    out: hlo.Array | None = None,
    **keywords: Any,
) -> Any:
    if a_min is NO_VALUE and a_max is NO_VALUE:
        return _clip(a, out=out, **keywords)
    if a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError("clip() needs both a_min and a_max. Pass None for no bound.")
    if "min" in keywords or "max" in keywords:
        raise ValueError(
            "Passing `min` or `max` when `a_min` and `a_max` are provided is forbidden."
        )
    return _clip(a, a_min, a_max, out, **keywords)


@implements(np.select)
def _select(condlist: Operands, choicelist: Operands, default: Operand = 0) -> AnyArray:
    conditions, choices = list(condlist), list(choicelist)
    if len(conditions) != len(choices):
        raise ValueError("list of cases must be same length as list of conditions")
    if not conditions:
        raise ValueError("select with an empty condition list is not possible")
    if any(dtype_of(condition) != hlo.BOOL for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    result = wrap(operand_as(default, result_type(*choices, default)))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = _where(condition, wrap(operand_as(choice, result.dtype)), result)
    return result


@implements(np.piecewise)
def _piecewise(
    x: Operand, condlist: Any, funclist: Sequence[object], *args: object, **kw: object
) -> AnyArray:
    x = new_array(value_of(x))
    is_one = not shape_of(condlist) or (len(shape_of(condlist)) == 1 and x.ndim > 0)
    conditions = [converted(c, bool) for c in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    result = new_array(hlo.full(x.shape, 0, x.dtype))
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result
