"""`np.nansum`, `np.nanmax` and their kin. They select NaN away, so it reaches no derivative."""

from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import NO_VALUE, converted, into_out, raise_if
from zymase.tracing import as_array
from zymase.tracing.arrays.annotations import AnyArray, Axes, Mask, Operand, Out, Routine


def _filled(a: Operand, fill: Operand) -> AnyArray:
    a = as_array(a)
    return np.where(np.isnan(a), np.array(fill, a.dtype), a) if hlo.is_inexact(a.dtype) else a


@variants(np.nansum, np.nanprod, np.nancumsum, np.nancumprod)
def _from_identity(function: Routine, /, a: Operand, *args: object, **keywords: object) -> Any:
    name = function.__name__.removeprefix("nan")
    return getattr(np, name)(_filled(a, 1 if name.endswith("prod") else 0), *args, **keywords)


@variants(np.nanmax, given=np.fmax)
@variants(np.nanmin, given=np.fmin)
def _extreme(
    skipping: np.ufunc,
    /,
    a: Operand,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = NO_VALUE,
    where: Mask = True,
) -> Any:
    a = as_array(a)
    keepdims = keepdims is not NO_VALUE and keepdims
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims, "where": where}
    result = skipping.reduce(a, initial=initial, **options)
    if hlo.is_float(a.dtype):  # The same value, but quicker, and ties share its derivative.
        plain = np.maximum if skipping is np.fmax else np.minimum
        fill = hlo.lowest(a.dtype) if skipping is np.fmax else hlo.highest(a.dtype)
        start = initial if initial is NO_VALUE or initial is None else _filled(initial, fill)
        best = plain.reduce(_filled(a, fill), initial=start, **options)
        has_number = np.any(~np.isnan(a), **options)
        if initial is not NO_VALUE and initial is not None:
            has_number = has_number | ~np.isnan(initial)
        result = converted(np.where(has_number, best, np.nan), a.dtype)
    return into_out(result, out, "unsafe")


@variants(np.nanargmax, given=np.argmax)
@variants(np.nanargmin, given=np.argmin)
def _position(
    plain: Routine,
    /,
    a: Operand,
    axis: int | None = None,
    out: Out = None,
    *,
    keepdims: bool = False,
) -> AnyArray:
    a = as_array(a)
    if hlo.is_inexact(a.dtype) and a.size:
        raise_if(np.all(np.isnan(a), axis), "All-NaN slice encountered")
    worst = -np.inf if plain is np.argmax else np.inf
    return plain(_filled(a, worst), axis, out, keepdims=keepdims)
