"""The lists, dicts, objects and closures that a host call gets copies of, and what it does to them.

A change to a copy is one more result of the call. It is learned and checked like the others, and
the trace then makes the same change to the container that the traced code holds.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zymase.objects import (
    Container,
    Graph,
    Key,
    Kind,
    Node,
    Transaction,
    cell_value,
    cells_of,
    difference,
    kind_of,
)


class Part(NamedTuple):
    """One of the objects that the call was given: a node of the graph of one argument."""

    argument: int
    node: int


class Change(NamedTuple):
    """What a call did to one container."""

    container: Part
    removed: tuple[Key, ...]
    items: tuple[tuple[Key, Any], ...]
    """Each value is a `Part`, or else a new one. In an `Expectation` that is its `Spec`."""


class Copy:
    """One argument, as the running program has made it."""

    def __init__(self, graph: Graph, objects: Mapping[Node, object]) -> None:
        self.graph, self.objects = graph, objects
        self._containers = [node for node in graph.nodes if node.is_mutable]

    def references(self) -> int:
        """To its containers. More of them after a call show that the callee has kept one."""
        return sum(sys.getrefcount(self.objects[node]) for node in self._containers)

    def watcher(self) -> Callable[[], bool]:
        """A test of whether it has changed since now."""
        held = [(node, x, node.items(x)) for node in self._containers for x in [self.objects[node]]]
        return lambda: any(any(difference(items, node.items(x))) for node, x, items in held)

    def changes(self) -> Iterator[tuple[Node, Collection[Key], Sequence[Key]]]:
        for node in self._containers:
            given = {key: self.objects[child] for key, child in node.children.items()}
            changed, removed = difference(given, node.items(self.objects[node]))
            if changed or removed:
                yield node, changed, removed


def changes_to(copies: Sequence[Copy]) -> list[tuple[Change, Collection[Key]]]:
    """Each has all the items that its container holds now, and comes with the keys that changed."""
    found = [(i, *change) for i, copy in enumerate(copies) for change in copy.changes()]
    parts = {
        id(x): Part(i, node.index)
        for i, copy in enumerate(copies if found else ())
        for node, x in copy.objects.items()
        if kind_of(x) not in Kind.NUMBER | Kind.SCALAR and type(x) is not str
    }

    def change(i: int, node: Node, removed: Sequence[Key]) -> Change:
        items = node.items(copies[i].objects[node]).items()
        named = tuple((key, parts.get(id(x), x)) for key, x in items)
        return Change(Part(i, node.index), tuple(removed), named)

    return [(change(i, node, removed), set(changed)) for i, node, changed, removed in found]


class Shared(NamedTuple):
    """A variable that both a function on the host and the traced code use. It has no copy."""

    name: str
    get: Callable[[Sequence[Any]], object]
    """Takes the values of the host program."""

    def watcher(self, inputs: Sequence[object]) -> Callable[[], bool]:
        before = self.get(inputs)
        transaction = Transaction(Graph(before, Kind.NONE))
        return lambda: bool(
            self.get(inputs) is not before or transaction.edits() or transaction.written_atoms()
        )


def attributes_of(slot: int, names: Collection[str]) -> list[Shared]:
    def shared(name: str) -> Shared:
        return Shared(f".{name}", lambda inputs: vars(inputs[slot]).get(name))

    return list(map(shared, names))


def _variable(name: str, get: Callable[[Any], object], key: object) -> Shared:
    return Shared(name, lambda _: get(key))


def shared_variables(
    scoped: Graph, frames: Sequence[types.FrameType], copied: Collection[object]
) -> list[Shared]:
    """Those that the functions in this graph can reach, and that the frames' own code names.

    The `copied` functions get closures of their own.
    """
    functions = [node for node in scoped.nodes if type(node.obj) is types.FunctionType]
    on_host = {node.obj.__code__ for node in functions}
    names = {name for frame in frames for name in _variables(frame.f_code, on_host)}
    found = []
    for node in functions:
        for key, child in node.children.items():
            if key.name in names and not isinstance(
                child.obj, types.ModuleType | types.FunctionType
            ):
                if key.how == "global":
                    found.append(_variable(key.name, node.obj.__globals__.get, key.name))
                elif key.how == "cell" and node.obj not in copied:
                    found.append(_variable(key.name, cell_value, cells_of(node.obj)[key.name]))
    return found


def _variables(code: types.CodeType, others: Collection[types.CodeType]) -> Iterator[str]:
    for step in () if code in others else dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _variables(step.argval, others)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield step.argval


class Write(NamedTuple):
    """What the trace has done to one of the caller's containers or arrays, before a host call."""

    slot: int
    container: Container | None
    """None for an array, whose contents are the one value."""
    keys: tuple[Sequence[Key], Sequence[Key]]
    """Those that were set, and those that were removed."""
    values: Sequence[Any]


def with_written(
    writes: Sequence[Write], inputs: Sequence[Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with contextlib.ExitStack() as undo:
        for slot, container, (keys, removed), values in writes:
            x = inputs[slot]
            if container is None:
                undo.callback(x.__setitem__, ..., x.copy())
                x[...] = values[0]
            else:
                undo.callback(_put_back, container, x, container.items(x), {*keys, *removed})
                container.update(x, dict(zip(keys, values, strict=True)), removed)
        return function(*args, **kwargs)


def _put_back(container: Container, x: object, old: dict[Key, Any], keys: Collection[Key]) -> None:
    changed, removed = difference(container.items(x), old)
    ours = {key: value for key, value in changed.items() if key in keys or key in removed}
    container.update(x, ours, [key for key in removed if key in keys or key in changed])
