"""Turns the executable's results into the objects that the plain function would have given."""

import collections
import copy
import dataclasses
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo, runtime
from zymase.hlo import Value
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.storage import whole_spec
from zymase.jitting.capture.overlap import Group
from zymase.jitting.capture.recording import Recording
from zymase.numpy_ops.random_generators import TracedGenerator
from zymase.objects import Node
from zymase.runtime import DeviceBuffer, Place
from zymase.tracing import (
    Buffer,
    HostNumber,
    Layout,
    TracedArray,
    TracedScalar,
    real_view,
    value_of,
)
from zymase.tracing.arrays.mixed import TAGS, MixedScalar, Variant
from zymase.tracing.host import Freezer, HostCalls, HostObject, Journal, Thaw
from zymase.tracing.regions import Candidate, Choices, Identities, is_whole


class Run(NamedTuple):
    """What one call has to hand."""

    objects: Sequence[Any]
    host: Sequence[Any]
    results: Sequence[DeviceBuffer]
    places: Sequence[Place]
    shared: dict[Hashable, Any]
    journal: Journal


Maker = Callable[[Run], Any]
_NUMBERS = -(2**62)
"""A key of `Run.shared` that no result or constant has."""


class Fresh(NamedTuple):
    """The maker of an array or a scalar that is one result, and shares its memory with nothing."""

    index: int  # type: ignore[assignment]
    type: hlo.TensorType
    on_device: bool
    is_scalar: bool

    def __call__(self, run: Run) -> Any:
        buffer = run.results[self.index]
        if not self.on_device:
            array = runtime.download(buffer)
            return array[()] if self.is_scalar else array
        return DeviceArray._of(
            buffer, whole_spec(self.type, run.places[self.index], self.is_scalar)
        )


@dataclasses.dataclass
class FromHost:
    """The maker of an object that a host call gave, or of text."""

    thaw: Thaw
    indices: Sequence[int]

    def __call__(self, run: Run) -> Any:
        return self.thaw(run.journal, (runtime.download(run.results[i]) for i in self.indices))


