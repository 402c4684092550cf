"""For implementing NumPy's functions: operands in as values, and results out as arrays."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo
from zymase.errors import TraceError, UnsupportedError, located
from zymase.hlo import Array, DType, Shape, Value
from zymase.tracing.arrays.annotations import DTypeArg, Operand
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.methods import ArrayMethods, replace_stand_ins, stand_ins
from zymase.tracing.arrays.scalars import TracedScalar, is_weak
from zymase.tracing.arrays.strided import views_between
from zymase.tracing.arrays.views import Step, View
from zymase.tracing.diagnosis import PLAIN_DESTINATION
from zymase.tracing.layout import Layout, real_view, result_order
from zymase.tracing.trace import Buffer, State

with np.errstate(invalid="ignore"):
    _NAN_IS_LOWEST = np.array(np.nan).astype(np.int64) < 0
"""x86 casts NaN, and all that is out of range, to the lowest int. XLA gives 0, a valid index."""


def is_traced(x: object) -> bool:
    """Whether `x` is a TracedArray, or a nest of lists and tuples that holds one."""
    return any(isinstance(item, TracedArray) for item in stand_ins((x,)))


def _holds_traced(x: Operand) -> TypeGuard[Sequence[Any]]:
    return isinstance(x, list | tuple) and is_traced(x)


def new_array(value: Value, order: Sequence[int] | None = None) -> TracedArray:
    """A fresh array, also if it is 0-d. `order` lists its axes from slowest to fastest."""
    layout = Layout.dense(value.shape, value.dtype.itemsize, order)
    return TracedArray(Buffer(State(value), value.dtype, layout), layout, value.dtype, ())


def wrap(value: Value, like: Sequence[object] = ()) -> TracedArray:
    """A result as ufuncs give it: a scalar if 0-d, else an array in the memory order of `like`."""
    if not value.shape:
        return TracedScalar(Buffer(State(value), value.dtype, Layout((), ())))
    layouts = [layout_of(x) for x in like if isinstance(x, np.ndarray)]
    return new_array(value, result_order(value.shape, layouts))


def layout_of(x: Operand) -> Layout:
    return x._layout if isinstance(x, TracedArray) else Layout.of(np.asarray(x))


def known_array(contents: Array, value: Value | None = None) -> TracedArray:
    """An array whose contents stay known, and usable as shapes or masks, until a traced write.

    With `value`, traced code reads that in place of a constant.
    """
    layout, dtype = Layout.of(contents), contents.dtype
    buffer = Buffer(State(value, contents), dtype, layout)
    return TracedArray(buffer, layout, dtype, (), contents, contents.flags.writeable)


def as_array(x: Operand) -> TracedArray:
    """`x` as a traced array or scalar. One that is so already comes back as it is."""
    if isinstance(x, TracedArray):
        return x
    if type(x) is hlo.Dim:
        return wrap(hlo.constant(x))
    if is_traced(x):
        return new_array(value_of(x))
    contents = _plain(x)
    is_scalar = contents.ndim == 0 and not isinstance(x, np.ndarray)
    order = Layout.of(contents).memory_order
    return wrap(hlo.constant(contents)) if is_scalar else new_array(hlo.constant(contents), order)


def _plain(x: Operand, dtype: DTypeArg = None) -> Array:
    if isinstance(x, np.ndarray) and x.__class__ not in (np.ndarray, np.memmap):
        message = f"{type(x).__name__} cannot meet a traced value. Convert it with np.asarray."
        raise located(UnsupportedError(message))
    return np.asarray(x, dtype)


def dtype_of(x: Operand) -> DType:
    """The dtype of `np.asarray(x)`."""
    dtype: DType
    if isinstance(x, ArrayMethods):
        dtype = x.dtype
    elif _holds_traced(x):
        dtype = np.result_type(*map(dtype_of, x))
    else:
        dtype = hlo.INDEX if type(x) is hlo.Dim else _plain(x).dtype.newbyteorder("=")
    return dtype


def shape_of(x: Operand) -> Shape:
    if isinstance(x, ArrayMethods):
        shape: Shape = x.shape
        return shape
    if not _holds_traced(x):
        return () if type(x) is hlo.Dim else tuple(np.shape(x))
    shapes = set(map(shape_of, x))
    if len(shapes) > 1:
        hlo.dims.require_exact(*shapes, cause="an array made of arrays whose lengths may differ")
        problem = f"The requested array has an inhomogeneous shape: its parts have {sorted(shapes)}"
        raise located(ValueError(f"setting an array element with a sequence. {problem}"))
    return (len(x), *shapes.pop())


def shape_text(shape: Shape) -> str:
    """As NumPy's errors print it."""
    return str(shape).replace(" ", "")


