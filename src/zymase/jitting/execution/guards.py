"""Decides whether a trace holds for a call, by code generated from the graph that was traced.

Walking the objects anew would be too slow for every call. So the walk is done once, and written out
as a function: one line fetches each node from its parent, and one tests what the trace assumed of
it (a type, a length, a shape or a value). A node that is met again must be the same object, and two
that were distinct must still be. The first test that fails returns None.
"""

import collections
import itertools
import marshal
import sys
import types
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.capture.overlap import Group, overlapping
from zymase.jitting.execution.generated import Source
from zymase.numpy_ops.ufuncs.float_errors import error_state, raised_float_errors
from zymase.objects import (
    INSTANCE,
    Absent,
    Container,
    Graph,
    Key,
    Kind,
    Node,
    Probe,
    Record,
    Scope,
    atom_copy,
    cell_value,
    names_any_global,
    own_size,
    same_atom,
    slots_of,
)

Matcher = Callable[[Any], list[Any] | None]
"""Given a root like the graph's, returns its objects by node index. Otherwise returns None."""
HostValues = tuple[Callable[[list[Any]], list[Any] | None], Sequence[int]]
"""A function of the objects at these indices. None fails the match; a list ends its result."""

_PLAIN = (int, float, complex, bool, str, type(None))
_MANY = 32
_FEW = 6


class Overlaps(NamedTuple):
    """The arrays and those among them that are written, by node index, and how they overlapped."""

    arrays: Sequence[int]
    written: Collection[int]
    groups: tuple[Group, ...]


class Read(NamedTuple):
    """What the trace read, as far as the graph does not show it."""

    needed: Collection[Node]
    """The nodes that the runner takes, whether or not the code read them."""
    attributes: Mapping[Node, Collection[str]]
    keys: Mapping[int, Collection[Hashable] | None]
    """By the id of a table. None stands for all."""
    constants: Mapping[Probe, object]
    float_errors: list[str]
    patterns: Mapping[Node, Callable[[Any], bool]]
    """For the arrays that have variable axes."""


def matcher(
    graph: Graph,
    free: Collection[Node],
    contents: Mapping[Node, object],
    read: Read,
    overlaps: Overlaps,
    host: HostValues | None,
) -> Matcher:
    """Leaves in `free` may take any value of their type. Arrays in `contents` may not change."""
    return _Writer(graph, free, contents, read).finish(graph, overlaps, host)


