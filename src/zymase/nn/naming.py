"""Finds the arrays of any object, names them, and tells parameters from state."""

import dis
import inspect
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeAlias, TypeVar

from zymase import hlo
from zymase.errors import ArgumentError, hiding_our_frames, located
from zymase.hlo import Array
from zymase.objects import Graph, Key, Kind, Node, fields_marked
from zymase.objects.fields import assigning_methods

_T = TypeVar("_T")

State: TypeAlias = Annotated[_T, "zymase.State"]
"""A field annotated `x: State[T]` is traced, written back and saved, but never optimised."""

_unread: weakref.WeakKeyDictionary[type, frozenset[str]] = weakref.WeakKeyDictionary()


def label(parent: Node, key: Key) -> str:
    fields = getattr(parent.obj, "_fields", None) if isinstance(parent.obj, tuple) else None
    return str(fields[key.name] if fields and key.how == "item" else key.name)


def name_of(node: Node) -> str:
    """The attributes, indices and keys that lead to the node, joined by dots."""
    labels = []
    while node.parent is not None and node.key is not None:
        labels.append(label(node.parent, node.key))
        node = node.parent
    return ".".join(reversed(labels))


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        first = named.setdefault(name_of(node), node)
        if first is not node:
            problem = f"{first.path} and {node.path} would both be named {name_of(node)!r}"
            raise located(ArgumentError(f"{problem}. Change one of their keys."))
    return named


def parameter_nodes(graph: Graph) -> dict[str, Node]:
    """The float arrays that can be reached without passing through a `State` field."""
    reached, pending = {graph.root}, [graph.root]
    while pending:
        node = pending.pop()
        state = fields_marked(type(node.obj), "State") if node.children else ()
        for key, child in node.children.items():
            if child not in reached and label(node, key) not in state:
                reached.add(child)
                pending.append(child)
    found = [n for n in graph.leaves if n in reached and hlo.is_inexact(n.obj.dtype)]
    for node in found:
        _refuse_unread_annotations(node)
    return by_name(found)


def _refuse_unread_annotations(node: Node) -> None:
    """One of them may have said that this array is not to be trained."""
    while node.parent is not None and node.key is not None:
        cls, name = type(node.parent.obj), node.key.name
        if node.key.how != "item" and name in _unread_annotations(cls):
            problem = (
                f"{cls.__name__} seems to annotate self.{name} where it assigns it. Without the "
                "source of the class, zymase cannot read whether that makes it State or Static"
            )
            advice = f"Annotate it in the class body, as in `{name}: nn.State[np.ndarray]`."
            raise located(ArgumentError(f"{problem}. {advice}"))
        node = node.parent


def _unread_annotations(cls: type) -> frozenset[str]:
    if cls not in _unread:
        found: set[str] = set()
        for method in (method for base in cls.__mro__ for method in assigning_methods(base)):
            try:
                inspect.getsource(method)
            except OSError:
                found.update(_annotated_attributes(method))
        _unread[cls] = frozenset(found.difference(*map(inspect.get_annotations, cls.__mro__)))
    return _unread[cls]


def _annotated_attributes(method: types.FunctionType) -> Iterator[str]:
    """Bytecode drops the annotation in `self.x: T = y`, but its columns show the gap."""
    steps = [(step, step.positions) for step in dis.get_instructions(method) if step.positions]
    for step, target in steps:
        if step.opname == "STORE_ATTR" and (end := target.end_col_offset) is not None:
            starts = [at.col_offset or 0 for _, at in steps if at.lineno == target.end_lineno]
            gap = min((start - end for start in starts if start >= end), default=None)
            is_array = gap == len(": np.ndarray = ") and "State" not in method.__globals__
            if gap is None or (gap >= len(": State = ") and not is_array):
                yield step.argval


@hiding_our_frames
def parameters(model: object) -> dict[str, Array]:
    """The arrays that an optimiser would update, by name. A tied one appears once."""
    return {name: node.obj for name, node in parameter_nodes(Graph(model, Kind.ANY_ARRAY)).items()}


@hiding_our_frames
def arrays(obj: object) -> dict[str, Array]:
    """All the arrays of `obj`, parameters and state alike, by their names in a checkpoint."""
    return {name: node.obj for name, node in by_name(Graph(obj, Kind.ANY_ARRAY).leaves).items()}


def replace(graph: Graph, new: Mapping[Node, object]) -> Any:
    """Put `new` objects in the place of some leaves, and return the root.

    Mutable containers are changed. Tuples on the way are made anew, and so is a root that is one.
    """
    ancestors = graph.ancestors(new, stop={node for node in graph.nodes if node.is_mutable})
    kept = {node: node.obj for node in graph.nodes if node not in ancestors}
    made = graph.rebuild_nodes({**kept, **new})
    for node in graph.nodes:
        if node.is_mutable and node.container is not None:
            changed = {
                key: made[child] for key, child in node.children.items() if child in ancestors
            }
            node.container.update(node.obj, changed)
    return made[graph.root]
