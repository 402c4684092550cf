"""Copies and casts: `np.array` and its kin, `astype`, scalar types, and the parts of a number."""

from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import DType
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import require
from zymase.numpy_ops.common.dummies import dummy_zeros, tiny_dummy
from zymase.numpy_ops.manipulation.reshaping import axes_in_order, order_letter
from zymase.tracing import (
    HostNumber,
    TracedArray,
    TracedScalar,
    as_array,
    as_python_number,
    assign,
    dtype_of,
    implements,
    is_weak,
    known_array,
    leave_out,
    new_array,
    static,
    value_of,
    view,
    wrap,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Order
from zymase.tracing.arrays.host_numbers import host_result
from zymase.tracing.arrays.scalars import check_storable
from zymase.tracing.arrays.views import Bitcast, ComplexPart, Reshape


def device_dtype(dtype: DTypeArg) -> DType:
    """A `dtype=` argument, which must name a dtype that compiles."""
    found: DType = np.dtype(dtype)
    if found not in hlo.ELEMENT_NAMES:
        advice = "Use a bool, integer, float or complex dtype in native byte order."
        raise UnsupportedError(f"a traced array cannot have dtype {found}. {advice}")
    return found


def require_cpu(device: Any) -> None:
    np.empty(0, device=device)  # NumPy's own error


@implements(np.array)
def array(
    object: Operand,
    dtype: DTypeArg = None,
    *,
    copy: bool | None = True,
    order: Order = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: object = None,
) -> TracedArray:
    dtype, order = device_dtype(dtype_of(object) if dtype is None else dtype), order or "K"
    is_array = isinstance(object, np.ndarray)
    check_storable(object, dtype)
    source = as_array(object) if is_array else new_array(value_of(object, dtype))
    letter = order_letter(order)
    fits = source.dtype == dtype and (letter in "AK" or source.flags[letter])
    copy = None if getattr(copy, "name", None) == "IF_NEEDED" else copy  # `np._CopyMode`
    if copy is not None and not copy and not (is_array and fits):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if copy or not fits:
        source = new_array(value_of(source, dtype), axes_in_order(source, order))
    added = static(ndmin) - source.ndim
    return view(source, Reshape((1,) * added + source.shape)) if added > 0 else source


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Operand,
    dtype: DTypeArg = None,
    order: Order = None,
    *,
    device: object = None,
    copy: bool | None = None,
    like: object = None,
) -> TracedArray:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@variants(np.ascontiguousarray, given="C")
@variants(np.asfortranarray, given="F")
def _contiguous(
    order: Order, /, a: Operand, dtype: DTypeArg = None, *, like: object = None
) -> TracedArray:
    return array(a, dtype, copy=None, order=order, ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Operand, dtype: DTypeArg = None, order: Order = None) -> TracedArray:
    result = asarray(a, dtype, order)
    require(np.isfinite(result), ValueError, "array must not contain infs or NaNs")
    return result


@implements(np.require)
def required(
    a: Operand, dtype: DTypeArg = None, requirements: Any = None, *, like: object = None
) -> TracedArray:
    np.require([], dtype, requirements)  # NumPy's own errors
    letters = {name[0].upper() for name in requirements or ()}
    result = asarray(a, dtype, next(iter(letters & {"C", "F"}), "A"))
    if "O" in letters:
        raise UnsupportedError("a trace cannot tell who owns an array's memory. Use np.array(a).")
    return array(result, order="A") if "W" in letters and not result.flags.writeable else result


@implements(np.ndarray.setflags)
def setflags(a: TracedArray, write: bool | None = None) -> None:
    if write is not None:
        a.flags.writeable = write


@implements(np.ndarray.copy)
def copy_method(a: TracedArray, order: Order = "C") -> TracedArray:
    return a if isinstance(a, TracedScalar) else array(a, order=order or "C")


