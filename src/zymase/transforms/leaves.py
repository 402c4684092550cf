"""The leaves of a structure inside a trace, as the transforms see them."""

import functools
from collections.abc import Sequence
from typing import Any

from zymase import hlo, tracing
from zymase.errors import ArgumentError, located
from zymase.hlo import Value
from zymase.objects import Graph, Key, Kind, Node, container_of, kind_of
from zymase.tracing import ArrayMethods, LeafType, Placeholder


def inexact_leaves(graph: Graph) -> list[Node]:
    return [leaf for leaf in graph.leaves if LeafType.of(leaf.obj).is_inexact]


def types_of(leaves: Sequence[Node]) -> list[hlo.TensorType]:
    return [LeafType.of(leaf.obj).type for leaf in leaves]


def values_of(leaves: Sequence[Node]) -> list[Value]:
    return [tracing.value_of(leaf.obj) for leaf in leaves]


def skeleton(graph: Graph) -> Any:
    """A copy of the structure that holds no values."""
    arrays = (node for node in graph.nodes if node.kind or isinstance(node.obj, ArrayMethods))
    placeholders = {node: Placeholder(LeafType.of(node.obj)) for node in arrays}
    return graph.rebuild_nodes(placeholders)[graph.root]


def derivative_like(graph: Graph, derivatives: Sequence[object]) -> Any:
    """The structure with these for its floats, None for its other arrays, and the rest as it is."""
    remaining = iter(derivatives)

    def leaf_for(x: object) -> Any:
        leaf_type = LeafType.of(x)
        found = next(remaining) if leaf_type.is_inexact else None
        return leaf_type.holding(found) if isinstance(found, Value) else found

    return graph.rebuild([leaf_for(leaf.obj) for leaf in graph.leaves])


def counterparts(
    graph: Graph,
    other: object,
    name: str,
    leaves: Sequence[Node] | None = None,
    *,
    optional: bool = False,
    grown: bool = False,
) -> dict[Node, Any]:
    """For each node, what stands in its place in `other`. Raises where the structures differ.

    Only the way to `leaves`, by default the floats, matters. If `optional`, None ends it. If
    `grown`, `other` may have more items.
    """
    found: dict[Node, Any] = {}
    on_the_way = graph.ancestors(inexact_leaves(graph) if leaves is None else leaves)
    pending = [(graph.root, other)]
    while pending:
        node, obj = pending.pop()
        if node in found or node not in on_the_way or (optional and obj is None):
            continue
        found[node] = obj
        if node.container is None:
            continue
        if type(obj) is not type(node.obj):
            raise mismatch(name, node, f"is {_kind(obj)}, but should be {_kind(node.obj)}")
        items = (container_of(obj) or node.container).items(obj)
        if missing := [key for key in node.children if key not in items]:
            raise mismatch(name, node, f"lacks {_listed(missing)}")
        extra = [key for key in items if key not in node.children and key.how == "item"]
        if extra and not grown:
            raise mismatch(name, node, f"should not have {_listed(extra)}")
        pending += [(child, items[key]) for key, child in reversed(node.children.items())]
    return found


def matching_values(
    graph: Graph,
    other: object,
    name: str,
    leaves: Sequence[Node] | None = None,
    *,
    optional: bool = False,
    grown: bool = False,
    is_seed: bool = False,
) -> list[Value]:
    """The values that `other` has for `leaves`, each checked for shape and dtype.

    By default they are the graph's floats. If `optional`, None stands for zeros.
    """
    found = counterparts(graph, other, name, leaves, optional=optional, grown=grown)
    values = []
    for leaf in inexact_leaves(graph) if leaves is None else leaves:
        if leaf not in found:
            values.append(hlo.zeros_like(LeafType.of(leaf.obj).type))
            continue
        x, (tensor, kind) = found[leaf], LeafType.of(leaf.obj)
        if kind_of(x) not in Kind.DATA and not tracing.is_weak(x):
            raise mismatch(name, leaf, f"is {_kind(x)}, but should be {tensor}")
        given = LeafType.of(x).type
        adapts = tracing.is_weak(x) or (kind is Kind.NUMBER and hlo.is_inexact(given.dtype))
        adapts |= is_seed and hlo.is_integer(given.dtype)  # SciPy probes with int8.
        fits = adapts and (hlo.is_complex(tensor.dtype) or not hlo.is_complex(given.dtype))
        if given.shape != tensor.shape or not (fits or given.dtype == tensor.dtype):
            raise mismatch(name, leaf, f"is {given}, but should be {tensor}")
        values.append(tracing.value_of(x, tensor.dtype))
    return values


def seeds_for(graph: Graph, other: object, name: str) -> list[Value]:
    """`matching_values`, where what stands in two places must not be given two derivatives."""
    values, found = (
        matching_values(graph, other, name, is_seed=True),
        counterparts(graph, other, name),
    )
    for node, obj in found.items():
        items = (container_of(obj) or node.container).items(obj) if node.container else {}
        for key, child in node.children.items():
            if child not in found or items[key] is found[child]:
                continue
            message = (
                f"{name}{node.path}{key} and {name}{child.path} differ, but belong to one shared "
                "object. Give it one derivative in both places, or pass a copy of it."
            )
            if child.kind is None or tracing.shape_of(items[key]) != child.obj.shape:
                raise located(ArgumentError(message))
            differs = hlo.ne(
                *(tracing.value_of(x, child.obj.dtype) for x in (items[key], found[child]))
            )
            tracing.check(differs, functools.partial(ArgumentError, message))
    return values


def mismatch(name: str, node: Node, problem: str) -> ArgumentError:
    advice = "Give it the structure, shapes and dtypes of the value that it goes with."
    return located(ArgumentError(f"{name}{node.path} {problem}. {advice}"))


def _kind(obj: object) -> str:
    return "None" if obj is None else f"a {obj.__class__.__name__}"


def _listed(keys: Sequence[Key]) -> str:
    return ", ".join(map(str, keys))
