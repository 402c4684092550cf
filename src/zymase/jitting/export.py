"""The module that `.lower()` shows: only arrays go in and out, and all else is a constant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.hlo import Function, Value
from zymase.jitting.capture.recording import Recording
from zymase.objects import Kind, Node, kind_of
from zymase.passes.dynamic_shapes import with_dynamic_ops
from zymase.passes.effects import without_checks, without_implicit_effects
from zymase.passes.simplify import simplify


def exported(recording: Recording) -> Function:
    """Finish the open trace. Its results are the result's arrays, then what the function wrote."""
    call, outcome, host = recording.call, recording.outcome, recording.trace.host
    returned, *assigned = outcome.graph.root.children.values()
    results = [tracing.value_of(x) for x in _arrays(recording, returned)]
    results += [given.buffer.read() for given in recording.written]
    results += [tracing.value_of(x) for node in assigned for x in _arrays(recording, node)]
    if hlo.dims.symbols_in([x.shape for x in results]) & recording.trace.sizes.keys():
        problem = "a module cannot return an array whose length depends on traced values"
        raise located(TraceError(f"{problem}. Keep the full shape, with np.where(mask, x, y)."))
    every = recording.trace.builder.function.body.args
    traced = hlo.verify(recording.trace.function(results), "tracing")
    passed = [given.value for given in recording.inputs if given.source in call.arguments]
    captured = {g.value: g.source.obj for g in recording.inputs if isinstance(g.source, Node)}
    drawn = dict(host.arguments)
    inputs = [node.obj for node in recording.host_inputs]

    def draw() -> list[Any]:
        values = host.evaluate(inputs)
        assert values is not None
        host.run_effects(values)
        return [np.asarray(values[slot.number]) for slot in drawn.values()]

    def body(*args: Value) -> list[Value]:
        values = dict(zip(passed, args, strict=True))
        if host.has_effects:
            values |= zip(drawn, hlo.callback(draw, [], [v.type for v in drawn]), strict=True)
        return traced(*(values[v] if v in values else hlo.constant(captured[v]) for v in every))

    function = simplify(without_checks(hlo.build(body, [value.type for value in passed])))
    silent = without_implicit_effects(function)
    return with_dynamic_ops(function if silent is function else simplify(silent))


def _arrays(recording: Recording, node: Node, above: tuple[Node, ...] = ()) -> Iterator[Any]:
    """The arrays in a part of the outcome, once for each place in which they stand."""
    source = recording.outcome.references.get(node, node)
    if source.kind is not None:
        x = recording.stand_ins.get(source, source.obj)
        if kind_of(x) not in Kind.HOST | Kind.FOREIGN and hasattr(x, "dtype"):
            yield x
    elif source not in above:
        for child in source.ordered_children():
            yield from _arrays(recording, child, (*above, source))
