"""Changes that are no assignments: a transaction does not list them, and no phi holds them."""

import pickle
from collections.abc import Iterable

import numpy as np

from zymase.objects import Graph, Node, same_atom
from zymase.objects.read_only import COSTLY, ReadOnly
from zymase.tracing.arrays.array import TracedArray

_HEADER = ("_layout", "_views", "_known", "_writeable")


class Marks:
    """The classes of objects, the shapes and flags of arrays, and the state of `hidden` objects."""

    def __init__(self, graph: Graph, hidden: Iterable[Node]) -> None:
        self._classes = [(node, type(node.obj)) for node in graph.nodes if node.is_mutable]
        self._headers = [
            (node, [getattr(node.obj, name) for name in _HEADER])
            for node in graph.leaves
            if type(node.obj) is TracedArray
        ]
        self._views = [
            node
            for node in graph.nodes
            if type(node.container) is ReadOnly and node.container not in COSTLY
        ]
        self._pickles = [(node, state) for node in hidden if (state := _pickled(node.obj))]

    def restore(self) -> tuple[list[Node], list[Node]]:
        """The changed objects that are back as they were, and those that cannot be."""
        restored, lost = [], []
        for node, cls in self._classes:
            if type(node.obj) is not cls:
                object.__setattr__(node.obj, "__class__", cls)
                restored.append(node)
        for node, header in self._headers:
            if (node.obj._layout, node.obj._writeable) != (header[0], header[-1]):
                for name, value in zip(_HEADER, header, strict=True):
                    setattr(node.obj, name, value)
                restored.append(node)
        for node in self._views:
            now = node.items(node.obj)
            if type(node.obj) is np.ndarray:  # Of objects.
                written = [key for key, x in node.children.items() if now.get(key) is not x.obj]
                for key in written:
                    node.obj[key.name] = node.children[key].obj
                restored += [node] * bool(written)
            elif any(
                x.is_atom and key in now and not same_atom(now[key], x.obj)
                for key, x in node.children.items()
            ):
                lost.append(node)
        return restored, lost + [n for n, state in self._pickles if _pickled(n.obj) != state]


def _pickled(x: object) -> bytes | None:
    try:
        return pickle.dumps(x)
    except Exception:
        return None
