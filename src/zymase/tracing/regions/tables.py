"""Large containers of numbers and strings. A region compares them in bulk, with no walk."""

import operator
from collections.abc import Iterable
from typing import Any

from zymase.objects import Graph, Kind, Node, Transaction

_LARGE = 32
_PLAIN = {bool, int, float, complex, str, bytes, type(None)}


def is_table(x: Any) -> bool:
    is_large = type(x) in (dict, list) and len(x) >= _LARGE
    return is_large and _PLAIN.issuperset(map(type, _parts(x)))


def _parts(x: Any) -> Iterable[object]:
    return [*x, *x.values()] if type(x) is dict else x


class Table:
    def __init__(self, node: Node) -> None:
        self.node, self._before = node, node.obj.copy()

    def is_changed(self) -> bool:
        now, before = self.node.obj, self._before
        return len(now) != len(before) or any(map(operator.is_not, _parts(now), _parts(before)))

    def walked(self) -> Transaction:
        """Once it has changed after all: a transaction that began before the change."""
        table, now = self.node.obj, self.node.obj.copy()
        _fill(table, self._before)
        graph = Graph(table, Kind.NONE)
        graph.root.parent, graph.root.key = self.node.parent, self.node.key
        transaction = Transaction(graph)
        _fill(table, now)
        return transaction


def _fill(table: Any, contents: Any) -> None:
    table.clear()
    (table.update if type(table) is dict else table.extend)(contents)