def result_type(*operands: Operand) -> DType:
    """NumPy's promotion of these operands, in which Python numbers are weak."""
    return np.result_type(*(x.__class__() if is_weak(x) else dtype_of(x) for x in operands))


def value_of(x: Operand, dtype: DTypeArg = None) -> Value:
    """The current value of anything that `np.asarray` takes, cast to `dtype` if that is given."""
    if isinstance(x, TracedScalar) and x._converts_itself and dtype is not None:
        return x._read_as(np.dtype(dtype))
    if isinstance(x, TracedArray):
        value = x._read()
        return value if dtype is None else cast(value, dtype)
    if not _holds_traced(x):
        return hlo.constant(x, dtype) if type(x) is hlo.Dim else hlo.constant(_plain(x, dtype))
    shape, dtype = shape_of(x), dtype or dtype_of(x)
    return hlo.concatenate([hlo.reshape(value_of(row, dtype), (1, *shape[1:])) for row in x], 0)


def cast(value: Value, dtype: DTypeLike) -> Value:
    """`astype`, with NumPy's warning for a discarded imaginary part."""
    dtype = np.dtype(dtype).newbyteorder("=")
    if hlo.is_complex(value.dtype) and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
    if hlo.is_float(value.dtype) and hlo.is_integer(dtype) and dtype.itemsize < 4:
        value = cast(value, np.int32)  # As C does it, so that 300.0 wraps to the byte 44.
    converted = hlo.convert(value, dtype)
    if hlo.is_float(value.dtype) and dtype.kind == "i" and _NAN_IS_LOWEST:
        wide = value if value.dtype.itemsize > 2 else hlo.convert(value, np.float32)
        return hlo.select(wide < 2.0 ** (8 * dtype.itemsize - 1), converted, hlo.lowest(dtype))
    return converted


def known(x: Operand) -> Array | None:
    """The contents of `x`, if they are the same on every call. For choosing a better form."""
    for item in stand_ins((x,)):
        fixed = isinstance(item, TracedArray) and item._buffer.state.value is None
        if not fixed or item._contents() is None:
            return None
    return np.asarray(static(x))


def static(x: object, use: str = "a size, an axis or another fixed parameter") -> Any:
    """`x` with real values in the place of traced ones. Raises if one is not known."""
    advice = "Pass it as a Python value or a list, or compute it from shapes."

    def concrete(item: ArrayMethods) -> Any:
        return item._concrete(use, advice) if isinstance(item, TracedArray) else np.asarray(item)

    return replace_stand_ins(x, concrete)


def view(x: TracedArray, *steps: Step, writeable: bool = True) -> TracedArray:
    """A view of `x`. That of a scalar is a fresh array."""
    if isinstance(x, TracedScalar):
        x = new_array(x._read())
    layout, dtype = x._layout, x.dtype
    for step in steps:
        layout, dtype = step.place(layout, dtype)
    return placed(x, layout, dtype, steps, writeable)


def placed(
    x: TracedArray, layout: Layout, dtype: DType, views: Sequence[View] | None, writeable: bool
) -> TracedArray:
    """The view of `x` that has `layout`. `views` lead there from `x`; None has them worked out."""
    buffer, writeable = x._buffer, writeable and x._writeable
    if layout.shifts or layout.is_variable:
        views = views_between(x._layout, x.dtype, layout, dtype) if views is None else views
        return TracedArray(buffer, layout, dtype, (*x._chain(), *views), None, writeable)
    # A write cannot go back through repeated elements, but part of them may have no repeats.
    is_direct = views is None or (writeable and x._layout.may_overlap_itself(x.itemsize))
    chain = None if is_direct else (*x._chain(), *(views or ()))
    memory = buffer.state.known
    contents = None if memory is None else real_view(memory, layout, dtype, writeable)
    return TracedArray(buffer, layout, dtype, chain, contents, writeable)


def destination(x: object) -> TracedArray:
    """`x`, which is about to be written."""
    if isinstance(x, TracedScalar) or not isinstance(x, np.ndarray):
        raise located(TypeError(f"can only write into an array, not into {x.__class__.__name__}"))
    if not isinstance(x, TracedArray):
        raise located(TraceError(PLAIN_DESTINATION))
    return x
