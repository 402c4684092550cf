"""Traces a function inside a trace, for a transform to rewrite and then put back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.hlo import TensorType, Value
from zymase.objects import Graph, Kind, Node, Outcome, Transaction
from zymase.tracing import LeafType, TracedArray, host
from zymase.tracing.host import HostCalls, Suspended


class InnerCall:
    """`body(copy of graph.root)` as a function of the chosen leaves.

    `body` returns its result, and the values that the transform wants first among the function's
    results. The rest of them are what the call leaves behind: its writes, and the arrays still in
    use. Once the transformed function has been emitted, `commit` takes those and gives the result.
    """

    def __init__(
        self,
        body: Callable[[Any], tuple[Any, Sequence[Value]]],
        graph: Graph,
        chosen: Sequence[Node],
        types: Sequence[TensorType] | None = None,
        runs_once: bool = True,
        batched: bool = False,
        emit: Callable[[hlo.Function, list[Value]], object] = lambda f, inputs: f(*inputs),
    ) -> None:
        """If `body` raises after a host call, `emit` gets the part of the function up to there."""
        self._graph, calls = graph, HostCalls.current()
        emitted, parts = calls.emitted, list[hlo.Function]()
        try:
            self._trace(
                body, chosen, types, tracing.Trace(runs_once=runs_once, batched=batched), parts
            )
        except (Exception, Suspended):
            if parts and calls.emitted > emitted:
                self.function = parts[0]
                emit(self.function, self.inputs())
            raise

    def _trace(
        self,
        body: Callable[[Any], tuple[Any, Sequence[Value]]],
        chosen: Sequence[Node],
        types: Sequence[TensorType] | None,
        trace: tracing.Trace,
        unfinished: list[hlo.Function],
    ) -> None:
        graph = self._graph
        leaf_types = [LeafType.of(leaf.obj) for leaf in chosen]
        with trace:
            args = [trace.builder.argument(t) for t in types or [t.type for t in leaf_types]]
            self.stand_ins = {
                leaf: _stand_in(leaf.obj, t, arg)
                for leaf, t, arg in zip(chosen, leaf_types, args, strict=True)
            }
            transaction = Transaction(graph, self.stand_ins, watches_atoms=False)
            try:
                result, values = body(transaction.root)
                self.outcome = Outcome(transaction, result)
            except (Exception, Suspended) as error:
                if host.holds_live_value(error):  # Its values would not outlive this trace.
                    host.raise_from_inner_trace(error)
                unfinished.append(trace.function([]))
                raise
            finally:
                transaction.roll_back()
            self.written = [
                leaf
                for (leaf, x), arg in zip(self.stand_ins.items(), args, strict=True)
                if x._buffer.state.value is not arg
            ]
            self.closure = trace.finish(values)
        self.outer_reads = trace.outer_reads
        self.count = len(values)
        """How many results `body` asked for."""
        self.function = hlo.verify(self.closure.function, "tracing")
        self._refuse_aliased_writes(trace, args)

    def _refuse_aliased_writes(self, trace: tracing.Trace, args: Sequence[Value]) -> None:
        """A stand-in is a copy, so a write on either side would be missed by the other."""
        if not self.written and not trace.outer_writes:
            return
        body = self.function.body
        used = {*body.results[: self.count], *(value for op in body.ops for value in op.inputs)}
        buffers = {leaf: getattr(leaf.obj, "_buffer", leaf) for leaf in self.stand_ins}
        for (leaf, buffer), arg in zip(buffers.items(), args, strict=True):
            siblings = (n.obj for n, other in buffers.items() if other is buffer and n is not leaf)
            also_reached = leaf in self.written and (
                buffer in trace.outer_reads or any(np.shares_memory(leaf.obj, x) for x in siblings)
            )
            written_outside = buffer in trace.outer_writes
            if also_reached or (written_outside and (arg in used or leaf in self.written)):
                raise located(
                    TraceError(
                        f"the function writes to memory that it reaches both as args{leaf.path} "
                        "and in another way, which a transform cannot follow. Pass a copy."
                    )
                )

    def inputs(self) -> list[Value]:
        """The function's arguments in the current trace: the chosen leaves, then its captures."""
        return [*(tracing.value_of(leaf.obj) for leaf in self.stand_ins), *self.function.captures]

    def flags(self, count: int) -> tuple[list[bool], list[bool]]:
        """Masks for the chosen leaves among the arguments, and for the first `count` results."""
        function = self.function
        return (
            [index < len(self.stand_ins) for index in range(len(function.arg_types))],
            [index < count for index in range(len(function.result_types))],
        )

    def commit(self, results: Sequence[Value]) -> Any:
        """Make the call's effects happen, given the function's results in the current trace."""
        self.closure.commit(results[self.count :])
        for leaf in self.written:
            tracing.assign(leaf.obj, self.stand_ins[leaf])
        return self.apply([leaf.obj for leaf in self.outcome.leaves])

    def apply(self, leaves: Sequence[object]) -> Any:
        """Make the call's assignments to objects, with these for the outcome's leaves."""
        return self.outcome.apply([node.obj for node in self._graph.nodes], leaves, once=True)


def _stand_in(original: Any, leaf_type: LeafType, value: Value) -> TracedArray:
    """An array with the original's strides, so that it makes views and copies where that would."""
    if leaf_type.kind is not Kind.ARRAY:
        return tracing.as_array(leaf_type.holding(value))
    if value.shape != leaf_type.type.shape:
        return tracing.wrap(value)
    layout = tracing.layout_of(original)._replace(offset=0, shifts=())
    buffer = tracing.Buffer(tracing.State(value), value.dtype, layout)
    return TracedArray(buffer, layout, value.dtype, (), writeable=original.flags.writeable)