class Outputs:
    """Chooses the traced function's results, and a maker for each leaf of the outcome.

    A maker keeps nothing of the trace.
    """

    def __init__(self, recording: Recording, whole: Place) -> None:
        self.values: list[Value] = []
        self.for_host: list[int] = []
        """The results that the host reads."""
        self._whole = whole
        self._sources = {given.buffer: given.source for given in recording.inputs}
        self._memories: dict[Buffer, Maker] = {}
        call, outcome = recording.call, recording.outcome
        arrays = [leaf.obj for leaf in outcome.leaves if isinstance(leaf.obj, TracedArray)]
        for node in outcome.graph.nodes if recording.trace.sizes else ():
            if symbols := vars(type(node.obj)).get("_zymase_symbols"):
                hlo.dims.require_exact(symbols(node.obj), cause="a pullback that is returned")
        self._users = collections.Counter(array._buffer for array in arrays)
        self._leaving = {(x._buffer, x._layout, x._dtype): x for x in arrays}
        self._views: dict[int, tuple[TracedArray, Maker]] = {}
        self._returned, self._stand_ins = set(self._users), recording.stand_ins
        for array in arrays:
            self._users.update(x.buffer for x in self._candidates(array._buffer) if x.buffer)
        self._twins = self._find_twins(arrays) if HostCalls.current().will_run else {}
        self._users.update(x._buffer for twins in self._twins.values() for x in twins)
        plain = [leaf.obj for leaf in outcome.leaves if type(leaf.obj) is np.ndarray]
        self._views_of_constants = collections.Counter(id(_owner(array)) for array in plain)
        self._constants: dict[int, Maker] = {}
        placed = [leaf for leaf in call.graph.leaves if type(leaf.obj) is DeviceArray]
        returned = set(outcome.graph.reachable([outcome.result]))
        passed = not call.arguments.isdisjoint(placed)

        def is_on_device(leaf: Node) -> bool:
            is_plain = leaf.in_library_object or (
                leaf.frozen and not isinstance(leaf.obj, TracedArray)
            )
            return not is_plain and (passed or (bool(placed) and leaf not in returned))

        self._numbers: list[Value] = []
        """Those of the chosen arrays. They share one result, which the host reads once."""
        at: list[int] = []
        self._read_numbers = _once(_NUMBERS, lambda r: runtime.snapshot(r.results[at[0]]).tolist())
        listed = {id(x): number for number, x in enumerate(HostCalls.current().listed)}
        self.makers = [
            _also_listed(self._maker(leaf.obj, is_on_device(leaf)), listed.get(id(leaf.obj)))
            for leaf in outcome.leaves
        ]
        self.originals: dict[Node, Maker] = {}
        """For a merged container, gives the caller's own that it is on the path taken, or None."""
        callers = [node.index for node in recording.merged_callers]
        for node in outcome.graph.nodes if callers and HostCalls.current().will_run else ():
            if id(node.obj) in Identities.current().of_copy and node.container:
                self._find_original(node, callers)
        if self._numbers:
            at.append(self._result(hlo.concatenate(self._numbers, 0)))

    def _find_original(self, node: Node, indices: Sequence[int]) -> None:
        which, numbers = Identities.current().number(node.obj), self._read_numbers
        if type(which) is not int or which:
            at = self._flag(value_of(which))
            self.originals[node] = lambda run: (
                run.objects[indices[n - 1]] if (n := numbers(run)[at]) else None
            )

    def _result(self, value: Value, on_device: bool = False) -> int:
        self.for_host += [] if on_device else [len(self.values)]
        self.values.append(value)
        return len(self.values) - 1

    def _maker(self, x: object, on_device: bool) -> Fresh | Maker:
        if type(x) is HostObject:
            thaw = (freezer := Freezer()).add(x)
            return FromHost(thaw, [self._result(operand._read()) for operand in freezer.operands])
        if isinstance(x, HostNumber | TracedGenerator):
            number = x._slot.number
            return lambda run: run.host[number]
        if type(x) is np.ndarray and not on_device and self._views_of_constants[id(_owner(x))] > 1:
            return self._view_of_constant(x)
        if not isinstance(x, TracedArray):
            return _constant(x, self._whole if on_device else None)
        if type(x) is MixedScalar and HostCalls.current().will_run:
            return self._mixed(x, on_device)
        if isinstance(x, TracedScalar):
            if not x._weak:
                return self._array(x._read(), on_device, is_scalar=True)
            index = self._result(x._read())
            return lambda run: runtime.snapshot(run.results[index]).item()
        return self._or_twin(x, on_device)

    def _is_reachable(self, x: Candidate) -> bool:
        return x.buffer in self._sources or x.buffer in self._returned

    def _candidates(self, buffer: Buffer) -> list[Candidate]:
        choice = Choices.current().of_buffer.get(buffer)
        return choice.among(self._is_reachable) if choice and not choice.trace.ended else []

    def _find_twins(self, arrays: Sequence[TracedArray]) -> dict[Buffer, list[TracedArray]]:
        """For each phi that leaves, the earlier ones that may be the same array, which does not."""
        twins: dict[Buffer, list[TracedArray]] = {}
        earlier: dict[Buffer, tuple[TracedArray, set[object]]] = {}
        for x in arrays:
            choice, aliases = Choices.current().of_buffer.get(x._buffer), x._buffer.aliases or ()
            others = [b for b in aliases if b in self._sources or b in self._returned]
            if choice is None or choice.trace.ended or not others or x._buffer in earlier:
                continue
            if not choice.is_exact_among(self._is_reachable, not self._sources.keys() >= {*others}):
                choice.leave_to_python()
            hidden = choice.memories_beside(self._is_reachable)
            for twin, theirs in (earlier[b] for b in others if b in earlier):
                if hidden & theirs and is_whole(x) and is_whole(twin):
                    twins.setdefault(x._buffer, []).append(twin)
                elif hidden & theirs:
                    choice.leave_to_python()
            earlier[x._buffer] = x, hidden
        return twins

    def _flag(self, number: Value) -> int:
        self._numbers.append(hlo.reshape(hlo.convert(number, hlo.INDEX), (1,)))
        return len(self._numbers) - 1

    def _or_twin(self, x: TracedArray, on_device: bool) -> Fresh | Maker:
        own, numbers = self._chosen(x, on_device), self._read_numbers
        twins = [
            (self._flag(Choices.current().are_one(x, twin)), self._chosen(twin, on_device))
            for twin in self._twins.get(x._buffer, ())
            if is_whole(x)
        ]
        if not twins:
            return own
        return lambda run: next((make for i, make in twins if numbers(run)[i]), own)(run)

    def _chosen(self, x: TracedArray, on_device: bool) -> Fresh | Maker:
        """After a branch or a loop, `x` may be an array that the caller can reach another way."""
        olds = {c.number: self._in_place_of(x, c, on_device) for c in self._candidates(x._buffer)}
        new = self._own(x, on_device)
        if not any(olds.values()):
            return new
        choice = Choices.current().of_buffer[x._buffer]
        position, numbers = self._flag(choice.number_among(self._is_reachable)), self._read_numbers
        return lambda run: (olds.get(numbers(run)[position]) or new)(run)

    def _in_place_of(self, x: TracedArray, old: Candidate, on_device: bool) -> Fresh | Maker | None:
        """What `x` is if the phi that it views is `old`."""
        layout, buffer = old.layout, old.buffer
        assert buffer is not None
        if not is_whole(x):
            if layout.strides != x._buffer.layout.strides:
                if HostCalls.current().will_run:
                    Choices.current().of_buffer[x._buffer].leave_to_python()
                return None
            shifts = (*layout.shifts, *x._layout.shifts)
            layout = x._layout.shifted(layout.offset)._replace(shifts=shifts)
        elif isinstance(node := self._sources.get(buffer), Node) and layout == buffer.layout:
            given, position = self._stand_ins[node], node.index
            if (given._layout, given.dtype) == (layout, x.dtype):
                return lambda run: run.objects[position]
        view = TracedArray(buffer, layout, x.dtype, writeable=old.writeable and x._writeable)
        view = self._leaving.get((buffer, layout, x.dtype), view)
        return self._chosen(view, on_device)

    def _own(self, x: TracedArray, on_device: bool) -> Fresh | Maker:
        if x._buffer in self._sources or self._users[x._buffer] > 1:
            if id(x) not in self._views:  # A phi that is `x` must give the very same object.
                self._views[id(x)] = x, _once((id(x),), self._view(x, on_device))
            return self._views[id(x)][1]
        if not (x._writeable or on_device) and is_whole(x):  # The code has cleared the flag.
            return self._view(x, on_device)
        is_dense = x._layout.is_contiguous(x.itemsize)
        if on_device or is_dense or x._layout.may_overlap_itself(x.itemsize):
            return self._array(x._read(), on_device)
        order = x._layout.memory_order
        back = hlo.inverse_permutation(order)
        in_memory_order = self._array(hlo.transpose(x._read(), order), False)
        return lambda run: in_memory_order(run).transpose(back)

    def _mixed(self, x: MixedScalar, on_device: bool) -> Maker:
        if not on_device and all(np.dtype(c).kind in "bif" for c in x._union.classes):
            return self._packed(x)
        tag = self._result(x._tag._read())
        makers = {TAGS[cls]: self._maker(Variant(x, cls), on_device) for cls in x._union.classes}
        return lambda run: makers[runtime.snapshot(run.results[tag]).item()](run)

    def _packed(self, x: MixedScalar) -> Maker:
        """The tag, and the number as an int and as a float, in one result: each costs the call."""
        kinds = {TAGS[c]: (c, np.dtype(c).kind == "f") for c in x._union.classes}
        as_float = hlo.bitcast_convert(x._read_as(np.dtype(float)), hlo.INDEX)
        has_ints = not all(is_float for _, is_float in kinds.values())
        as_int = x._read_as(hlo.INDEX) if has_ints else as_float
        words = (hlo.convert(x._tag._read(), hlo.INDEX), as_int, as_float)
        packed = hlo.concatenate([hlo.reshape(word, (1,)) for word in words], 0)
        index, download = self._result(packed), runtime.downloader(packed.type, self._whole)

        def make(run: Run) -> Any:
            tag, whole, real = struct.unpack("qqd", download(run.results[index]).data)
            cls, is_float = kinds[tag]
            return cls(real if is_float else whole)

        return make

    def _array(self, value: Value, on_device: bool, is_scalar: bool = False) -> Fresh | Maker:
        if not hlo.dims.is_variable(value.shape):
            return Fresh(self._result(value, on_device), value.type, on_device, is_scalar)
        index, shape, place = self._result(value), self._evaluated(value.shape), self._whole

        def cropped(run: Run) -> Any:
            array = runtime.snapshot(run.results[index])[tuple(map(slice, shape(run)))]
            return DeviceArray._upload(array, place, False) if on_device else array.copy()

        return cropped

    def _evaluated(self, lengths: Sequence[Any]) -> Callable[[Run], hlo.Shape]:
        """What variable lengths have turned out to be."""
        at = {n: self._flag(hlo.constant(n)) for n in lengths if type(n) is hlo.Dim}
        numbers = self._read_numbers
        return lambda run: tuple([numbers(run)[at[n]] if n in at else n for n in lengths])

    def _view(self, x: TracedArray, on_device: bool) -> Maker:
        """A real view, of an argument or of a result that other views share."""
        memory = self._memory(x._buffer, on_device)
        given, dtype, writeable = x._layout._replace(shifts=()), x.dtype, x._writeable
        starts = [self._flag(start.read()) for start, _ in x._layout.shifts]
        steps, numbers = self._evaluated([step for _, step in x._layout.shifts]), self._read_numbers
        parts = [*map(self._evaluated, (given.shape, given.strides, [given.offset]))]
        is_variable = given.is_variable

        def make(run: Run) -> Any:
            base, layout = memory(run), given
            moved = sum(numbers(run)[i] * step for i, step in zip(starts, steps(run), strict=True))
            if is_variable:
                shape, strides, (offset,) = (part(run) for part in parts)
                layout, moved = Layout(shape, strides, offset * all(shape)), moved * all(shape)
            if type(base) is DeviceArray:
                placed = layout.shifted(moved + base._layout.offset)
                return DeviceArray._view(base._storage, placed, dtype, writeable)
            found = dtype if base.dtype.isnative else dtype.newbyteorder()
            return real_view(base, layout.shifted(moved), found, writeable)

        return make

    def _view_of_constant(self, x: hlo.Array) -> Maker:
        """One of several arrays that a library made while tracing, and that share memory."""
        owner = _owner(x)
        if not owner.flags.owndata or owner.dtype.hasobject:
            return _constant(x, None)
        if id(owner) not in self._constants:
            self._constants[id(owner)] = _once(~len(self._constants), _constant(owner, None))
        memory, layout, dtype = self._constants[id(owner)], Layout.of(x, owner), x.dtype
        writeable = not layout.may_overlap_itself(dtype.itemsize)
        return lambda run: real_view(memory(run), layout, dtype, writeable)

    def _memory(self, buffer: Buffer, on_device: bool) -> Maker:
        source = self._sources.get(buffer)
        if isinstance(source, Group):
            return lambda run: source.memory(run.objects)
        if isinstance(source, Node):
            position = source.index
            return lambda run: run.objects[position]
        if buffer not in self._memories:
            fresh = self._array(hlo.transpose(buffer.read(), buffer.layout.memory_order), on_device)
            self._memories[buffer] = _once(len(self.values), fresh)
        return self._memories[buffer]


def _also_listed(make: Fresh | Maker, number: int | None) -> Fresh | Maker:
    return make if number is None else lambda run: run.journal.replace_appended(number, make(run))


def _once(key: Hashable, make: Fresh | Maker) -> Maker:
    def once(run: Run) -> Any:
        if key not in run.shared:
            run.shared[key] = make(run)
        return run.shared[key]

    return once


def _owner(array: hlo.Array) -> hlo.Array:
    return array.base if type(array.base) is np.ndarray else array


def _constant(x: object, place: Place | None) -> Maker:
    """An array that a library made while tracing. Each call gets its own."""
    if type(x) is DeviceArray:
        place = x._spec.place
    dtype = np.asarray(x).dtype
    if place is not None and dtype in hlo.ELEMENT_NAMES:
        contents, is_scalar = np.array(x), isinstance(x, np.generic)
        return lambda run: DeviceArray._upload(contents, place, is_scalar)
    kept = copy.copy(x)
    return lambda run: copy.copy(kept)
