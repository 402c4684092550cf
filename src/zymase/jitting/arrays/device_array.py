"""`DeviceArray`: an array that lives on a device between calls."""

from __future__ import annotations

import dis
import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from zymase import hlo, runtime, tracing
from zymase.errors import UnsupportedError, located
from zymase.hlo import Array, DType, Shape
from zymase.jitting.arrays import exchange
from zymase.jitting.arrays.storage import Spec, Storage, moved, view_spec, whole_spec
from zymase.objects import Kind
from zymase.runtime import Device, DeviceBuffer, Grid, Place, Sharding, dlpack
from zymase.tracing import ArrayMethods, Layout, real_view
from zymase.tracing.arrays.array import Flags

_NOWHERE = np.empty(1)


class DeviceArray(ArrayMethods):
    """An array on a device. It takes NumPy calls, indexing and writes, each as one executable.

    Make one with `to_device`. `np.asarray` gives a read-only snapshot, and `to_host` a copy.
    """

    __slots__ = ("__weakref__", "_spec", "_storage")

    _spec: Spec
    _storage: Storage

    def __init__(self) -> None:
        raise TypeError("make a DeviceArray with zymase.to_device")

    @property
    def _zymase_kind(self) -> Kind:
        return Kind.DEVICE_SCALAR if self._is_scalar else Kind.DEVICE_ARRAY

    @classmethod
    def _of(cls, buffer: DeviceBuffer, spec: Spec) -> DeviceArray:
        """The array that owns `buffer`."""
        self = object.__new__(cls)
        self._storage = storage = Storage()
        self._spec = storage.spec = spec
        storage.contents = buffer
        return self

    @classmethod
    def _view(
        cls, storage: Storage, layout: Layout, dtype: DType, writeable: bool = True
    ) -> DeviceArray:
        self = object.__new__(cls)
        self._storage, self._spec = storage, view_spec(storage.spec, layout, dtype, writeable)
        return self

    @classmethod
    def _upload(cls, array: Array, place: Place, is_scalar: bool = False) -> DeviceArray:
        tensor = hlo.TensorType(array.shape, array.dtype.newbyteorder("="))
        return cls._of(runtime.upload(array, place), whole_spec(tensor, place, is_scalar))

    def _copied_to(self, place: Place) -> DeviceArray:
        if runtime.device_of(place) != self.device or isinstance(place, Device):
            return self._upload(np.asarray(self), place, self._is_scalar)
        tensor = hlo.TensorType(self.shape, self.dtype)
        buffer = moved(self._read(), tensor, self._spec.place, place)
        return self._of(buffer, whole_spec(tensor, place, self._is_scalar))

    def _read(self) -> DeviceBuffer:
        return self._storage.buffer() if self._spec.is_whole else self._storage.read(self._spec)

    def _write(self, new: DeviceBuffer) -> None:
        if self._spec.is_whole:
            self._storage.contents = new
        else:
            self._storage.write(self._spec, new)

    @property
    def _layout(self) -> Layout:
        return self._spec.layout

    @property
    def _writeable(self) -> bool:
        return self._spec.writeable

    @_writeable.setter
    def _writeable(self, allowed: bool) -> None:
        old = self._spec
        self._spec = Spec(old.layout, old.dtype, old.place, old.is_whole, allowed, old.is_scalar)

    @property
    def _is_scalar(self) -> bool:
        return self._spec.is_scalar

    def _operate_in_place(self, ufunc: Callable[..., object], other: object) -> Any:
        return NotImplemented if self._is_scalar else super()._operate_in_place(ufunc, other)

    def __getitem__(self, key: object) -> Any:
        """Basic indexing only describes a view, so it needs no executable for each slice."""
        keys = key if type(key) is tuple else (key,)
        if tracing.active_trace() or self._is_scalar or not all(map(_is_basic, keys)):
            return super().__getitem__(key)
        layout, has_ellipsis = self._layout, any(part is ... for part in keys)
        # NumPy reads no memory to make a view, and with an ellipsis it makes one of an element.
        dummy = real_view(_NOWHERE, layout, self.dtype, False)
        try:
            found = Layout.of(dummy[keys if has_ellipsis else (*keys, ...)], _NOWHERE)
        except (IndexError, ValueError) as error:
            raise located(error) from None
        view = self._view(self._storage, found, self.dtype, self._writeable)
        if found.shape or has_ellipsis:
            caller = sys._getframe(1).f_back  # Past the wrapper that hides our frames.
            return view.copy() if type(key) is int and caller and _is_shuffling(caller) else view
        spec = whole_spec(hlo.TensorType((), self.dtype), view._spec.place, True)
        return self._of(self._storage.read(view._spec), spec)

    @property
    def shape(self) -> Shape:
        return self._spec.layout.shape

    @shape.setter
    def shape(self, shape: object) -> None:
        reshaped = self.reshape(shape)
        if tracing.active_trace() or self._is_scalar or reshaped._storage is not self._storage:
            message = "Incompatible shape for in-place modification. Use `.reshape()`."
            raise located(AttributeError(message))
        self._spec = reshaped._spec

    @property
    def strides(self) -> Shape:
        return self._layout.strides

    @property
    def flags(self) -> Flags:
        return Flags(self)  # type: ignore[arg-type]

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def device(self) -> Device | Grid:
        """The device or the mesh that holds the array."""
        return runtime.device_of(self._spec.place)

    @property
    def sharding(self) -> tuple[str | tuple[str, ...] | None, ...]:
        """For each axis, the mesh axis that splits it, or None: what `mesh.shard` takes."""
        place = self._spec.place
        names = place.names if isinstance(place, Sharding) else ()
        return (*names, *[None] * (self.ndim - len(names)))

    def block_until_ready(self) -> DeviceArray:
        """Wait for the call that computes this array."""
        if type(contents := self._storage.contents) is not np.ndarray:
            runtime.wait_for(contents)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        place, whole = self._spec.place, self
        if isinstance(place, Sharding) and place.split and place.grid._spans_processes:
            whole = self._copied_to(runtime.whole_on(place.grid))
        return np.array(runtime.snapshot(whole._read()), dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        return exchange.capsule(self, **request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.location(self.device)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def _number(self, use: str) -> Any:
        """The NumPy scalar that this stands for."""
        if not self._is_scalar:
            raise located(TypeError(f"an array cannot be {use}, only a scalar"))
        return np.asarray(self)[()]

    def __hash__(self) -> int:
        return hash(self._number("hashed"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("passed to round()"), digits)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        number: float = self.item()
        return math.floor(number)

    def __ceil__(self) -> int:
        number: float = self.item()
        return math.ceil(number)

    def is_integer(self) -> bool:
        return bool(self._number("asked is_integer()").is_integer())

    def __reduce__(self) -> Any:
        return _restored, (np.array(self), self._is_scalar)

    def __repr__(self) -> str:
        text = np.array2string(np.asarray(self), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, dtype={self.dtype})"

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec)


def _is_shuffling(frame: FrameType) -> bool:
    """Whether NumPy's `shuffle` asks for a row. It swaps rows, and so needs copies of them.

    It is C code, so `frame` is that of its caller, which is then in a call and not in a subscript.
    """
    code = frame.f_code
    is_named = "shuffle" in code.co_names or "shuffle" in code.co_varnames
    return is_named and "CALL" in dis.opname[code.co_code[frame.f_lasti]]


def _is_basic(index: object) -> bool:
    if type(index) is slice:
        return all(x is None or _is_integer(x) for x in (index.start, index.stop, index.step))
    return index is None or index is ... or _is_integer(index)


def _is_integer(x: object) -> bool:
    return type(x) is int or issubclass(type(x), np.integer)


def _restored(array: Array, is_scalar: bool) -> DeviceArray:
    return DeviceArray._upload(array, runtime.whole_on(runtime.find_device(None)), is_scalar)


def refuse_foreign_array(x: object, where: str) -> None:
    """Raise for an array that would otherwise pass for a constant, and never be compiled."""
    if isinstance(x, tracing.TracedArray):
        x._concrete("an argument", "")
    elif type(x) is np.ndarray:
        advice = "Convert it to a bool, integer, float or complex dtype, or mark its field Static."
        raise located(
            UnsupportedError(f"{where} has dtype {x.dtype}, which cannot compile. {advice}")
        )
    elif hasattr(type(x), "__dlpack__"):
        name = f"{type(x).__module__}.{type(x).__name__}"
        way = "zymase.to_device" if exchange.is_foreign(x) else "np.asarray"
        raise located(UnsupportedError(f"{where} is a {name}. Convert it with {way}."))
