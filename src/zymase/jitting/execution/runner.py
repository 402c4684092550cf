"""Generates the function that makes one call: arguments in, the program, writes and results out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo, runtime
from zymase.errors import Error
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.storage import NotReadyError, Storage, ready_array, whole_spec
from zymase.jitting.capture.overlap import Group
from zymase.jitting.capture.variable import padded_to
from zymase.jitting.execution.generated import Source
from zymase.jitting.execution.outputs import Fresh, FromHost, Maker, Run
from zymase.jitting.program import Program
from zymase.objects import Node, Outcome, Pickled
from zymase.runtime import Place
from zymase.tracing import real_view
from zymase.tracing.host import Journal
from zymase.tracing.host_program import HostProgram, Slot

Runner = Callable[..., Any]
"""Takes the call's objects by node index, and after them any values of the host program. An attempt
that follows a trap also gives it the journal."""


class Argument(NamedTuple):
    """An argument of the executable."""

    source: Node | Group | Slot
    type: hlo.TensorType
    place: Place
    on_device: bool
    result: int | None
    """If the function writes it, the result that holds its new value."""
    is_padded: bool = False
    """Whether the array may be shorter than `type`. It then comes by way of the host."""
    order: hlo.Shape | None = None
    """If the executable takes the array transposed, the order of its axes there."""

    def as_it_lies(self) -> Argument:
        """With its axes in the order of its memory, if that spares it a copy."""
        array = self.source.obj if isinstance(self.source, Node) else None
        if type(array) is not np.ndarray or self.is_padded or array.flags.c_contiguous:
            return self
        order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        if not (turned := array.transpose(order)).flags.c_contiguous:
            return self
        return self._replace(type=self.type._replace(shape=turned.shape), order=order)

    @property
    def is_lendable(self) -> bool:
        """Whether it is a NumPy array that the program could read where it lies."""
        source, place = self.source, self.place
        if (
            not isinstance(source, Node)
            or self.on_device
            or self.result is not None
            or self.is_padded
        ):
            return False
        is_cpu = isinstance(place, runtime.Device) and place.platform == "cpu"
        return is_cpu and source.obj.dtype.isnative


def runner(
    program: Program,
    arguments: Sequence[Argument],
    makers: Sequence[Fresh | Maker],
    outcome: Outcome,
    host: HostProgram,
    is_asynchronous: bool,
    locked: Sequence[Node],
    originals: Mapping[Node, Maker],
) -> Runner:
    """The guards have checked each array's type and place, so nothing here does it again."""
    writer = _Writer(program, host, program.can_fail or not is_asynchronous)
    writer.start(arguments, program.addressed, FromHost in map(type, makers))
    writer.write_on_device([a for a in arguments if a.on_device and a.result is not None])
    writer.raise_failure()
    leaves = writer.make(makers, bool(originals))
    writer.write_on_host([a for a in arguments if not a.on_device and a.result is not None])
    writer.add(*(f"objects[{node.index}].setflags(write=False)" for node in locked))
    writer.finish(outcome, dict(zip(outcome.leaves, leaves, strict=True)), originals)
    return writer.define("run", "objects, journal=None")


