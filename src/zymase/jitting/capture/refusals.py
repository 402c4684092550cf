"""Python state and results that a trace would silently get wrong."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

from zymase.errors import TraceError, located
from zymase.jitting.capture.call import Call
from zymase.numpy_ops.random_generators import GLOBAL_GENERATORS
from zymase.objects import Node, Outcome, Snapshot, Transaction
from zymase.tracing import TextMarkers, host


@contextlib.contextmanager
def refusing_unseen_changes(call: Call, transaction: Transaction) -> Iterator[list[Node]]:
    """Raise if the code changes something that has no stand-in, since later calls would not.

    A library may write to the arrays of its own objects. Those are listed afterwards, and stay.
    """
    others = set(threading.enumerate()) - {threading.current_thread()}
    is_alone = all(thread.daemon for thread in others)  # Else a draw may be another thread's.
    shared = [Snapshot(generator) for generator in GLOBAL_GENERATORS.values() if is_alone]
    kept: list[Node] = []
    yield kept
    written = {node: transaction.snapshots[node] for node in transaction.written_atoms()}
    if drawn := [s for s in (*written.values(), *shared) if s.is_generator and s.differs()]:
        for snapshot in drawn:
            snapshot.restore()
        problem = "a library drew random numbers in the trace, which every call would repeat"
        advice = "Draw outside, or call the methods of a NumPy Generator yourself."
        raise located(TraceError(f"{problem}. {advice}"))
    for node in written:
        if not node.in_library_object:
            problem = f"the function writes to {call.name_of(node)}, which cannot be traced"
            raise located(
                TraceError(f"{problem}. Use a plain array of numbers that is not Static.")
            )
        kept.append(node)
        del transaction.snapshots[node]


def refuse_context_changes(call: Call) -> None:
    """A trace runs in a copy of the context, so only host calls can set a variable for good."""
    for node in call.graph.nodes:
        if type(node.obj) is ContextVar and node.container:
            (before,) = node.children.values()
            if node.obj.get(None) is not before.obj:
                host.keep_on_host(node.obj)
                problem = f"the function sets the context variable {call.name_of(node)} for good"
                raise located(TraceError(f"{problem}. Reset it, or set it outside."))


def refuse_traced_text(outcome: Outcome) -> None:
    """Raise if the function returns or stores a string in which it formatted a traced value."""
    TextMarkers.current().refuse_unfilled()
    for node in outcome.graph.nodes:
        if TextMarkers.are_in(node.obj) or (type(node.obj) is str and "TracedArray(" in node.obj):
            problem = "the function gives text that code which we cannot rewrite made of an array"
            advice = "Return the value, and format it outside."
            raise located(TraceError(f"{problem}. {advice}"))
