"""Calls of ufuncs.

A ufunc is given by its kernel, a function of `hlo.Value`s of one shape. All else is the same for
every ufunc, and is here: NumPy picks the dtypes of the loop, the inputs are cast and broadcast,
and the results are masked by `where` and written to `out`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import DType, Shape, Value
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import mask_of, only_output
from zymase.numpy_ops.common.autocast import without_widening
from zymase.numpy_ops.manipulation.reshaping import order_letter
from zymase.numpy_ops.ufuncs.float_errors import check_float_errors
from zymase.tracing import (
    HostNumber,
    TracedArray,
    as_array,
    assign,
    cast,
    dtype_of,
    implementation_of,
    is_weak,
    known,
    new_array,
    shape_of,
    sizes,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Mask, Operand, Operands, Order, Out
from zymase.tracing.arrays.methods import COMPARISONS
from zymase.tracing.arrays.operands import shape_text
from zymase.tracing.arrays.scalars import check_in_range

Kernel = Callable[..., Any]
_K = TypeVar("_K", bound=Kernel)


KERNELS: dict[np.ufunc, Kernel] = {}


def kernel(*ufuncs: Any, widen: bool = True) -> Callable[[_K], _K]:
    """Register how ufuncs compute, which also gives them `reduce`, `accumulate` and the rest.

    The kernel gets values of one shape, in the dtypes of the loop that NumPy picks. It returns a
    value or a tuple of them. With `widen`, it computes on half precision in float32, as NumPy does.
    """

    def register(function: _K) -> _K:
        for ufunc in ufuncs:
            KERNELS[ufunc] = (lambda *xs: function(*map(widened, xs))) if widen else function
            variants(ufunc)(_call)
        return function

    return register


def kernel_of(ufunc: np.ufunc) -> Kernel:
    if implementation_of(ufunc) is None or ufunc not in KERNELS:
        raise UnsupportedError(f"the methods of {ufunc} cannot take traced values. Write a loop.")
    return KERNELS[ufunc]


def wide_dtype(dtype: DType) -> DType:
    """The dtype to compute in: float32 in the place of half precision."""
    return np.dtype(np.float32) if hlo.is_float(dtype) and dtype.itemsize < 4 else dtype


def widened(x: Value) -> Value:
    dtype = wide_dtype(x.dtype)
    if dtype != x.dtype and x.splat is not None:  # So that kernels still see the constant.
        return hlo.full(x.shape, x.splat, dtype)
    return hlo.convert(x, dtype)


def operand_as(x: Operand, dtype: DType) -> Value:
    """`x` in the dtype of a loop. A Python int that does not fit is an error, as in NumPy."""
    if not isinstance(x, TracedArray):
        is_plain_array = isinstance(x, np.ndarray | np.generic) or is_weak(x)
        return value_of(x, dtype) if is_plain_array else cast(value_of(x), dtype)
    if type(x) is HostNumber:
        return value_of(x, dtype) if is_weak(x) else cast(value_of(x), dtype)
    if x.size == 1 and (contents := known(x)) is not None:
        return value_of(contents, dtype)  # Kernels can see a constant, but not its conversion.
    check_in_range(x, dtype)
    return value_of(x, dtype)


def broadcast_shape(*operands: Operand) -> Shape:
    shapes = [shape_of(x) for x in operands]
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return sizes.broadcast_lengths(*shapes)
    except ValueError:
        listed = " ".join(map(shape_text, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def _comparable(x: Any, other: Operand) -> Any:
    """Comparisons take Python ints that the other operand's dtype cannot hold."""
    if not is_weak(x) or x.__class__ is not int or dtype_of(other).kind not in "iub":
        return x
    if isinstance(x, TracedArray):
        return wrap(value_of(x))
    dtype = np.result_type(dtype_of(other), 0)
    return x if hlo.lowest(dtype) <= x <= hlo.highest(dtype) else math.inf if x > 0 else -math.inf


def _dtype_or_weak_type(x: Operand) -> DType | type:
    return x.__class__ if is_weak(x) and not isinstance(x, bool) else dtype_of(x)


