"""Traces one call: stands traced values in for its leaves, runs it, and sees what came of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import Error, TraceError
from zymase.hlo import TensorType, Value
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.capture import threads
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.interrupts import Shield
from zymase.jitting.capture.overlap import Group
from zymase.jitting.capture.plans import Plan, Planner
from zymase.jitting.capture.refusals import (
    refuse_context_changes,
    refuse_traced_text,
    refusing_unseen_changes,
)
from zymase.jitting.capture.variable import Axes, VariableArrays
from zymase.jitting.options import Options, applied, collecting, combined
from zymase.numpy_ops.random_generators import stand_in_for_generator
from zymase.numpy_ops.ufuncs.float_errors import raised_float_errors
from zymase.objects import (
    INSTANCE,
    Graph,
    Key,
    Kind,
    Node,
    Outcome,
    Reads,
    Transaction,
    are_all,
    kind_of,
    observing,
)
from zymase.runtime import Grid
from zymase.tracing import (
    Buffer,
    HostNumber,
    Layout,
    Slot,
    State,
    TracedArray,
    TracedScalar,
    host,
    sizes,
)
from zymase.tracing.checks import FloatErrors
from zymase.tracing.host import HostCalls, HostObject, Suspended
from zymase.tracing.regions import Copies, Identities, LastResort, Variables
from zymase.tracing.sizes.lists import Lists


class Input(NamedTuple):
    """An argument of the traced function that an array of the call supplies."""

    source: Node | Group
    value: Value
    """It is padded if the array has variable axes."""
    buffer: Buffer
    initial: Value
    """What the buffer holds at the start."""


@contextlib.contextmanager
def _fixing_lengths(plan: Plan) -> Iterator[None]:
    try:
        yield
    except hlo.NeedsExactSize as need:
        error = sizes.refusal(need)
        if (knowledge := sizes.with_exact(plan.host, need)) == plan.host:
            raise error from None
        raise tracing.Retrace(plan, error, host=knowledge) from None


@contextlib.contextmanager
def record(
    walk: Callable[[Collection[int], Reads], Call], plan: Plan, planner: Planner, options: Options
) -> Iterator[Recording]:
    """Trace a call. Inside `with` the trace is still open; after it the user's objects are back."""
    with (
        _fixing_lengths(plan),
        Shield() as shield,
        collecting() as met,
        contextlib.ExitStack() as exclusive,
        tracing.Trace() as trace,
    ):
        exclusive.enter_context(threads.exclusively())
        calls = planner.host_calls = HostCalls.current()
        calls.knowledge, calls.will_run = plan.host, planner.will_run
        planner.package_calls = frontend.PackageCalls.current()
        planner.last_resort, planner.lists = LastResort.current(), Lists.current()
        call = walk(plan.host.on_host - plan.host.in_trace, plan.reads)
        call.refuse_foreign_arrays()
        planner.sizes, changing = sizes.Sizes.current(), planner.changing(call, plan)
        is_on_mesh = isinstance(options.device, Grid) or any(
            type(leaf.obj) is DeviceArray and isinstance(leaf.obj.device, Grid)
            for leaf in call.graph.leaves
        )
        planner.sizes.bucket = None if is_on_mesh else planner.bucket
        variable = (
            planner.variable_axes(call) if planner.sizes.bucket or not planner.will_run else {}
        )
        recording = Recording(call, plan, changing, variable, trace)
        caller, loops = tracing.Caller.current(), tracing.RolledLoops.current()
        loops.plan, loops.unrolled = plan, plan.unrolled
        transaction = Transaction(call.graph, recording.stand_ins, on_exposed=threads.note_original)
        try:
            if not (transaction.exposed or call.scopes.reporting or call.scopes.unfollowed):
                exclusive.close()
            caller.package, caller.visible = (
                call.package,
                set(map(id, transaction.objects.values())),
            )
            caller.buffers = {given.buffer for given in recording.inputs}
            caller.scopes = call.scopes.inner
            caller.identify = functools.partial(recording.identify, transaction)
            caller.original = lambda x: getattr(transaction.inputs.get(id(x)), "obj", None)
            caller.as_input = functools.partial(recording.as_input, transaction)
            caller.given_for = transaction.given_for
            caller.edited = functools.partial(_edited, transaction)
            written_by_libraries: list[Node] = []
            try:
                with (
                    applied(options),
                    recording.observing_attributes(transaction),
                    frontend.converting(plan.converted | frontend.called_unseen(call.graph)),
                    frontend.intercepting(),
                    frontend.tripwires(frontend.ported_methods(), frontend.tripped),
                    refusing_unseen_changes(call, transaction) as written_by_libraries,
                    recording.reader.recording(call.graph, call.scopes, frontend.tripped),
                ):
                    result = shield.exposed(lambda: _run(call, *transaction.root))
            except (Exception, SystemExit, Suspended) as error:
                recording.end_in(error, transaction)
            else:
                recording.end_with(result, transaction)
            recording.options = combined(met)
            yield recording
        finally:
            caller.forget()
            loops.forget_values()
            calls.finishers.clear()
            transaction.roll_back()
        recording.is_reusable = not (
            recording.is_cut_short
            or calls.ran_now
            or recording.float_errors != raised_float_errors()
            or not recording.outcome.is_repeatable
            or written_by_libraries
            or transaction.changed_read_only_objects()
        )


