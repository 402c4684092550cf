"""The device memory behind a `DeviceArray` and its views."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo, runtime
from zymase.hlo import DType, TensorType, Value
from zymase.jitting.program import Program
from zymase.runtime import DeviceBuffer, Place
from zymase.tracing import Layout
from zymase.tracing.arrays.strided import views_between
from zymase.tracing.arrays.views import Slice, View, read_through, write_through


@dataclasses.dataclass(eq=False, slots=True)
class Spec:
    """All about a `DeviceArray` but its contents. Arrays that are alike share one."""

    layout: Layout
    dtype: DType
    place: Place
    is_whole: bool
    """Whether the array is its storage as that lies, and not another view of it."""
    writeable: bool
    is_scalar: bool
    """Whether NumPy would give it as a scalar. It is then never written in place."""
    signature: tuple[object, ...] = dataclasses.field(init=False)
    """What a trace depends on."""

    def __post_init__(self) -> None:
        shape, strides = self.layout.shape, self.layout.strides
        self.signature = (shape, strides, self.dtype, self.place, self.writeable, self.is_scalar)


@functools.lru_cache(maxsize=4096)
def whole_spec(tensor: TensorType, place: Place, is_scalar: bool = False) -> Spec:
    layout = Layout.dense(tensor.shape, tensor.dtype.itemsize)
    return Spec(layout, tensor.dtype, place, True, True, is_scalar)


def view_spec(whole: Spec, layout: Layout, dtype: DType, writeable: bool) -> Spec:
    is_whole = layout == whole.layout and dtype == whole.dtype
    place = whole.place if is_whole else _place_of_view(whole, layout)
    return Spec(layout, dtype, place, is_whole, writeable, False)


def _place_of_view(whole: Spec, layout: Layout) -> Place:
    """A view is split along those axes of its storage that it still has, if they divide evenly."""
    place = whole.place
    if not isinstance(place, runtime.Sharding):
        return place
    by_stride = dict(zip(whole.layout.strides, place.split, strict=False))
    split = [
        by_stride.pop(step, ())
        if length % runtime.part_count(place.grid, by_stride.get(step, ())) == 0
        else ()
        for length, step in zip(layout.shape, layout.strides, strict=True)
    ]
    return runtime.sharding(place.grid, split)


class NotReadyError(Exception):
    """An earlier call is still computing an array."""


def ready_array(buffer: DeviceBuffer, may_wait: bool) -> hlo.Array:
    if not may_wait and not buffer.is_ready():
        raise NotReadyError
    return runtime.snapshot(buffer)


_NOTHING = (None, None)


class Storage:
    """A C-order array on a device. A write replaces `contents`, so all views see it.

    On a CPU, a small result stays a NumPy array until PJRT needs it. Neither form is ever changed.
    """

    __slots__ = ("_converted", "contents", "spec")

    contents: DeviceBuffer | hlo.Array
    spec: Spec
    _converted: tuple[object, Any]
    """Some earlier contents, or the present ones, and their other form."""

    def buffer(self) -> DeviceBuffer:
        if type(contents := self.contents) is not np.ndarray:
            return contents
        converted = getattr(self, "_converted", _NOTHING)
        if converted[0] is not contents:
            self._converted = converted = contents, runtime.upload(contents, self.spec.place)
        return converted[1]

    def array(self, may_wait: bool) -> hlo.Array:
        """Of contents that are a buffer."""
        contents, converted = self.contents, getattr(self, "_converted", _NOTHING)
        if converted[0] is not contents:
            self._converted = converted = contents, ready_array(contents, may_wait)
        return converted[1]  # type: ignore[no-any-return]

    def read(self, view: Spec) -> DeviceBuffer:
        """A copy of one view."""
        program, starts = _access(self.spec, view.layout, view.dtype, view.place, writes=False)
        try:
            ((part,),) = program.start([self.buffer(), starts])
        except runtime.DEVICE_ERRORS as error:
            raise runtime.device_failure(error) from None
        return part

    def write(self, view: Spec, new: DeviceBuffer) -> None:
        program, starts = _access(self.spec, view.layout, view.dtype, view.place, writes=True)
        try:
            new = runtime.upload(new, view.place) if type(new) is np.ndarray else new
            ((self.contents,),) = program.start([self.buffer(), starts, new])
        except runtime.DEVICE_ERRORS as error:
            raise runtime.device_failure(error) from None


@functools.lru_cache(maxsize=2048)
def _access(
    whole: Spec, layout: Layout, dtype: DType, place: Place, writes: bool
) -> tuple[Program, DeviceBuffer]:
    """The program that reads or writes a view, and the position that it takes."""
    views = views_between(whole.layout, whole.dtype, layout, dtype)
    sizes = whole.layout.shape
    corner = [0] * len(sizes)
    if views and isinstance(views[0], Slice):
        # The position is an argument, so that every row or batch shares one executable.
        ranges = views[0].ranges
        corner = [min(r[0], r[-1]) for r in ranges]
        sizes = tuple(abs(r[-1] - r[0]) + 1 for r in ranges)
        views[0] = Slice(tuple(range(sizes[a])[:: r.step] for a, r in enumerate(ranges)))
    written = TensorType(layout.shape, dtype) if writes else None
    base = TensorType(whole.layout.shape, whole.dtype)
    program = _view_program(base, sizes, tuple(views), written, whole.place, place)
    everywhere = runtime.whole_on(runtime.device_of(whole.place))
    return program, runtime.upload(np.array(corner, hlo.INDEX), everywhere)


@functools.lru_cache(maxsize=256)
def _view_program(
    base: TensorType,
    sizes: hlo.Shape,
    views: Sequence[View],
    written: TensorType | None,
    place: Place,
    view_place: Place,
) -> Program:
    def body(whole: Value, corner: Value, new: Value | None = None) -> list[Value]:
        starts = [hlo.reshape(hlo.slice_(corner, [a], [a + 1]), ()) for a in range(whole.ndim)]
        block = hlo.dynamic_slice(whole, starts, sizes)
        if new is None:
            return [read_through(block, views)]
        return [hlo.dynamic_update_slice(whole, write_through(block, views, new), starts)]

    types = [base, TensorType((len(sizes),), hlo.INDEX), *([written] if written else [])]
    device = runtime.device_of(place)
    return Program(
        hlo.build(body, types),
        device,
        donated={0: 0} if written else None,
        arg_places=[place, runtime.whole_on(device), view_place][: len(types)],
        result_places={0: place if written else view_place},
    )


def moved(buffer: DeviceBuffer, tensor: TensorType, source: Place, target: Place) -> DeviceBuffer:
    """A copy at another place of the same device or mesh."""
    return _copy_program(tensor, source, target).run([buffer])[0][0]


@functools.lru_cache(maxsize=256)
def _copy_program(tensor: TensorType, source: Place, target: Place) -> Program:
    identity, device = hlo.build(lambda x: [x], [tensor]), runtime.device_of(source)
    return Program(identity, device, arg_places=[source], result_places={0: target})