@implements(np.ndarray.astype)
def astype_method(
    a: TracedArray,
    dtype: DTypeArg,
    order: Order = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> TracedArray:
    dtype = device_dtype(dtype)
    if casting == "same_value":
        raise UnsupportedError("casting='same_value' cannot be traced. Use 'safe' or 'unsafe'.")
    if not np.can_cast(a.dtype, dtype, casting):
        tiny_dummy(a).astype(dtype, casting=casting)  # NumPy's own error
    if isinstance(a, TracedScalar):
        return wrap(value_of(wrap(a._read()), dtype))
    is_scattered = order_letter(order) == "A" and not (a.flags.contiguous or a.flags.fortran)
    return array(a, dtype, copy=bool(copy) or is_scattered or None, order=order)


@variants(*{dtype.type for dtype in hlo.ELEMENT_NAMES} | {np.longlong, np.ulonglong})
def _scalar(kind: type, x: Operand, /) -> Any:
    if type(x) is HostNumber:
        return host_result(kind, (x,))
    converted = asarray(x, kind)
    return converted if converted.ndim else converted[()]


@variants(np.real, given=False)
@variants(np.imag, given=True)
def _part(imaginary: bool, /, val: Operand) -> TracedArray:
    a = as_array(val)
    if hlo.is_complex(a.dtype):
        part = view(a, ComplexPart(imaginary))
    elif imaginary and hlo.dims.is_variable(a.shape):
        part = view(new_array(hlo.zeros_like(a._read())), writeable=False)
    elif imaginary:
        part = known_array(dummy_zeros(a).imag)
    else:
        return a
    if isinstance(a, TracedScalar):
        return as_python_number(part) if is_weak(val) else wrap(part._read())
    return part


@implements(np.ndarray.view)
def view_method(a: TracedArray, dtype: DTypeArg = None, type: type | None = None) -> TracedArray:
    if dtype is np.ndarray:
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        raise UnsupportedError("a traced array cannot be viewed as a subclass of ndarray.")
    dtype = a.dtype if dtype is None else device_dtype(dtype)
    if dtype.itemsize != a.itemsize:
        if a.ndim and a.size and a.shape[-1] > 1 and a.strides[-1] != a.itemsize:
            message = "To change to a dtype of a different size, the last axis must be contiguous"
            raise ValueError(message)
        np.empty(a.shape[-1:], a.dtype).view(dtype)  # NumPy's own errors
    result = view(a, Bitcast(dtype))
    return wrap(result._read()) if isinstance(a, TracedScalar) else result


@implements(np.ndarray.byteswap)
def byteswap(a: TracedArray, inplace: bool = False) -> TracedArray:
    part = hlo.real_dtype(a.dtype)
    swapped = a.flatten().view(np.uint8).reshape(-1, part.itemsize)[:, ::-1].flatten()
    result = a if inplace else array(a, order="A")
    assign(result, swapped.view(a.dtype).reshape(a.shape))
    return result[()] if isinstance(a, TracedScalar) else result


@implements(np.ndarray.to_device)
def to_device(a: TracedArray, device: object, /) -> TracedArray:
    require_cpu(device)
    return a


@implements(np.ndarray.item)
def item(a: TracedArray, *args: object) -> Any:
    index = args[0] if len(args) == 1 and type(args[0]) is tuple else args
    if not index and a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    if len(index) > 1 and len(index) != a.ndim:
        raise ValueError("incorrect number of indices for array")
    return as_python_number(a[index] if len(index) > 1 else a.ravel()[index or 0])


@implements(np.ndarray.tolist)
def tolist(a: TracedArray) -> Any:
    return [tolist(row) for row in a] if a.ndim else item(a)


leave_out(
    "it needs the values on the host. Return the array, or use zymase.callback.",
    *(getattr(np.ndarray, name) for name in ("tobytes", "dumps")),
    *(np.frombuffer, np.from_dlpack),
    *(np.array2string, np.array_repr, np.array_str),
)
leave_out("it works on raw memory. Use `.view(dtype)`.", np.ndarray.getfield, np.ndarray.setfield)
