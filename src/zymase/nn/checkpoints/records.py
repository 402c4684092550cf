"""The parts of an object that grow during a run, such as a list of losses.

A new process cannot build them with the structure that was saved, so they take it from the file.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from zymase.nn.checkpoints.tensor_files import Contents, joined
from zymase.nn.checkpoints.values import from_json
from zymase.nn.naming import name_of
from zymase.objects import Graph, Node

_LISTS = (list, collections.deque)
_DICTS = (dict, collections.defaultdict, collections.OrderedDict)


def outlines(graph: Graph) -> dict[str, Any]:
    """By name, what it takes to make each plain container again, and each None in one."""
    found: dict[str, Any] = {}
    for node in (node for node in graph.nodes if not node.frozen):
        cls = type(node.obj)
        if cls in (*_LISTS, tuple):
            found[name_of(node)] = {"tuple" if cls is tuple else "list": len(node.obj)}
        elif cls in _DICTS and all(type(key) in (str, int) for key in node.obj):
            found[name_of(node)] = {"dict": sorted(node.obj, key=repr)}
        elif node.obj is None and _is_item(node):
            found[name_of(node)] = None
    return found


def is_empty(node: Node) -> bool:
    return type(node.obj) in (*_LISTS, *_DICTS) and not node.obj and not node.frozen


def _is_item(node: Node) -> bool:
    return node.key is not None and node.key.how == "item"


class Growth:
    """What the records in `graph` need to match a file. It takes that out of `contents`."""

    def __init__(self, graph: Graph, contents: Contents) -> None:
        self._graph, self._contents = graph, contents
        self.numbers: dict[Node, Any] = {}
        """For placeholders: a None, or a number of another class than the one that was saved."""
        self.dropped: set[Node] = set()
        self.edits: list[Callable[[], object]] = []
        for node in graph.nodes:
            if node.frozen or node in self.dropped:
                continue
            self._used: list[str] = []
            try:
                self._plan(node)
            except (LookupError, TypeError, ValueError, RecursionError):
                continue  # It is not plain data, so it is reported as a mismatch.
            for name in self._used:
                contents.tensors.pop(name, None)
                contents.values.pop(name, None)

    def _plan(self, node: Node) -> None:
        obj, (tensors, values, containers, _) = node.obj, self._contents
        if obj is None or (node.kind and not node.has_identity):
            name = name_of(node)
            is_scalar = name in tensors and not tensors[name].shape
            takes_scalar = _is_item(node) if obj is None else not hasattr(obj, "dtype")
            takes_number = obj is None or hasattr(obj, "dtype")
            if (is_scalar and takes_scalar) or (name in values and takes_number):
                self.numbers[node] = self._built(name)
        elif type(obj) in _DICTS and not obj:
            name = name_of(node)
            items = {key: self._built(joined(name, key)) for key in containers[name]["dict"]}
            self.edits.append(functools.partial(obj.update, items))
        elif type(obj) in _LISTS and self._holds_only_numbers(node):
            self._resize(node, name_of(node))

    def _holds_only_numbers(self, node: Node) -> bool:
        return all(
            type(n.obj) in (*_LISTS, *_DICTS, tuple, type(None)) or (n.kind and not n.has_identity)
            for n in self._graph.reachable([node])
        )

    def _resize(self, node: Node, name: str) -> None:
        tensors, values, containers, _ = self._contents
        if name in containers:
            length = containers[name]["list"]
        else:  # Without an outline, an empty list looks the same as none at all.
            names = (joined(name, index) for index in itertools.count())
            length = len([*itertools.takewhile(lambda x: x in tensors or x in values, names)])
            length = max(length, len(node.obj))
        added = list(self._items(name, range(len(node.obj), length)))
        surplus = list(node.children.values())[length:]
        self.dropped.update(self._graph.reachable(surplus))
        self.edits += [node.obj.pop] * len(surplus) + [functools.partial(node.obj.extend, added)]

    def _items(self, name: str, keys: range) -> Iterator[Any]:
        return (self._built(joined(name, key)) for key in keys)

    def _built(self, name: str) -> Any:
        tensors, values, containers, _ = self._contents
        self._used.append(name)
        if name in tensors:
            return tensors[name].copy()[()]
        if name in values and (number := from_json(values[name])) is not None:
            return number
        if containers[name] is None:
            return None
        ((kind, keys),) = dict(containers[name]).items()
        if kind == "dict":
            return {key: self._built(joined(name, key)) for key in keys}
        return {"list": list, "tuple": tuple}[kind](self._items(name, range(keys)))
