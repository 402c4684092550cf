"""`TracedArray`: a buffer, and a chain of views into it."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, ClassVar, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo
from zymase.analysis.value_numbering import origin
from zymase.errors import TraceError, located
from zymase.hlo import Array, Dim, DType, Shape, Value
from zymase.hlo.composites.triangles import constant_or_triangle
from zymase.libraries import is_users_code
from zymase.objects import Kind
from zymase.tracing.arrays.methods import ArrayMethods, Method, call
from zymase.tracing.arrays.strided import views_between
from zymase.tracing.arrays.views import View, overlap_error, read_through, write_through
from zymase.tracing.layout import Layout
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.text import TextMarkers
from zymase.tracing.trace import Buffer, Caller, State, active_trace

_BOOL_ADVICE = (
    "Traced conditions work in functions whose source can be found, but cannot decide a `yield` "
    "or the length of a list. Use np.where, zymase.cond or zymase.while_loop."
)
NUMBER_ADVICE = "Keep it an array, or pass the number as a Python argument."
_ARRAY_ADVICE = (
    "Call NumPy functions through the module, as in np.array(...), and make the arrays that "
    "receive traced values that way too. Other libraries need zymase.callback."
)
_COMPILER = tuple(
    f"zymase.{name}"
    for name in ("objects", "tracing", "numpy_ops", "scipy_ops", "jitting", "transforms")
)


def _for_the_caller(lengths: Shape) -> Shape:
    """The compiler works with variable lengths as they are. All other code gets Python ints."""
    if str(sys._getframe(2).f_globals.get("__name__")).startswith(_COMPILER):
        return lengths
    return tuple(map(TracedArray._as_number, lengths))


class TracedArray(ArrayMethods):
    """What an array is inside a compiled function. NumPy calls on it are recorded, not run."""

    __slots__ = (
        "__weakref__",
        "_assumption",
        "_buffer",
        "_dtype",
        "_in_doubt",
        "_known",
        "_layout",
        "_original",
        "_views",
        "_writeable",
    )
    _priority = 1
    _is_on_host = False
    _zymase_kind = Kind.TRACED_ARRAY
    _opaque_to_walks = True
    _when_refused: ClassVar[Callable[[TracedArray, type, TraceError], Any]]
    """See `zymase.tracing.regions.last_resort`."""

    def __init__(
        self,
        buffer: Buffer,
        layout: Layout,
        dtype: DType,
        views: Sequence[View] | None = None,
        known: Array | None = None,
        writeable: bool = True,
    ) -> None:
        self._buffer = buffer
        self._layout = layout
        self._dtype = dtype
        self._views = views
        """None until needed, for a view that NumPy made of known contents."""
        self._known = known
        self._writeable = writeable
        self._assumption: Any = None
        """See `zymase.tracing.regions.guesses`."""
        self._in_doubt: str | None = None
        """If it is a 0-d array on some paths and a number on others, the error for its aliases."""
        self._original: Any = None
        """What it stands for in an object of the user's, where other threads can come across it."""

    def _chain(self) -> Sequence[View]:
        if self._views is None:
            buffer = self._buffer
            self._views = views_between(buffer.layout, buffer.dtype, self._layout, self._dtype)
        return self._views

    def _contents(self) -> Array | None:
        """The real array behind this one, while its contents are known."""
        self._buffer.uses += 1
        return None if self._buffer.state.known is None else self._known

    def _read(self) -> Value:
        if self._assumption:
            self._assumption.check()
        contents = self._contents()
        if contents is not None and self._buffer.state.value is None and active_trace():
            return constant_or_triangle(contents)
        return read_through(self._buffer.read(), self._chain())

    def _write(self, value: Value) -> None:
        assert value.type == hlo.TensorType(self.shape, self.dtype), f"{value.type} into {self!r}"
        buffer = self._buffer
        if not self._writeable:
            raise located(ValueError("assignment destination is read-only"))
        if buffer.layout.may_overlap_itself(buffer.dtype.itemsize):
            raise overlap_error()
        views = self._chain()
        buffer.write(write_through(buffer.read(), views, value) if views else value)

    def _operate_in_place(self, ufunc: Method, other: object) -> Any:
        if self._in_doubt is None:
            return super()._operate_in_place(ufunc, other)
        result = copy.copy(self)
        return self._replaced_by(call(ufunc, (result, other), {"out": (result,)}))

    def _replaced_by(self, result: TracedArray) -> TracedArray:
        """Whether other names see `+=` depends on the path, so they must not be used again."""
        self._buffer.write(self._buffer.read())
        self._buffer.replace(State(None, poison=self._in_doubt))
        result._in_doubt = None if result.shape else self._in_doubt
        return result

    def _concrete(self, use: str, advice: str) -> Any:
        """The real value, for a `use` that cannot be traced."""
        if self._original is not None and active_trace() is None:
            return self._original
        contents = self._contents()
        if contents is None:
            if self._buffer.trace.ended or active_trace() is None:
                raise self._buffer.leak_error()
            if not self.shape and (lengths := _lengths_behind(self._read())):
                raise hlo.NeedsExactSize(lengths, cause=f"its use as {use}")
            message = (
                f"a traced {hlo.TensorType(self.shape, self.dtype)} cannot be used as {use}: "
                f"its value is not known until the compiled function runs. {advice}"
            )
            raise RolledLoops.current().needs(self._buffer.read(), located(TraceError(message)))
        if self._buffer.is_scratch:
            return contents
        self._buffer.observed = True
        return read_only(contents)

    def _discrete(self, kind: type, use: str, advice: str) -> Any:
        """`kind(self)`, for bool or int. They have no derivative, so the run may supply them."""
        try:
            return kind(self._concrete(use, advice))
        except TraceError as refusal:
            if active_trace() is None or self._buffer.trace.ended:
                raise
            return self._when_refused(kind, refusal)

    @property
    def shape(self) -> Shape:
        if self._assumption and not self._assumption.classes:
            self._assumption.check()
        shape = self._layout.shape
        return _for_the_caller(shape) if Dim in map(type, shape) else shape

    @shape.setter
    def shape(self, shape: object) -> None:
        reshaped = call(np.reshape, (self, shape))
        if not isinstance(reshaped, TracedArray) or reshaped._buffer is not self._buffer:
            message = "Incompatible shape for in-place modification. Use `.reshape()`."
            raise located(AttributeError(message))
        self._layout, self._views, self._known = reshaped._layout, reshaped._views, reshaped._known

    @property
    def size(self) -> int:
        size = math.prod(self.shape)
        return _for_the_caller((size,))[0] if isinstance(size, Dim) else size

    @property
    def nbytes(self) -> int:
        return _for_the_caller((self.size * self.itemsize,))[0]

    @property
    def dtype(self) -> DType:
        if self._assumption and self._assumption.classes:
            self._assumption.check()
        return self._dtype

    @property
    def strides(self) -> Shape:
        self._show_layout(sys._getframe(1))
        return _for_the_caller(self._layout.strides)

    def _show_layout(self, asker: FrameType) -> None:
        self._buffer.need_layout()
        if self._buffer.layout_doubt and is_users_code(asker.f_code.co_filename):
            raise located(TraceError(self._buffer.layout_doubt))

    @property
    def device(self) -> Any:
        return "cpu"  # What NumPy's `device=` takes.

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that users' `isinstance(x, np.ndarray)` holds. C code checks the real type.
        return np.ndarray

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._concrete("a plain NumPy array", _ARRAY_ADVICE), dtype, copy=copy)

    def __bool__(self) -> bool:
        hlo.dims.require_exact(self.shape, cause="the truth of an array")
        if self.size != 1:
            return bool(np.broadcast_to(False, self.shape))  # NumPy's own error
        return bool(self._discrete(bool, "a Python bool", _BOOL_ADVICE))

    def __int__(self) -> int:
        return int(self._discrete(int, "a Python int", NUMBER_ADVICE))

    def __index__(self) -> int:
        if self.shape or not hlo.is_integer(self.dtype):
            raise located(
                TypeError("only integer scalar arrays can be converted to a scalar index")
            )
        return int(self._discrete(int, "a size or a Python index", NUMBER_ADVICE))

    def __float__(self) -> float:
        return float(self._concrete("a Python float", f"{NUMBER_ADVICE} {_ARRAY_ADVICE}"))

    def __complex__(self) -> complex:
        return complex(self._concrete("a Python complex", NUMBER_ADVICE))

    def __reduce__(self) -> Any:
        return self._concrete("data to pickle", "Return it, and pickle the result.").__reduce__()

    def __repr__(self) -> str:
        return self._format(repr)

    def __str__(self) -> str:
        return self._format(str)

    def __format__(self, spec: str) -> str:
        return self._format(lambda x: format(x, spec))

    def _format(self, write: Callable[[Any], str]) -> str:
        if self._contents() is not None:
            return write(self._concrete("text", ""))
        return TextMarkers.of(self, write, self._described())

    def _described(self) -> str:
        return f"TracedArray({hlo.TensorType(self.shape, self.dtype)})"