def _run(
    call: Call, args: Sequence[object], kwargs: Mapping[str, object], function: object
) -> object:
    """Call the function. An error that tracing has caused says so, or asks for another trace."""
    try:
        result = frontend.callee(function)(*args, **kwargs)
        Copies.current().refuse_changes()
        refuse_context_changes(call)
    except Exception as raised:
        error = tracing.explained(raised)
        error = tracing.RolledLoops.current().blame(error) if isinstance(error, Error) else error
        if error is raised:
            raise
        raise error from None
    return result


class Recording:
    outcome: Outcome
    options: Options
    """Combined with those of the compiled functions that it calls."""
    is_reusable: bool
    """False if it had an effect on a library's object, which only tracing again can repeat."""

    def __init__(
        self,
        call: Call,
        plan: Plan,
        changing: set[int],
        variable: Mapping[Node, Axes],
        trace: tracing.Trace,
    ) -> None:
        self.call, self.plan, self.trace = call, plan, trace
        self.reader, self.float_errors = frontend.Reader.current(), raised_float_errors()
        FloatErrors.current().raised = self.float_errors
        self.attributes: dict[Node, set[str]] = {}
        """Those that the code used, of each instance of which it did not use them all."""
        self.inputs: list[Input] = []
        self.host_inputs: list[Node] = []
        self.stand_ins: dict[Node, Any] = {}
        self.is_cut_short = False
        """Whether the program ends in a trap or an error, before the function returns."""
        self.error: BaseException | None = None
        self.locked: list[Node] = []
        """The caller's arrays that the function made read-only."""
        self.merged_callers: list[Node] = []
        """See `Identities`."""
        self.variable = VariableArrays(self._input)
        self._make_stand_ins(changing, variable)

    @contextlib.contextmanager
    def observing_attributes(self, transaction: Transaction) -> Iterator[None]:
        nodes = () if self.call.scopes.bypasses_attributes else self.call.graph.nodes
        given = {node: transaction.objects[node] for node in nodes if node.container is INSTANCE}
        with observing(given.values()) as used:
            yield
        found = ((node, used[id(x)]) for node, x in given.items())
        self.attributes = {node: names for node, names in found if not are_all(names)}

    def end_with(self, result: object, transaction: Transaction) -> None:
        self.outcome = Outcome(transaction, result, repeats=True)
        refuse_traced_text(self.outcome)
        Variables.current().refuse_escapes(self.outcome.graph)
        self.merged_callers = [transaction.inputs[id(x)] for x in Identities.current().callers]
        self.locked = [
            node
            for node, x in self.stand_ins.items()
            if type(x) is TracedArray and not x._writeable and _is_writeable(node.obj)
        ]
        for node in self.outcome.key_nodes:
            self.identify(transaction, transaction.objects[node])
        arrays = (leaf.obj for leaf in self.outcome.leaves if type(leaf.obj) is TracedArray)
        returned = {array._buffer for array in arrays}
        for finish in HostCalls.current().finishers:
            finish(returned)

    def end_in(self, error: BaseException, transaction: Transaction) -> None:
        """Keep the program up to here, if that has something to do before it fails. Else raise."""
        calls = HostCalls.current()
        is_own = isinstance(error, SystemExit) or host.is_the_programs_own(error)
        # A check may fail first, and Python would then raise that error and not this one.
        calls.has_effects |= any(op.kind == hlo.CHECK for op in self.trace.builder.block.walk())
        has_work = calls.has_effects or calls.has_traps or host.holds_live_value(error)
        if type(error) is Suspended:
            problem = f"the result of {error} is needed here, and cannot be learned by running"
            error = TraceError(f"{problem}. Give its type with zymase.callback.")
        elif calls.will_run and (self.plan.ends_in_error or (is_own and has_work)):
            self.error = None if calls.has_traps else error
        else:
            raise error
        for finish in calls.finishers:
            finish(())
        host.raise_at_run_time(error, keeps_traceback=True)
        self.is_cut_short = True
        self.outcome = Outcome(Transaction(Graph((), Kind.NONE)), None)

    def identify(self, transaction: Transaction, x: object) -> int:
        """`id(x)` as the plain function sees it. The trace then holds for that object only."""
        node = transaction.inputs.get(id(x))
        if node is None:
            return id(x)
        program = self.trace.host
        return int(program.pin(program.compute(id, self._input(node, node.obj))))

    def as_input(self, transaction: Transaction, x: object) -> Slot:
        return self._input(transaction.inputs[id(x)], None)

    def _input(self, node: Node, example: object) -> Slot:
        self.host_inputs.append(node)
        return self.trace.host.input(example)

    def _make_stand_ins(self, changing: set[int], variable: Mapping[Node, Axes]) -> None:
        call, plan = self.call, self.plan
        for group in plan.groups:
            buffer = self._buffer(group, group.whole, group.dtype)
            for index, layout in zip(group.members, group.layouts, strict=True):
                node = call.graph.nodes[index]
                dtype, writeable = node.obj.dtype, _is_writeable(node.obj)
                self.stand_ins[node] = TracedArray(buffer, layout, dtype, writeable=writeable)
        for node in call.graph.leaves:
            x, kind, passed = node.obj, kind_of(node.obj), node in call.arguments
            if node in self.stand_ins:
                continue
            if kind in Kind.RANDOM:
                self.stand_ins[node] = stand_in_for_generator(self._input(node, x))
            elif kind in Kind.FOREIGN | Kind.OTHER:
                as_input = functools.partial(self._input, node, None)
                self.stand_ins[node] = HostObject._of_input(x, as_input)
            elif node.has_identity:
                axes = variable.get(node, {}).items()
                free = {axis: kin for axis, kin in axes if (node.keys, axis) not in plan.host.exact}
                self.stand_ins[node] = self._array(node, passed or node.index in changing, free)
            elif passed and kind is Kind.SCALAR and plan.numbers == "traced":
                self.stand_ins[node] = TracedScalar(self._buffer(node, Layout((), ()), x.dtype))
                sizes.Sizes.current().has_traced_scalars = True
            elif node.index in changing or (
                passed and kind is Kind.SCALAR and plan.numbers == "on host"
            ):
                self.stand_ins[node] = number = HostNumber(self._input(node, x))
                self.trace.host.changed.update([number._slot.number] * (node.index in changing))

    def _array(self, node: Node, unknown: bool, variable: Axes) -> TracedArray:
        x = node.obj
        on_device = type(x) is DeviceArray
        layout = x._layout._replace(offset=0) if on_device else Layout.of(x)
        layout = self.variable.layout(node, variable) if variable else layout
        contents = (
            None if unknown or variable or on_device or not x.dtype.isnative else np.asarray(x)
        )
        buffer = self._buffer(node, layout, x.dtype.newbyteorder("="), contents)
        if on_device and x._is_scalar:
            return TracedScalar(buffer)
        return TracedArray(buffer, layout, buffer.dtype, (), contents, _is_writeable(x))

    def _buffer(
        self, source: Node | Group, layout: Layout, dtype: hlo.DType, known: hlo.Array | None = None
    ) -> Buffer:
        shape = tuple(hlo.dims.upper_bound(n, self.trace.sizes) for n in layout.shape)
        padded = TensorType(shape, dtype)
        value = self.trace.builder.argument(padded)
        initial = hlo.resize(value, layout.shape)
        buffer = Buffer(State(initial, known), dtype, layout)
        self.inputs.append(Input(source, value, buffer, initial))
        return self.inputs[-1].buffer

    def forget_objects(self) -> None:
        """Let go of this call's objects: the outcome, which is kept, refers to the graph."""
        for node in (*self.call.graph.nodes, *self.outcome.graph.leaves):
            node.obj = None

    @property
    def written(self) -> list[Input]:
        inputs = () if self.is_cut_short else self.inputs
        return [given for given in inputs if given.buffer.state.value is not given.initial]


def _edited(transaction: Transaction, x: object) -> tuple[dict[Key, Any], list[Key]]:
    node = transaction.inputs.get(id(x))
    return transaction.edit(node)[1:] if node and node.is_mutable else ({}, [])


def _is_writeable(x: Any) -> bool:
    return bool(x._writeable if type(x) is DeviceArray else x.flags.writeable)
