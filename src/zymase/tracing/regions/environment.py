"""The Python state that a region's code can reach, and how a run of the code changed it."""

from __future__ import annotations

import datetime
import enum
import io
import logging
import numbers
import pathlib
import re
import types
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from zymase.errors import TraceError, located
from zymase.objects import (
    BUFFERS,
    Absent,
    Graph,
    Key,
    Kind,
    Node,
    Transaction,
    cells_of,
    kind_of,
)
from zymase.tracing.host import keep_on_host
from zymase.tracing.regions.forks import leave_to_python
from zymase.tracing.regions.marks import Marks
from zymase.tracing.regions.tables import Table, is_table
from zymase.tracing.retrace import Retrace, RolledLoops
from zymase.tracing.sizes.lists import trace_again_with_length
from zymase.tracing.trace import Caller

_STATELESS = (
    *(int, float, complex, str, bytes, range, frozenset, np.generic, np.dtype, enum.Enum),
    *(types.NoneType, types.EllipsisType, types.ModuleType, logging.Logger, slice, re.Pattern),
    *(
        types.NotImplementedType,
        numbers.Number,
        pathlib.PurePath,
        datetime.date,
        datetime.timedelta,
    ),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, type(Key.how)),  # Fields of classes.
)
_STAND_INS = Kind.TRACED | Kind.DEVICE | Kind.HOST
_ADVICE = "Change it before or after, and keep only numbers and arrays in there."


class Place:
    """A variable, an attribute or an item."""

    def __init__(self, node: Node, key: Key) -> None:
        self.node, self.key = node, key
        self.is_variable = key.how in ("cell", "global")
        self.home = id(node.obj)
        if self.is_variable:  # Several functions share it.
            home = cells_of(node.obj)[key.name] if key.how == "cell" else node.obj.__globals__
            self.home = id(home)
        self.identity: Hashable = (self.home, key.name if self.is_variable else key)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.identity == other.identity

    @property
    def cell(self) -> types.CellType:
        return cells_of(self.node.obj)[self.key.name]

    @property
    def initial(self) -> Any:
        return self.node.children[self.key].obj if self.key in self.node.children else Absent

    def set(self, value: object) -> None:
        node = self.node
        if value is not Absent:
            node.update(node.obj, {self.key: value})
        elif node.items(node.obj).get(self.key, Absent) is not Absent:
            node.update(node.obj, {}, [self.key])

    def __str__(self) -> str:
        return _spelled((*self.node.keys, self.key))


def _spelled(keys: tuple[Key, ...]) -> str:
    start = max((i for i, key in enumerate(keys) if key.how in ("cell", "global")), default=0)
    name = str(keys[start].name).replace("_zy_value", "the return value")
    return name + "".join(map(str, keys[start + 1 :]))


def held_by(frames: Iterable[types.FrameType]) -> set[int]:
    """The ids of the data in these frames' variables, and in the globals that they name."""
    values = []
    for frame in frames:
        values += [x for name, x in frame.f_locals.items() if not name.startswith(("_zy", "."))]
        values += [frame.f_globals.get(name) for name in frame.f_code.co_names]
    return {id(node.obj) for node in Graph(values, _STAND_INS).nodes}


def _is_leaf(x: object) -> bool:
    return kind_of(x) in _STAND_INS or is_table(x)


class Environment:
    """All that these functions can reach, in one transaction that is rolled back after each run."""

    def __init__(self, *functions: object) -> None:
        self._scopes = Caller.current().scopes()
        graph = Graph(functions, _is_leaf, shared=Kind.NONE, scopes=self._scopes)
        self._transactions = [Transaction(graph)]
        tables = {id(node.obj): node for node in graph.leaves if node.kind is Kind.OTHER}
        self._tables = {key: Table(node) for key, node in tables.items()}
        self.containers: dict[int, Node | None] = dict.fromkeys(tables)
        """By id. A table has no node until it is changed."""
        self.containers |= {id(node.obj): node for node in graph.nodes if node.is_mutable}
        self._atoms = [node for node in graph.nodes if node.is_atom]
        for node in self._named_atoms():
            if hasattr(type(node.obj), "__next__") and not isinstance(node.obj, io.IOBase):
                problem = (
                    f"`{_spelled(node.keys)}` is an iterator, which traced code cannot advance"
                )
                advice = "Put its items in an array, and index that."
                leave_to_python(located(TraceError(f"{problem}. {advice}")))
        self._marks = Marks(graph, self._hidden())

    def _named_atoms(self) -> list[Node]:
        def is_named(key: Key | None) -> bool:
            return key is not None and (key.how != "attr" or key.name in self._scopes.words)

        return [node for node in self._atoms if is_named(node.key)]

    def hidden_state(self) -> str | None:
        """An object that the code names, and whose changes we could neither see nor undo."""
        return next((_spelled(node.keys) for node in self._hidden()), None)

    def _hidden(self) -> Iterator[Node]:
        for node in self._named_atoms():
            x = node.obj
            is_ours = getattr(type(x), "_opaque_to_walks", False)
            owner = getattr(x, "__self__", None)  # Of a bound method, such as `items.append`.
            is_function = callable(x) and isinstance(owner, (*_STATELESS, type, np.ufunc))
            if not (is_ours or is_function or isinstance(x, _STATELESS + BUFFERS)):
                yield node

    def roll_back(self) -> dict[Place, Any]:
        """Undo all changes, and return the new value of each place. Raises for other changes."""
        unmerged, lost = self._marks.restore()
        unmerged += self._transactions[0].written_atoms()
        for changed_id in [key for key, table in self._tables.items() if table.is_changed()]:
            self._transactions.append(self._tables.pop(changed_id).walked())
            self.containers[changed_id] = self._transactions[-1].graph.root
        resized, values = list[Node](), dict[Place, Any]()
        for node, changed, removed in (x for each in self._transactions for x in each.roll_back()):
            values |= {Place(node, key): Absent for key in removed}
            values |= {Place(node, key): value for key, value in changed.items()}
            came_or_went = {*removed} - changed.keys() | changed.keys() - node.children.keys()
            if not hasattr(node.obj, "keys") and any(key.how == "item" for key in came_or_went):
                resized.append(node)
            elif hasattr(node.obj, "keys") and not changed.keys().isdisjoint(removed):
                unmerged.append(node)  # Its keys are in a new order.
        if lost:
            _start_again(lost[0])
        if resized:
            for node in resized:
                trace_again_with_length(node.obj)
            advice = "Make an array of the full size with np.zeros, and write into that."
            raise _refusal(resized[0], advice)
        if unmerged:
            leave_to_python(_refusal(unmerged[0], _ADVICE))
        return values


def _refusal(node: Node, advice: str) -> TraceError:
    changed = f"the {node.obj.__class__.__name__} `{_spelled(node.keys)}` is changed"
    return located(TraceError(f"{changed} under a traced condition or in a traced loop. {advice}"))


def _start_again(node: Node) -> NoReturn:
    """After a change that cannot be undone. A new trace makes the object anew, if the code does."""
    if type(node.obj) is ContextVar:
        keep_on_host(node.obj)
    error, loops = _refusal(node, _ADVICE), RolledLoops.current()
    if id(node.obj) in Caller.current().visible:
        raise Retrace(loops.plan, error)  # Nothing is learned, and no rolled loop may drop it.
    if loops.lines:
        raise Retrace(loops.plan, error, unrolled=loops.unrolled.union(loops.lines))
    leave_to_python(error)
