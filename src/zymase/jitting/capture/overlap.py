"""Finds the arguments that share memory with a written one. Each such group gets one buffer.

XLA takes its arguments as separate arrays, so a write to one would not show in another that
overlaps it. Which are written shows only in a trace. If one of those overlaps others, the call is
traced again with the group as one argument that covers all their memory, and each as a view of it.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zymase.errors import TraceError, located
from zymase.hlo import Array
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.runtime import ResultMemory
from zymase.tracing import Layout, real_view

_MAX_WORK = 1000


class Group(NamedTuple):
    members: tuple[int, ...]
    """Node indices."""
    layouts: tuple[Layout, ...]
    """Of each member, within the whole."""
    whole: Layout
    dtype: np.dtype[Any]

    def memory(self, objects: Sequence[Any]) -> Any:
        """One array over all that the members cover."""
        first = objects[self.members[0]]
        if type(first) is DeviceArray:
            return DeviceArray._view(first._storage, self.whole, self.dtype)
        return real_view(first, self.whole.shifted(-self.layouts[0].offset), self.dtype, False)


def overlapping(
    objects: Sequence[object], arrays: Sequence[int], written: Collection[int]
) -> tuple[Group, ...]:
    """The groups among the objects at `arrays` that hold one of `written`."""
    owners = [_owner(objects[index]) for index in arrays]
    if None not in owners and len(set(owners)) == len(owners):
        return ()
    by_storage: dict[int | None, list[int]] = {}
    for index in arrays:
        on_device = type(objects[index]) is DeviceArray
        by_storage.setdefault(_owner(objects[index]) if on_device else None, []).append(index)
    found = [*_connected(objects, by_storage.pop(None, [])), *by_storage.values()]
    return tuple(
        _group(objects, sorted(members))
        for members in found
        if len(members) > 1 and any(index in written for index in members)
    )


def _owner(array: Any) -> int | None:
    """What owns the array's memory, if that is evident."""
    if type(array) is DeviceArray:
        return id(array._storage)
    owner = array if array.base is None else array.base
    if type(owner) is not np.ndarray:
        return None
    memory: object = owner.base
    return id(owner) if owner.flags.owndata or type(memory) is ResultMemory else None


def _connected(objects: Sequence[Any], arrays: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in arrays:
        met = [g for g in groups if any(_share(objects[index], objects[other]) for other in g)]
        groups = [group for group in groups if group not in met]
        groups.append([index, *(other for group in met for other in group)])
    return groups


def _share(a: Array, b: Array) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_MAX_WORK))  # type: ignore[arg-type]


def _group(objects: Sequence[Any], members: Sequence[int]) -> Group:
    arrays = [objects[index] for index in members]
    if type(arrays[0]) is DeviceArray:
        storage = arrays[0]._storage
        return Group(
            tuple(members),
            tuple(x._layout for x in arrays),
            storage.spec.layout,
            storage.spec.dtype,
        )
    dtype, size = arrays[0].dtype, arrays[0].itemsize
    bounds = [byte_bounds(array) for array in arrays]
    low, high = min(start for start, _ in bounds), max(end for _, end in bounds)
    layouts = tuple(Layout.of(x).shifted(x.__array_interface__["data"][0] - low) for x in arrays)
    steps = [step for layout in layouts for step in (layout.offset, *layout.strides)]
    if any(x.dtype != dtype or not dtype.isnative for x in arrays) or any(s % size for s in steps):
        message = "a written argument overlaps one of another dtype or alignment. Pass a copy."
        raise located(TraceError(message))
    covering = (x.shape for x in arrays if x.flags.c_contiguous and x.nbytes == high - low)
    whole = Layout.dense(next(covering, ((high - low) // size,)), size)
    return Group(tuple(members), layouts, whole, dtype)
