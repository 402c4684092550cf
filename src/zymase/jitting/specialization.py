"""One trace of a compiled function: when it holds, and how to run it."""

from collections.abc import Sequence
from typing import Any

from zymase import hlo, runtime
from zymase.hlo.rewrite import without_unused_arguments
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.capture import threads
from zymase.jitting.capture.overlap import Group, overlapping
from zymase.jitting.capture.recording import Input, Recording
from zymase.jitting.execution import guards
from zymase.jitting.execution.outputs import Outputs
from zymase.jitting.execution.runner import Argument, Runner, runner
from zymase.jitting.program import Program
from zymase.jitting.report import Report
from zymase.objects import Kind, Node, kind_of
from zymase.passes.float_errors import with_origins_found
from zymase.passes.simplify import simplify
from zymase.tracing import Retrace
from zymase.tracing.checks import FloatErrors
from zymase.tracing.host import HostCalls
from zymase.tracing.regions import LastResort
from zymase.tracing.sizes import Sizes


class Specialization:
    """Made while the recording's trace is open. `compile` must follow."""

    match: guards.Matcher
    """If this trace holds for a call, what `run` takes."""
    run: Runner

    def __init__(self, recording: Recording) -> None:
        self._options = options = recording.options
        self._device = recording.call.device(options.device)
        self._whole = runtime.whole_on(self._device)
        outputs = Outputs(recording, self._whole)
        written = recording.written
        values = outputs.values + [given.buffer.read() for given in written]
        self._host = recording.trace.host
        calls = HostCalls.current()
        self.knowledge, self.assumed, self.warnings = (
            calls.knowledge.lasting,
            calls.assumed,
            calls.warnings,
        )
        self._decided = [f"the {x.kind} at {x.line}" for x in LastResort.current().counts]
        self.error, self._ignored = recording.error, FloatErrors.current().ignored
        self._host_inputs = [node.index for node in recording.host_inputs]

        results = {given.value: i for i, given in enumerate(written, len(outputs.values))}
        arguments = {
            given.value: self._argument(given, recording.call.objects, results.get(given.value))
            for given in recording.inputs
        }
        for value, slot in self._host.arguments.items():
            arguments[value] = Argument(slot, value.type, self._whole, False, None)
        traced = recording.trace.function(values, is_final=True)
        every = [arguments[value] for value in recording.trace.builder.function.body.args]
        self._uncompiled = traced, every, outputs
        sizes = Sizes.current()
        self.variable_axes = sizes.bucketed
        self.capacities: list[int] = [symbol.high for symbol in sizes.bucketed]
        self._length_slots = [sizes.slots[symbol].number for symbol in sizes.bucketed]

        leaves = recording.call.graph.leaves
        self._arrays = [
            n.index for n in leaves if n.has_identity and kind_of(n.obj) in Kind.ARRAY | Kind.DEVICE
        ]
        compared = [given for given in recording.inputs if given.buffer.compared]
        self._written = {i for given in written + compared for i in _members(given)}
        # A write may vanish once its group is one buffer, and the group must not vanish with it.
        self._written.update(*(group.members for group in recording.plan.groups))
        self._groups = recording.plan.groups
        if self._written:
            groups = overlapping(recording.call.objects, self._arrays, self._written)
            if groups != self._groups:
                raise Retrace(recording.plan, groups=groups)
        self.observed = {
            given.source: given.source.obj.tobytes()
            for given in recording.inputs
            if given.buffer.observed and isinstance(given.source, Node)
        }
        """The captured arrays whose contents the trace used, with those contents."""

    def _argument(self, given: Input, objects: Sequence[object], result: int | None) -> Argument:
        source = given.source
        array = source.memory(objects) if isinstance(source, Group) else source.obj
        on_device = type(array) is DeviceArray
        place = array._spec.place if on_device else self._whole
        if given.initial is given.value:
            return Argument(source, given.value.type, place, on_device, result)
        if on_device and result is not None:
            raise hlo.NeedsExactSize(given.initial.shape, cause="a write to a DeviceArray")
        return Argument(source, given.value.type, place, False, result, is_padded=True)

    def lengths(self, objects: Sequence[Any]) -> tuple[int, ...]:
        """Those of the variable axes, in a call that `match` has taken."""
        return tuple([objects[-1][number] for number in self._length_slots])

    def compile(self, recording: Recording, seconds: dict[str, float]) -> None:
        """`seconds` is where the stages note their times."""
        traced, every, outputs = self._uncompiled
        del self._uncompiled  # Keep neither the modules nor the objects of this first call alive.
        keep = [argument.result is not None for argument in every]
        traced = hlo.verify(traced, "tracing")
        if self._options.checks and (kinds := {*recording.float_errors} - {"under"}):
            traced = with_origins_found(traced, kinds, self._ignored)  # Folding would hide some.
        function, kept = without_unused_arguments(simplify(traced), keep)
        used = [every[position].as_it_lies() for position in kept]
        if any(argument.order for argument in used):
            function = simplify(_with_transposes(function, used))
        waits = outputs.for_host or any(a.result is not None and not a.on_device for a in used)
        self.program = Program(
            function,
            self._device,
            precision=self._options.precision,
            autotune=self._options.autotune,
            donated={i: arg.result for i, arg in enumerate(used) if arg.result is not None},
            expendable={i for i, arg in enumerate(used) if not arg.on_device},  # It is a copy.
            is_on_host=len(outputs.for_host) == len(outputs.values)
            and not any(a.on_device for a in used)
            and bool(waits),
            may_be_on_host=True,
            lendable=[i for i, arg in enumerate(used) if waits and arg.is_lendable],
            is_awaited=bool(waits),
            is_profiled=self._options.is_profiled,
            arg_places=[arg.place for arg in used],
            result_places=dict.fromkeys(outputs.for_host, self._whole),
        )
        self.report = Report(
            function, self.program, self._device, seconds, self._decided, self.capacities
        )
        self.run = runner(
            self.program,
            used,
            outputs.makers,
            recording.outcome,
            self._host,
            not waits,
            recording.locked,
            outputs.originals,
        )
        needed = [*recording.host_inputs, *(a.source for a in used if isinstance(a.source, Node))]
        needed += [recording.call.graph.nodes[i] for i in self._arrays if self._written]
        needed += [
            *recording.merged_callers,
            *recording.outcome.references.values(),
            *(e.node for e in recording.outcome.edits),
        ]
        with threads.LOCK:  # Another thread's trace swaps the code of the functions that it runs.
            self.match = guards.matcher(
                recording.call.graph,
                recording.stand_ins,
                self.observed,
                guards.Read(
                    needed,
                    recording.attributes,
                    recording.reader.keys,
                    recording.reader.constants,
                    recording.float_errors,
                    recording.variable.patterns,
                ),
                guards.Overlaps(self._arrays, self._written, self._groups),
                None if self._host.is_empty else (self._host.evaluate, self._host_inputs),
            )
        self._host.seal()

    def with_host_values(self, objects: list[Any]) -> list[Any]:
        """What `run` takes, for the call that was traced."""
        values = self._host.evaluate([objects[index] for index in self._host_inputs])
        assert values is not None
        return [*objects, values]


def _with_transposes(function: hlo.Function, arguments: Sequence[Argument]) -> hlo.Function:
    """It takes each argument in its `order`, and gives a written one back so."""
    orders = {x.result: x.order for x in arguments if x.order and x.result is not None}

    def body(*args: hlo.Value) -> list[hlo.Value]:
        given = [
            hlo.transpose(x, hlo.inverse_permutation(argument.order)) if argument.order else x
            for x, argument in zip(args, arguments, strict=True)
        ]
        results = enumerate(function(*given))
        return [hlo.transpose(y, orders[i]) if i in orders else y for i, y in results]

    return hlo.build(body, [argument.type for argument in arguments])


def _members(given: Input) -> Sequence[int]:
    return [given.source.index] if isinstance(given.source, Node) else given.source.members
