"""All the arrays of a structure at once: `ravel` joins them in a vector, `tree_map` maps them."""

import copy
from typing import Any

import numpy as np

from zymase import frontend, tracing
from zymase.errors import ArgumentError, hiding_our_frames, located
from zymase.jitting.compiled import internal, require_function
from zymase.objects import Graph, Kind, Node, container_of, kind_of
from zymase.tracing import LeafType, Operand, Placeholder
from zymase.transforms.leaves import counterparts, inexact_leaves, mismatch
from zymase.transforms.signatures import Function

_SCALARS = Kind.SCALAR | Kind.DEVICE_SCALAR | Kind.TRACED_SCALAR
_ARRAYS = Kind.ANY_ARRAY | Kind.OTHER_ARRAY | Kind.FOREIGN_ARRAY


class Rebuild:
    """Turns a vector back into a structure like the one that was ravelled."""

    def __init__(self, skeleton: object) -> None:
        self._skeleton = skeleton

    @hiding_our_frames
    def __call__(self, vector: Operand) -> Any:
        return _rebuild(self._skeleton, vector)


@internal
def _rebuild(skeleton: object, vector: Operand) -> Any:
    graph = Graph(skeleton, Kind.DATA)
    vector = tracing.as_array(vector)
    size = sum(LeafType.of(leaf.obj).type.size for leaf in inexact_leaves(graph))
    if vector.shape != (size,):
        raise located(ArgumentError(f"expected a vector of shape ({size},), got {vector.shape}"))
    leaves, start = [], 0
    for x in (leaf.obj for leaf in graph.leaves):
        if type(x) is Placeholder:
            shape, dtype, _ = tensor = x.leaf_type.type
            part = vector[start : start + tensor.size].reshape(shape)
            x = x.leaf_type.holding(
                tracing.value_of(part if dtype.kind == "c" else part.real, dtype)
            )
            start += tensor.size
        leaves.append(x)
    return graph.rebuild(leaves)


@internal
def ravel(obj: object) -> tuple[Any, Rebuild]:
    """All the floats of `obj` as one vector, and a function that makes such a structure from one.

    The order is depth first, with dicts by sorted key. A tied array counts once, and whatever is
    not a float is carried over.
    """
    graph = Graph(obj, Kind.DATA)
    floats = inexact_leaves(graph)
    dtype = tracing.result_type(*(leaf.obj for leaf in floats), 0.0)
    parts = [tracing.new_array(tracing.value_of(leaf.obj, dtype)).ravel() for leaf in floats]
    vector = np.concatenate(parts) if parts else tracing.as_array(np.zeros(0))
    placeholders = {leaf: Placeholder(LeafType.of(leaf.obj)) for leaf in floats}
    return vector, Rebuild(graph.rebuild([placeholders.get(n, n.obj) for n in graph.leaves]))


@hiding_our_frames
def tree_map(f: Function, obj: object, *others: object) -> Any:
    """A copy of `obj` with `f(array, *its counterparts in others)` in the place of each array.

    Classes and ties survive, and `f` sees a tied array once. Python's numbers and other fields
    are carried over. So is an array whose counterpart is None, as in a gradient.
    """
    require_function(f)
    graph = Graph(obj, lambda x: kind_of(x) in _ARRAYS | _SCALARS and not tracing.is_weak(x))
    columns = [_counterparts(graph, x, f"others[{i}]") for i, x in enumerate(others)]

    def mapped(leaf: Node) -> Any:
        if not all(leaf in column for column in columns):
            return copy.copy(leaf.obj)
        new = frontend.callee(f)(leaf.obj, *(column[leaf] for column in columns))
        holds_bits = leaf.parent is not None and hasattr(leaf.parent.obj, "_holds_random_bits")
        if holds_bits and getattr(new, "dtype", None) != leaf.obj.dtype:
            return copy.copy(leaf.obj)  # A generator can be moved or stacked, but not averaged.
        # NumPy's arithmetic makes a scalar of a 0-d array, which no optimiser could update.
        is_demoted = leaf.has_identity and not leaf.obj.shape and kind_of(new) in _SCALARS
        return new[...] if is_demoted and not tracing.is_weak(new) else new

    return graph.rebuild([mapped(leaf) for leaf in graph.leaves])


def _counterparts(graph: Graph, other: object, name: str) -> dict[Node, Any]:
    found = counterparts(graph, other, name, graph.leaves, optional=other is not None)
    for node, obj in found.items():
        items = (container_of(obj) or node.container).items(obj) if node.container else {}
        for key, child in node.children.items():
            if child in found and child.has_identity and items[key] is not found[child]:
                problem = f"is not tied to {name}{node.path}{key}, as it is in the first structure"
                raise mismatch(name, child, problem)
    return found