class _Writer(Source):
    def __init__(
        self, graph: Graph, free: Collection[Node], contents: Mapping[Node, object], read: Read
    ) -> None:
        super().__init__()
        self._free, self._contents, self._read = free, contents, read
        self._tables = graph.tables
        self._needed = graph.ancestors(read.needed) if graph.tables or read.attributes else set()
        self._same = self.constant(same_atom)
        self._bound: dict[Node, str] = {}
        self._pending: list[Node] = []

    def finish(self, graph: Graph, overlaps: Overlaps, host: HostValues | None) -> Matcher:
        self._bind(graph.root, "root")
        self._check_pending()
        self._check_float_errors()
        # These come last, since a cached function must not run for a call that would not run it.
        for key, child in graph.probed.children.items() if graph.probed else ():
            self._bind(child, f"{self.constant(key.name.read)}()")
            self._check_pending()
        for probe, value in self._read.constants.items():
            self._require(f"{self._same}({self.constant(probe.read)}(), {self.constant(value)})")
        self._check_distinct()
        self._lines = ["try:", *(f" {line}" for line in self._lines)]
        self.add("except (LookupError, AttributeError, ValueError):", " return None")
        self.add(f"found = [{', '.join(self._bound.get(node, 'None') for node in graph.nodes)}]")
        if overlaps.written:
            self._check_overlaps(graph, overlaps)
        if host is not None:
            inputs = ", ".join(f"found[{index}]" for index in host[1])
            self.add(f"if (host := {self.constant(host[0])}([{inputs}])) is None: return None")
            self.add("found.append(host)")
        self.add("return found")
        return self.define("guards", "root")

    def _check_pending(self) -> None:
        while self._pending:
            self._check(self._pending.pop())

    def _check_float_errors(self) -> None:
        expected = self._read.float_errors
        known = [error_state() if raised_float_errors() == expected else None]

        def holds() -> bool:
            if is_same := raised_float_errors() == expected:
                known[0] = error_state()
            return is_same

        state, last = self.constant(error_state), self.constant(known)
        self._require(f"{state}() is {last}[0] or {self.constant(holds)}()")

    def _check_table(self, node: Node, v: str, keys: Collection[Any]) -> None:
        """Only the items that were read, and those that the runner needs."""
        for key, child in node.children.items():
            if key.name in keys or child in self._needed:
                self._bind(child, f"{v}[{self.constant(key.name)}]")
        missing = [key for key in keys if Key("item", key) not in node.children]
        if missing and type(node.obj) is list:  # It counts from the end, or is out of range.
            self._require(f"len({v}) == {len(node.obj)}")
        elif missing:
            self._require(f"{v}.keys().isdisjoint({self.constant(missing)})")

    def _check_distinct(self) -> None:
        """What were two objects must not be one now. Only those that look alike could be."""
        alike = collections.defaultdict(list)
        for node, name in self._bound.items():
            if node.has_identity or (node.is_mutable and not isinstance(node.container, Scope)):
                is_array = type(node.obj) in (DeviceArray, np.ndarray)
                by_shape = is_array and not self._read.patterns
                alike[
                    type(node.obj), node.obj.shape if by_shape else is_array and node.obj.ndim
                ].append(name)
        for names in alike.values():
            if len(names) > _FEW:
                self._require(f"len(set(map(id, ({', '.join(names)})))) == {len(names)}")
            else:
                for first, second in itertools.combinations(names, 2):
                    self._require(f"{first} is not {second}")

    def _check_overlaps(self, graph: Graph, overlaps: Overlaps) -> None:
        arrays, written, groups = map(self.constant, overlaps)
        differs = f"{self.constant(overlapping)}(found, {arrays}, {written}) != {groups}"
        placed = [i for i in overlaps.arrays if type(graph.nodes[i].obj) is DeviceArray]
        if not overlaps.groups and set(overlaps.written) <= set(placed):
            storages = ", ".join(f"v{index}._storage" for index in placed)
            differs = f"len({{{storages}}}) < {len(placed)} and {differs}"
        self.add(f"if {differs}: return None")

    def _require(self, condition: str) -> None:
        self.add(f"if not ({condition}): return None")

    def _bind(self, node: Node, expression: str) -> None:
        if node in self._bound:
            self._require(f"{expression} is {self._bound[node]}")
        else:
            self._bound[node] = f"v{node.index}"
            self.add(f"v{node.index} = {expression}")
            self._pending.append(node)

    def _check(self, node: Node) -> None:
        v, obj = self._bound[node], node.obj
        if isinstance(node.container, Scope):
            self._check_scope(node, v)
        elif node.container is None and not node.has_identity and node not in self._free:
            kept = self.constant(atom_copy(obj))
            self._require(f"{v} is {kept} or {self._same}({v}, {kept})")
        else:
            self._require(f"type({v}) is {self.constant(type(obj))}")
            if node.container is not None:
                self._check_container(node, v)
            elif node in self._read.patterns:
                self._require(f"{self.constant(self._read.patterns[node])}({v})")
            elif type(obj) is DeviceArray:
                spec, signature = self.constant(obj._spec), self.constant(obj._spec.signature)
                self._require(f"{v}._spec is {spec} or {v}._spec.signature == {signature}")
            elif node.kind is Kind.ARRAY and node.has_identity:
                signature = self.constant((obj.shape, obj.strides, obj.dtype, obj.flags.writeable))
                self._require(
                    f"({v}.shape, {v}.strides, {v}.dtype, {v}.flags.writeable) == {signature}"
                )
                if node in self._contents:
                    self._require(f"{v}.tobytes() == {self.constant(self._contents[node])}")

    def _check_scope(self, node: Node, v: str) -> None:
        obj = node.obj
        if type(obj) is types.FunctionType:  # A lambda that is made anew for each call matches.
            code, names = self.constant(obj.__code__), self.constant(obj.__globals__)
            self._require(f"type({v}) is {self.constant(types.FunctionType)}")
            self._require(f"{v}.__code__ is {code} and {v}.__globals__ is {names}")
            if names_any_global(obj.__code__):
                self._require(f"len({names}) == {len(obj.__globals__)}")
        else:
            self._require(f"{v} is {self.constant(obj)}")
        # A new attribute may be looked for, or hide one of a base class.
        size = own_size(obj)
        self._require(f"len({v}.__dict__) == {size} or {self.constant(own_size)}({v}) == {size}")
        for key, child in node.children.items():
            name, absent = self.constant(key.name), self.constant(Absent)
            if key.how == "cell":
                cell = f"{v}.__closure__[{obj.__code__.co_freevars.index(key.name)}]"
                self._bind(child, f"{self.constant(cell_value)}({cell})")
            elif key.how == "slot":
                self._bind(child, f"getattr({v}, {name})")
            elif key.how == "import":
                self._bind(child, f"{self.constant(sys.modules)}.get({name}, {absent})")
            else:
                names = "__globals__" if key.how == "global" else "__dict__"
                self._bind(child, f"{v}.{names}.get({name}, {absent})")

    def _check_container(self, node: Node, v: str) -> None:
        kind, children = type(node.obj), node.children
        if node in self._tables and (keys := self._read.keys.get(id(node.obj), ())) is not None:
            self._check_table(node, v, keys)
        elif (
            kind in (list, tuple, dict)
            and len(children) > _MANY
            and all(map(self._is_plain, children.values()))
            and all(type(key.name) in _PLAIN for key in children)
        ):
            dumps, dumped = self.constant(marshal.dumps), marshal.dumps(node.obj, 2)
            is_kept = f"{v} is {self.constant(node.obj)} or " if kind is tuple else ""
            self._require(f"{is_kept}{dumps}({v}, 2) == {self.constant(dumped)}")
        elif _is_sequence(node) and children and self._are_new(children.values()):
            self._bound |= {child: f"v{child.index}" for child in children.values()}
            self._pending += children.values()
            self.add(f"{''.join(f'v{c.index}, ' for c in children.values())}= {v}")
        elif _is_sequence(node):
            self._require(f"len({v}) == {len(children)}")
            for key, child in children.items():
                self._bind(child, f"{v}[{key.name}]")
        elif kind is dict:
            self._check_dict(v, children)
        elif isinstance(node.container, Record):
            for key, child in children.items():
                self._bind(child, f"getattr({v}, {self.constant(key.name)})")
        elif node.container is INSTANCE and node in self._read.attributes:
            used, names = self._read.attributes[node], tuple(key.name for key in children)
            self._require(f"tuple(d := {v}.__dict__) == {self.constant(names)}")
            for key, child in children.items():
                if key.name in used or child in self._needed:
                    self._bind(child, f"d[{self.constant(key.name)}]")
        elif node.container is INSTANCE or (node.is_mutable and _has_only_attributes(node)):
            self.add(f"d = {v}.__dict__")
            self._check_dict("d", children)
        else:
            assert node.container is not None
            self.add(f"d = {self.constant(node.container.items)}({v})")
            self._require(
                f"{self._same}(tuple(map(tuple, d)), {self.constant(tuple(map(tuple, children)))})"
            )
            for key, child in children.items():
                self._bind(child, f"d[{self.constant(key)}]")
        if issubclass(kind, collections.deque):
            self._require(f"{v}.maxlen == {node.obj.maxlen}")
        for instance in node.keyed:
            self._bind(instance, self.constant(instance.obj))
        if node.scope is not None:
            self._bind(node.scope, f"type({v})")

    def _check_dict(self, v: str, children: Mapping[Key, Node]) -> None:
        names = tuple(key.name for key in children)
        expected = self.constant(names)
        if not names:
            self._require(f"not {v}")
        elif all(type(name) is str for name in names):
            self._require(f"tuple({v}) == {expected}")
        else:
            self._require(f"{self._same}(tuple({v}), {expected})")
        for key, child in children.items():
            self._bind(child, f"{v}[{self.constant(key.name)}]")

    def _are_new(self, nodes: Collection[Node]) -> bool:
        return len(set(nodes)) == len(nodes) and not any(node in self._bound for node in nodes)

    def _is_plain(self, node: Node) -> bool:
        return type(node.obj) in _PLAIN and node not in self._free


def _is_sequence(node: Node) -> bool:
    """Whether it reads as a plain list or tuple does and holds nothing else, like a named tuple."""
    kind = type(node.obj)
    readers = ("__iter__", "__len__", "__getitem__")
    is_tuple = all(getattr(kind, name, None) is getattr(tuple, name) for name in readers)
    return kind is list or (is_tuple and not hasattr(node.obj, "__dict__"))


def _has_only_attributes(node: Node) -> bool:
    is_instance = type(node.container) is Container
    return is_instance and hasattr(node.obj, "__dict__") and not slots_of(type(node.obj))
