"""Reads and checks arguments: axes, operands, `where`, `out`, and conditions on values."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from zymase import hlo
from zymase.errors import TraceError
from zymase.hlo import Shape, Value
from zymase.tracing import (
    HostNumber,
    TracedArray,
    as_array,
    assign,
    check,
    destination,
    dtype_of,
    known,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Axes, Casting, DTypeArg, Operand

NO_VALUE: Any = vars(np)["_NoValue"]
"""What NumPy passes for a parameter that was not given."""


def axis_index(axis: int, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def axis_tuple(axes: int | Sequence[int], ndim: int, repeats: bool = False) -> hlo.Shape:
    return tuple(normalize_axis_tuple(static(axes), ndim, None, repeats))


def axes_or_all(axes: Axes, ndim: int, repeats: bool = False) -> hlo.Shape:
    return tuple(range(ndim)) if axes is None else axis_tuple(axes, ndim, repeats)


def converted(x: Operand, dtype: DTypeArg) -> TracedArray:
    """A copy of `x` in this dtype. One without axes is a scalar."""
    return wrap(value_of(x, dtype), [x])


def as_vector(x: Operand) -> TracedArray:
    """`x`, which has at most one axis, with exactly one."""
    x = as_array(x)
    if x.ndim > 1:
        raise ValueError(f"object too deep for desired array: expected one axis, not {x.shape}")
    return x if x.ndim else x[None]


def arange_of(length: int) -> Any:
    """The positions along an axis, whose length may be variable."""
    return new_array(hlo.iota((length,), 0))


def try_static(x: Operand) -> hlo.Array | None:
    """The contents of an array that decides a shape. Unlike `known`, it reads a captured array."""
    try:
        return np.asarray(static(x))
    except TraceError:
        return None


def mask_of(where: Operand, shape: Shape) -> Value | None:
    """The argument `where`, broadcast. None if it leaves nothing out."""
    if where is True or where is np.True_ or where is NO_VALUE:
        return None
    if isinstance(where, np.ndarray) and where.dtype != hlo.BOOL:
        problem = f"from {where.dtype!r} to dtype('bool') according to the rule 'safe'"
        raise TypeError(f"Cannot cast array data {problem}")
    if hlo.dims.is_variable((*shape_of(where), *shape)):
        return sizes.broadcast(value_of(where, bool), shape)
    if np.broadcast_shapes(shape_of(where), shape) != shape:
        raise ValueError(f"`where` has shape {shape_of(where)}, which does not fit into {shape}")
    return hlo.broadcast_to(value_of(where, bool), shape)


def only_output(out: object) -> TracedArray | None:
    """The array given as `out`, which NumPy may have put in a tuple, or None."""
    (out,) = out if isinstance(out, tuple) else (out,)
    return None if out is None or out is ... else destination(out)


def into_out(result: Any, out: object, casting: Casting = "same_kind") -> Any:
    """`result`, or `out` after writing the result into it."""
    if out is ...:
        return new_array(value_of(result))
    if (out := only_output(out)) is None:
        return result
    if out.shape != shape_of(result):
        raise ValueError(f"`out` has shape {out.shape}, but the result has {shape_of(result)}")
    if not np.can_cast(dtype_of(result), out.dtype, casting):
        raise TypeError(
            f"Cannot cast from {dtype_of(result)} to {out.dtype} by the rule {casting!r}"
        )
    assign(out, result)
    return out


def require(holds: Operand, error: type[Exception], message: str) -> None:
    """Raise at run time unless `holds` is true everywhere."""
    value = value_of(holds)
    check(~hlo.reduce_all(value, range(value.ndim)), lambda: error(message))


def raise_if(failed: Operand, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise if any of `failed` is true: now if that is known, else when the function runs."""
    if type(failed) is not HostNumber and known(failed) is None:
        require(np.logical_not(failed), kind, message)
    elif failed if type(failed) is HostNumber else np.any(failed):
        raise kind(message)


def refuse_none(length: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise if a length is 0."""
    if (is_empty := sizes.holds(length, operator.eq, 0)) is None:
        check(hlo.eq(hlo.constant(length), 0), lambda: kind(message))
    elif is_empty:
        raise kind(message)