def _loop_dtypes(
    ufunc: np.ufunc, inputs: Operands, outs: Sequence[Out], **options: Any
) -> tuple[DType, ...]:
    kinds = map(dtype_of if all(map(is_weak, inputs)) else _dtype_or_weak_type, inputs)
    given = (*kinds, *(None if out is None else out.dtype for out in outs))
    dtypes = ufunc.resolve_dtypes(given, **options)
    for dtype in dtypes:
        if dtype not in hlo.ELEMENT_NAMES:
            raise UnsupportedError(
                f"{dtype} cannot be traced. Use bools or numbers of up to 64 bits."
            )
    return dtypes


def _call(
    ufunc: np.ufunc,
    /,
    *args: Operand,
    out: object = None,
    where: Mask = True,
    casting: Casting = "same_kind",
    order: Order = "K",
    dtype: DTypeArg = None,
    subok: bool = True,  # There are no traced subclasses, so either value holds.
    signature: object = None,
) -> Any:
    inputs, outs = args[: ufunc.nin], _outputs(ufunc, args, out)
    if ufunc in COMPARISONS.values():
        inputs = (_comparable(*inputs), _comparable(*inputs[::-1]))
    elif ufunc is not np.ldexp:
        inputs = without_widening(inputs)
    if dtype is not None:
        if signature is not None:
            raise TypeError("cannot specify both 'signature' and 'dtype'")
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    options = {} if signature is None else {"signature": signature}
    dtypes = _loop_dtypes(ufunc, inputs, outs, casting=casting, **options)
    targets = [target for target in outs if target is not None]
    shape = broadcast_shape(*inputs, *targets, *([] if where is True else [where]))
    if targets and targets[0].ndim == len(shape) and hlo.dims.is_variable(shape + targets[0].shape):
        shape = targets[0].shape  # The operands are checked as they are broadcast.
    for target in targets:
        if target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {shape_text(target.shape)} "
                f"doesn't match the broadcast shape {shape_text(shape)}"
            )
    operands = [sizes.broadcast(x, shape) for x in map(operand_as, inputs, dtypes)]
    mask = mask_of(where, shape)
    if mask is not None and ufunc is np.power and hlo.is_integer(dtypes[1]):
        operands[1] = hlo.select(mask, operands[1], 0)  # What is left out must not fail its check.
    computed = KERNELS[ufunc](*operands)
    values = computed if ufunc.nout > 1 else [computed]
    results = []
    for value, loop_dtype, target in zip(values, dtypes[ufunc.nin :], outs, strict=True):
        value = hlo.convert(value, loop_dtype)
        check_float_errors(ufunc, operands, value, mask)
        if mask is not None:
            value = value if target is None else cast(value, target.dtype)
            value = hlo.select(mask, value, 0 if target is None else value_of(target))
        if target is not None:
            assign(target, value)
        elif out is ... and not shape:
            target = new_array(value)
        else:
            target = _in_order(value, order, inputs)
        results.append(target)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _outputs(ufunc: np.ufunc, args: Operands, out: object) -> list[Any]:
    """The array for each result, or None."""
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        counts = f"from {ufunc.nin} to {ufunc.nargs} positional arguments but {len(args)}"
        raise TypeError(f"{ufunc.__name__}() takes {counts} were given")
    if out is None or out is ...:
        out = (*args[ufunc.nin :], *[None] * (ufunc.nargs - len(args)))
    elif len(args) > ufunc.nin:
        raise TypeError("cannot specify 'out' as both a positional and keyword argument")
    elif ufunc.nout > 1 and not isinstance(out, tuple):
        raise TypeError("'out' must be a tuple of arrays")
    outs = out if isinstance(out, tuple) else (out,)
    if len(outs) != ufunc.nout:
        raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
    return list(map(only_output, outs))


def _in_order(value: Value, order: str | None, inputs: Operands) -> TracedArray:
    order = order_letter(order or "K")
    if order == "K" or value.ndim < 2:
        return wrap(value, inputs)
    fortran = order == "F" or (order == "A" and all(as_array(x).flags.fortran for x in inputs))
    return new_array(value, range(value.ndim)[::-1] if fortran else None)
