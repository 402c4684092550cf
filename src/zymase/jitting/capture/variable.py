"""The arrays of a call whose axes have variable lengths."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zymase import hlo, runtime, tracing
from zymase.hlo import Shape, Symbol
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.objects import Node
from zymase.tracing import Layout, Slot, sizes

Axes = Mapping[int, Hashable]
"""The axes that have changed. Those that have always been equal have equal entries."""


def _layout(x: Any) -> Layout:
    return x._layout if type(x) is DeviceArray else Layout(x.shape, x.strides)


def _arrangement(x: Any) -> Hashable:
    """What decides whether NumPy makes a view or a copy: the order of the axes, and their gaps."""
    layout = _layout(x)
    if layout.is_contiguous(x.itemsize):
        return "C"
    if min(layout.strides) <= 0 or layout.may_overlap_itself(x.itemsize):
        return None
    shape, strides = layout.transposed(order := layout.memory_order)[:2]
    gaps = [strides[n] != shape[n + 1] * strides[n + 1] for n in range(len(order) - 1)]
    return order, strides[-1], *gaps


def _kind_of(x: Any, axes: Sequence[int]) -> object:
    fixed = [n for axis, n in enumerate(x.shape) if axis not in axes]
    if type(x) is DeviceArray:
        return len(x.shape), fixed, x.dtype, x._writeable, x._spec.place, _arrangement(x)
    flags = x.flags
    return x.ndim, fixed, x.dtype, flags.writeable, "C" if flags.c_contiguous else _arrangement(x)


@dataclass(frozen=True, slots=True)
class Pattern:
    """The guard for such an array. The host program checks the variable lengths."""

    axes: Sequence[int]
    kind: object

    def __call__(self, x: Any) -> bool:
        return _kind_of(x, self.axes) == self.kind


def can_vary(x: Any) -> bool:
    if type(x) is DeviceArray:
        return isinstance(x._spec.place, runtime.Device) and _arrangement(x) is not None
    return type(x) is np.ndarray and x.dtype.isnative and _arrangement(x) is not None


class VariableArrays:
    """Defines the symbols of their lengths, in the trace that is open."""

    def __init__(self, as_input: Callable[[Node, object], Slot]) -> None:
        self._as_input = as_input
        self._shared: dict[Hashable, Symbol] = {}
        self.patterns: dict[Node, Callable[[Any], bool]] = {}

    def layout(self, node: Node, axes: Axes) -> Layout:
        x, host = node.obj, tracing.current_trace().host
        if not tracing.host.HostCalls.current().will_run:
            named = (self._named(str(axes[n])) if n in axes else m for n, m in enumerate(x.shape))
            return Layout.dense(tuple(named), x.itemsize)
        array, shape = self._as_input(node, None), list(x.shape)
        for axis, kin in axes.items():
            slot = host.expect(x.shape[axis], functools.partial(_length, axis), array)
            shape[axis] = self._dim(slot, kin, (node.keys, axis))
        self.patterns[node] = Pattern(tuple(axes), _kind_of(x, tuple(axes)))
        if _arrangement(x) == "C":
            return Layout.dense(tuple(shape), x.itemsize)
        given = _layout(x)
        strides: list[Any] = list(given.strides)
        for inner, outer in itertools.pairwise(given.memory_order[::-1]):
            if given.strides[outer] == given.shape[inner] * given.strides[inner]:
                strides[outer] = shape[inner] * strides[inner]
            else:
                slot = host.expect(strides[outer], functools.partial(_stride, outer), array)
                origins = [(node.keys, axis) for axis in axes]
                symbol = Symbol(1, hlo.dims.UNBOUNDED, origins, example=strides[outer])
                strides[outer] = sizes.of_slot(slot, symbol)
        return Layout(tuple(shape), tuple(strides))

    def _named(self, name: str) -> Any:
        """For a module that leaves us. Nothing pads such an axis, so it needs no bound."""
        if name not in self._shared:
            self._shared[name] = Symbol(1, hlo.dims.UNBOUNDED, [name], name)
        return self._shared[name].dim

    def _dim(self, slot: Slot, kin: Hashable, origin: Hashable) -> Any:
        if kin not in self._shared:
            self._shared[kin] = sizes.in_bucket(slot, origin)
            return self._shared[kin].dim
        symbol, host = self._shared[kin], tracing.current_trace().host
        symbol.origins = [*symbol.origins, origin]
        host.pin(host.compute(int.__eq__, slot, sizes.Sizes.current().slots[symbol]))
        return symbol.dim


def _length(axis: int, x: Any) -> int:
    return int(x.shape[axis])


def _stride(axis: int, x: Any) -> int:
    return _layout(x).strides[axis]


def padded_to(shape: Shape, x: Any) -> hlo.Array:
    """A copy, with zeros behind the elements of each axis."""
    array = np.zeros(shape, x.dtype)
    array[tuple(map(slice, x.shape))] = x
    return array