class Flags:
    """`array.flags`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array
        self.aligned = True

    def _is_contiguous(self, fortran: bool) -> bool:
        if isinstance(self._array, TracedArray):  # Or else a `DeviceArray`.
            self._array._show_layout(sys._getframe(2))
        return self._array._layout.is_contiguous(self._array.itemsize, fortran)

    c_contiguous = contiguous = property(lambda self: self._is_contiguous(False))
    f_contiguous = fortran = property(lambda self: self._is_contiguous(True))

    @property
    def writeable(self) -> bool:
        return self._array._writeable

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        if allowed and not self._array._writeable:
            raise located(ValueError("cannot set WRITEABLE flag to True of this array"))
        trace = active_trace()
        is_conditional = (
            trace and not trace.runs_once and Caller.current().original(self._array) is not None
        )
        if is_conditional and self._array._writeable and not allowed:
            problem = "an argument cannot be made read-only under a traced condition"
            raise located(TraceError(f"{problem}. Set the flag outside the function."))
        self._array._writeable = bool(allowed)

    def __getitem__(self, name: str) -> Any:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return getattr(self, short.get(name, name.lower()))


def _lengths_behind(number: Value) -> list[Any]:
    """The variable lengths that decide a number, if nothing else does."""
    pending, lengths = [number], []
    for value in map(origin, pending):  # It grows meanwhile.
        op = value.op
        if op is None or op.regions or op.has_effect or value.shape or len(pending) > 100:
            return []
        lengths += [op.host] * (op.kind == hlo.SIZE)
        pending += op.operands
    return lengths


def is_unknown(x: object) -> TypeGuard[TracedArray]:
    """Whether only the device will know `x`."""
    unknown = isinstance(x, TracedArray) and not x._is_on_host and x._contents() is None
    return unknown and active_trace() is not None


def original_of(x: Any) -> Any:
    """What `x` is to code that runs outside any trace."""
    return x._original if issubclass(type(x), TracedArray) and x._original is not None else x


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
