"""Moves whole structures between the host and a device."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np

from zymase import runtime, tracing
from zymase.errors import hiding_our_frames
from zymase.hlo import Array
from zymase.jitting.arrays.device_array import DeviceArray, refuse_foreign_array
from zymase.jitting.arrays.exchange import foreign_contents, is_foreign
from zymase.objects import Graph, Kind, kind_of
from zymase.runtime import Device, Grid, Place
from zymase.tracing import Operand

_T = TypeVar("_T")
_GENERATORS = Kind.GENERATOR | Kind.TRACED_GENERATOR
_COPIED = Kind.ARRAY | Kind.FOREIGN_ARRAY | Kind.DEVICE | Kind.TRACED | _GENERATORS


if TYPE_CHECKING:

    class _LibraryArray(Protocol):
        def __dlpack__(self) -> object: ...

    class _OnDevice(DeviceArray, Array):  # type: ignore[misc, override]
        """A `DeviceArray`, which may be passed where a function is annotated with an ndarray."""


def copied(obj: object, move: Callable[[Any, str], object]) -> Any:
    """A copy of the structure, with `move(array, path)` in the place of each array."""
    if kind_of(obj) is Kind.SCALAR:
        return move(obj, "")
    graph = Graph(obj, _COPIED, shared=Kind.MUTABLE | Kind.DEVICE)
    if not graph.leaves:
        refuse_foreign_array(obj, "the argument")

    def copy_of(x: object, path: str) -> Any:
        if kind_of(x) in _GENERATORS:
            return copy.deepcopy(x) if isinstance(x, np.random.Generator) else x
        return move(foreign_contents(x) if is_foreign(x) else x, path)

    # SciPy itself could do nothing with a sparse matrix whose entries are on a device.
    return graph.rebuild(
        [n.obj if n.in_library_object else copy_of(n.obj, n.path) for n in graph.leaves]
    )


def placed(x: object, place: Place) -> DeviceArray:
    """A copy of one array, outside a trace."""
    if type(x) is DeviceArray:
        return x._copied_to(place)
    return DeviceArray._upload(np.asarray(x), place, isinstance(x, np.generic))


@overload
def to_device(obj: _LibraryArray, device: Device | Grid | str | None = None) -> _OnDevice: ...
@overload
def to_device(obj: _T, device: Device | Grid | str | None = None) -> _T: ...
@hiding_our_frames
def to_device(obj: object, device: Device | Grid | str | None = None) -> Any:
    """An independent copy of `obj` whose arrays, of NumPy, PyTorch or JAX, are `DeviceArray`s.

    On a `Mesh`, each is whole on every device.
    """
    place = runtime.whole_on(runtime.find_device(device))
    return copied(obj, _in_trace if tracing.active_trace() else lambda x, _: placed(x, place))


@overload
def to_host(obj: _LibraryArray) -> Array: ...
@overload
def to_host(obj: _T) -> _T: ...
@hiding_our_frames
def to_host(obj: object) -> Any:
    """An independent copy of `obj` whose arrays are writable NumPy arrays."""
    return copied(obj, _in_trace if tracing.active_trace() else _on_host)


def _in_trace(x: Operand, path: str) -> Any:
    """All of a compiled function runs in one place."""
    return x if isinstance(x, np.generic) else copy.copy(tracing.as_array(x))


def _on_host(x: object, path: str) -> Any:
    is_scalar = x._is_scalar if type(x) is DeviceArray else isinstance(x, np.generic)
    return np.array(x)[()] if is_scalar else np.array(x)