class _Writer(Source):
    def __init__(self, program: Program, host: HostProgram, waits: bool) -> None:
        super().__init__()
        self._program, self._host, self._waits = program, host, waits
        self._lends = False

    def _call(self, function: Callable[..., object], *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def _array(self, argument: Argument) -> str:
        source = argument.source
        if isinstance(source, Group):
            return self._call(source.memory, "objects")
        assert isinstance(source, Node)
        return f"objects[{source.index}]" + f".transpose({argument.order})" * bool(argument.order)

    def start(
        self,
        arguments: Sequence[Argument],
        addressed: Sequence[int],
        needs_journal: bool,
    ) -> None:
        self.add("host = ()" if self._host.is_empty else "host = objects[-1]")
        if self._host.has_effects:
            self.add(self._call(self._host.run_effects, "host"))
        if self._program.calls_the_user or needs_journal:
            self.add(f"journal = journal or {self._call(Journal)}")
            self.add(f"journal.begin({self.constant(self._host)}, host)")
        # A callback could write to an array that the program is still to read.
        may_lend = self._waits and not self._program.calls_the_user
        self.add("try:")
        if self._program.is_direct:
            parts = list(map(self._in_rows, arguments))
        else:
            parts = [
                self._buffer(each, may_lend, i in addressed) for i, each in enumerate(arguments)
            ]
        buffers = f"[{', '.join(parts)}]"
        buffers += ", journal=journal" * self._program.calls_the_user
        call = f"results, = {self._call(self._program.start, buffers)}"
        if self._program.is_direct and not self._waits:
            buffers = f"[{', '.join(self._buffer(each, False, False) for each in arguments)}]"
            queued = f"results, = {self._call(self._program.start_in_turn, buffers)}"
            self.add(f" try: {call}", f" except {self.constant(NotReadyError)}: {queued}")
        else:
            self.add(f" {call}")
        self.add(
            f"except {self.constant(runtime.DEVICE_ERRORS)} as error:",
            f" raise {self._call(runtime.device_failure, 'error')} from None",
        )

    def _in_rows(self, argument: Argument) -> str:
        """As a row-major NumPy array. One that is written is a copy, unless it is such already."""
        source, tensor = argument.source, argument.type
        if argument.on_device:
            return self._from_device(argument)
        if isinstance(source, Slot):
            return self._call(_checked(tensor, _row_major), f"host[{source.number}]")
        array = self._array(argument)
        if argument.is_padded:
            array = self._call(padded_to, self.constant(tensor.shape), array)
        elif _is_in_rows(argument):
            return array
        copies = "None" if argument.result is None else "True"
        return self._call(np.array, array, self.constant(tensor.dtype), f"copy={copies}, order='C'")

    def _buffer(self, argument: Argument, may_lend: bool, is_addressed: bool) -> str:
        source, tensor, place, on_device, result, is_padded, _ = argument
        if isinstance(source, Slot):
            return self._call(
                _checked(tensor, runtime.uploader(tensor, place)), f"host[{source.number}]"
            )
        array = self._array(argument)
        if is_padded:
            padded = self._call(padded_to, self.constant(tensor.shape), array)
            lend = runtime.lender(tensor, place) if may_lend and result is None else None
            self._lends |= lend is not None
            return self._call(lend or runtime.uploader(tensor, place), padded)
        if on_device:
            name = "a" if result is None else f"w{result}"
            is_at_hand = f"({name} := {array})._spec.is_whole and {self._holds_a_buffer(name)}"
            return f"b if {is_at_hand} else {name}._read()"
        if isinstance(source, Node) and type(source.obj) is not np.ndarray:  # A scalar, a memmap.
            array = self._call(np.asarray, array)
        if isinstance(source, Node) and not source.obj.dtype.isnative:
            return self._call(runtime.upload, array, self.constant(place))
        if is_addressed:
            self._lends, kept = True, f"(lent{source.index} := {self._in_rows(argument)})"
            return self._call(runtime.address_of, kept, self.constant(place))
        lend = runtime.lender(tensor, place) if may_lend and result is None else None
        self._lends |= lend is not None
        return self._call(lend or runtime.uploader(tensor, place), array)

    def _holds_a_buffer(self, name: str) -> str:
        return f"type(b := {name}._storage.contents) is not {self.constant(np.ndarray)}"

    def _from_device(self, argument: Argument) -> str:
        name = "a" if argument.result is None else f"w{argument.result}"
        whole = f"{name}._storage.array({self._waits}) if {self._holds_a_buffer(name)} else b"
        view = self._call(ready_array, f"{name}._read()", str(self._waits))
        array = f"({whole}) if ({name} := {self._array(argument)})._spec.is_whole else {view}"
        return f"({array}){'.copy()' * (argument.result is not None)}"

    def write_on_device(self, written: Sequence[Argument]) -> None:
        """No call comes before the last donated buffer is replaced, so Ctrl-C loses no array."""
        for i in (argument.result for argument in written):
            self.add(f"if w{i}._spec.is_whole: w{i}._storage.contents = results[{i}]")
        for i in (argument.result for argument in written):
            self.add(f"if not w{i}._spec.is_whole: w{i}._write(results[{i}])")

    def raise_failure(self) -> None:
        if self._program.can_fail:
            self.add(f"failure = {self._call(self._program.failure, 'results')}")
            if self._program.calls_the_user:
                self.add("if failure is None and journal.lent: failure = journal.late_change()")
            self.add("if failure is not None:")
            self.add(f" {self._call(self._host.undo_effects, 'host')}", " raise failure")
        elif self._lends:
            self.add(self._call(runtime.wait_for, "results[0]"))

    def make(self, makers: Sequence[Fresh | Maker], needs_run: bool) -> list[str]:
        """Returns the names of the leaves."""
        places = self._program.result_places
        if needs_run or not all(isinstance(maker, Fresh) for maker in makers):
            parts = "objects", "host", "results", self.constant(places), "{}", "journal"
            self.add(f"run = {self._call(Run, *parts)}")
        for number, maker in enumerate(makers):
            leaf = f"leaf{number}"
            if not isinstance(maker, Fresh):
                self.add(f"{leaf} = {self._call(maker, 'run')}")
            elif maker.on_device:  # As `Fresh.__call__`, without the calls.
                spec = self.constant(whole_spec(maker.type, places[maker.index], maker.is_scalar))
                new, kind = self.constant(object.__new__), self.constant(DeviceArray)
                self.add(
                    f"{leaf} = {new}({kind}); {leaf}._storage = s = {self._call(Storage)}",
                    f"{leaf}._spec = s.spec = {spec}; s.contents = results[{maker.index}]",
                )
            else:
                array = f"results[{maker.index}]"
                if not self._program.is_direct:
                    array = self._call(runtime.downloader(maker.type, places[maker.index]), array)
                self.add(f"{leaf} = {array}{'[()]' * maker.is_scalar}")
        return [f"leaf{number}" for number in range(len(makers))]

    def write_on_host(self, written: Sequence[Argument]) -> None:
        written = [x for x in written if not (self._program.is_direct and _is_in_rows(x))]
        # Every result is read before any array changes, so a call that fails changes none.
        for i in (argument.result for argument in written):
            self.add(f"new{i} = {self._call(runtime.snapshot, f'results[{i}]')}")
        for argument in written:
            new = f"new{argument.result}"
            if isinstance(argument.source, Group):
                self.add(self._call(_copy_back, new, self.constant(argument.source), "objects"))
            else:
                array = self._array(argument)
                crop = f"[tuple(map(slice, {array}.shape))]" * argument.is_padded
                self.add(self._call(np.copyto, array, new + crop))

    def finish(
        self, outcome: Outcome, names: dict[Node, str], originals: Mapping[Node, Maker]
    ) -> None:
        """What `Outcome.apply` does."""
        names |= {leaf: f"objects[{node.index}]" for leaf, node in outcome.references.items()}
        unfilled: list[Node] = []

        def items(keys: Sequence[object], nodes: Sequence[Node]) -> str:
            pairs = zip(map(self.constant, keys), map(name_of, nodes), strict=True)
            return "{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}"

        def name_of(node: Node) -> str:
            if node in names:
                return names[node]
            if node.container is None:
                return self.constant(node.obj)
            keys, children, kind = list(node.children), list(node.children.values()), type(node.obj)
            if kind is tuple:
                made = "(" + "".join(f"{name_of(child)}, " for child in children) + ")"
            elif kind in (list, dict):
                made = repr(kind())
            else:
                is_whole = isinstance(node.container, Pickled)
                for child in children * is_whole:  # It may read its parts as it is made.
                    name_of(child)
                    fill()
                given = "{}" if node.is_mutable else items(keys, children)
                made = self._call(node.container.create, self.constant(node.obj), given)
            names[node] = f"n{node.index}"
            self.add(f"{names[node]} = {made}")
            if node in originals:
                names[node] = f"m{node.index}"
                self.add(f"{names[node]} = {self._call(originals[node], 'run')}")
                self.add(f"if {names[node]} is None: {names[node]} = n{node.index}")
            unfilled.extend([node] * node.is_mutable)
            return names[node]

        def fill() -> None:
            while unfilled:
                node = unfilled.pop()
                assert node.container is not None
                keys, children = list(node.children), list(node.children.values())
                new = f"n{node.index}"
                if type(node.obj) is list:
                    self.add(f"{new} += [{', '.join(map(name_of, children))}]")
                elif type(node.obj) is dict:
                    self.add(f"{new} |= {items([key.name for key in keys], children)}")
                else:
                    self.add(self._call(node.container.update, new, items(keys, children)))

        returned, *assigned = outcome.graph.root.children.values()
        result = name_of(returned)
        changes = [
            items(list(edit.changed), list(values.children.values()))
            for edit, values in zip(outcome.edits, assigned, strict=True)
        ]
        fill()
        for (node, _, removed), changed in zip(outcome.edits, changes, strict=True):
            assert node.container is not None
            target = f"objects[{node.index}]"
            self.add(self._call(node.container.update, target, changed, self.constant(removed)))
        self.add(f"return {result}")


def _is_in_rows(argument: Argument) -> bool:
    """The guards make this hold for every call."""
    array = argument.source.obj if isinstance(argument.source, Node) else None
    return (
        type(array) is np.ndarray
        and (array.flags.c_contiguous or bool(argument.order))
        and array.dtype.isnative
        and not argument.is_padded
    )


def _row_major(array: hlo.Array) -> hlo.Array:
    return np.asarray(array, order="C")


def _checked(tensor: hlo.TensorType, put: Callable[[hlo.Array], Any]) -> Callable[[Any], Any]:
    """For a value of the host program, whose type no guard has seen."""

    def upload(value: object) -> Any:
        array = np.asarray(value)
        if array.dtype != tensor.dtype or array.shape != tensor.shape:
            given = hlo.TensorType(array.shape, array.dtype)
            raise Error(f"the executable takes {tensor}, but Python computed {given} for it")
        return put(array)

    return upload


def _copy_back(new: hlo.Array, group: Group, objects: Sequence[Any]) -> None:
    for index, layout in zip(group.members, group.layouts, strict=True):
        if objects[index].flags.writeable:
            np.copyto(objects[index], real_view(new, layout, group.dtype, False))
