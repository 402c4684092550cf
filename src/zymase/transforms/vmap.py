"""`vmap`: trace the function on one lane, then batch its module."""

from __future__ import annotations

import itertools
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, overload

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, TraceError, hiding_our_frames, located
from zymase.hlo import TensorType, Value
from zymase.jitting.compiled import Compiled
from zymase.objects import (
    Absent,
    Edit,
    Graph,
    Key,
    Kind,
    Node,
    Transaction,
    container_of,
    same_atom,
)
from zymase.passes import batching
from zymase.passes.simplify import simplify
from zymase.tracing import Buffer, LeafType, TracedArray
from zymase.tracing.trace import Lanes
from zymase.transforms.derivatives import transformed
from zymase.transforms.inner_call import InnerCall
from zymase.transforms.leaves import values_of
from zymase.transforms.signatures import Args, Function, Keywords

_P = ParamSpec("_P")
_LANE_NUMBER = TensorType((), np.dtype(np.uint64))


@overload  # A function of a number becomes one of an array, so its signature no longer holds.
def vmap(
    f: Callable[Concatenate[int, ...], object], in_axes: object = 0, out_axes: object = 0
) -> Compiled[..., Any]: ...
@overload
def vmap(
    f: Callable[_P, object], in_axes: object = 0, out_axes: object = 0
) -> Compiled[_P, Any]: ...
@hiding_our_frames
def vmap(f: Function, in_axes: object = 0, out_axes: object = 0) -> Compiled[..., Any]:
    """`f` mapped over an axis of its arguments, as one vectorised computation.

    An axis is an int, or None for what is not mapped. Give one for everything, or a structure of
    them that matches the top of the arguments (the result). Keywords are mapped over axis 0.
    """
    return transformed(f, _mapped, in_axes, out_axes)


def _axes(node: Node, axes: object, name: str, found: dict[Node, int | None]) -> None:
    """Spread `axes` over the leaves below `node`."""
    if axes is None or isinstance(axes, int | np.integer):
        if node not in found:
            found[node] = None if axes is None else operator.index(axes)
            for child in node.children.values():
                _axes(child, axes, name, found)
        elif found[node] != axes:
            raise located(ArgumentError(f"{name} gives two axes to the one array at {node.path}"))
        return
    container = container_of(axes)
    items = container.items(axes) if container else None
    if items is None or items.keys() != node.children.keys():
        problem = f"{name}{node.path} is {axes!r}, which does not match the value there"
        raise located(ArgumentError(f"{problem}. Give an int, None, or one for each of its parts."))
    for key, child in node.children.items():
        _axes(child, items[key], name, found)


def _mapped_axes(graph: Graph, in_axes: object) -> tuple[dict[Node, int], int]:
    """The axis of each mapped leaf, and the number of lanes."""
    found: dict[Node, int | None] = {}
    _axes(graph.root, in_axes, "in_axes", found)
    axes = {}
    for node, axis in found.items():
        is_bare = node.parent is graph.root and (node.kind or tracing.is_weak(node.obj))
        rank = len(tracing.shape_of(node.obj)) if node.kind else 0
        if axis is not None and (is_bare or node.has_identity):
            if not -rank <= axis < rank:
                problem = f"cannot map args{node.path}, which has {rank} axes, over axis {axis}"
                raise located(ArgumentError(f"{problem}. Give it None in in_axes."))
            axes[node] = axis % rank
    sizes = {f"args{node.path}": node.obj.shape[axis] for node, axis in axes.items()}
    if len(set(sizes.values())) != 1:
        problem = f"the mapped axes differ in length: {sizes}" if sizes else "no array is mapped"
        raise located(ArgumentError(f"vmap: {problem}. Check in_axes."))
    return {leaf: axes[leaf] for leaf in graph.leaves if leaf in axes}, next(iter(sizes.values()))


def _is_setting(node: Node) -> bool:
    """Whether this is a plain int in a field of an object, such as a layer's size."""
    return type(node.obj) in (int, bool) and node.key is not None and node.key.how != "item"


def _next_lane_would_see(edit: Edit) -> bool:
    """False for filling a cache, which the next lane would only find filled."""

    def is_seen(key: Key, new: object) -> bool:
        old = edit.node.children[key].obj if key in edit.node.children else Absent
        if old is Absent or old is None:
            is_tally = isinstance(edit.node.obj, Counter | defaultdict) and type(new) is int
            return is_tally or (old is Absent and isinstance(edit.node.obj, list | deque))
        return not tracing.is_unknown(new) and not same_atom(old, new)  # A traced one has leaked.

    return bool(edit.removed) or any(itertools.starmap(is_seen, edit.changed.items()))


def _shared_write() -> TraceError:
    message = "a function under vmap writes to an array or an object that all lanes share."
    return located(TraceError(f"{message} Return the new value instead, or map over the array."))


def _mapped(f: Function, in_axes: object, out_axes: object, args: Args, kwargs: Keywords) -> Any:
    each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    if len(each) != len(args):
        message = f"in_axes has {len(each)} entries, but the call has {len(args)} arguments"
        raise located(ArgumentError(message))
    graph = Graph((*args, *kwargs.values()), Kind.DATA, separate=True)
    axes, size = _mapped_axes(graph, (*each, *[0] * len(kwargs)))
    output: list[Graph] = []
    counters: set[Buffer] = set()

    def body(copies: Args) -> tuple[None, list[Value]]:
        trace = tracing.current_trace()
        trace.lanes = Lanes(trace.builder.argument(_LANE_NUMBER), size, counters)
        named = dict(zip(kwargs, copies[len(args) :], strict=True))
        scopes = tracing.Caller.current().scopes()
        reached = Graph((f, copies), Kind.DATA | Kind.HOST, scopes=scopes)
        shared = Transaction(reached, watches_atoms=False)
        result = frontend.callee(f)(*copies[: len(args)], **named)
        if any(map(_next_lane_would_see, shared.edits())):
            raise _shared_write()
        output.append(Graph(result, Kind.DATA | Kind.INTEGER))
        return None, values_of(output[0].leaves)

    def lane_type(leaf: Node) -> TensorType:
        shape, dtype, _ = LeafType.of(leaf.obj).type
        return TensorType(shape[: axes[leaf]] + shape[axes[leaf] + 1 :], dtype)

    def emit(lane: hlo.Function, inputs: list[Value]) -> list[tuple[Value, bool]]:
        inputs[: len(axes)] = map(hlo.move_axis, inputs, axes.values(), [0] * len(axes))
        inputs.insert(len(axes), hlo.iota((size,), 0, _LANE_NUMBER.dtype))
        mapped = [position <= len(axes) for position in range(len(inputs))]
        function, varies = batching.batch(simplify(lane), size, mapped)
        return list(zip(function(*inputs), varies, strict=True))

    types = [lane_type(leaf) for leaf in axes]
    call = InnerCall(body, graph, list(axes), types, batched=True, emit=emit)
    results = emit(call.function, call.inputs())
    _commit(call, results[call.count :], axes, size, counters)

    placed: dict[Node, int | None] = {}
    _axes(output[0].root, out_axes, "out_axes", placed)

    def result_leaf(leaf: Node, value: Value, batched: bool) -> Any:
        axis = placed[leaf]
        if axis is None and batched:
            message = f"the result{leaf.path} differs between lanes, so its out_axes cannot be None"
            raise located(ArgumentError(message))
        if axis is None or _is_setting(leaf):
            return (
                LeafType.of(leaf.obj).holding(value)
                if isinstance(leaf.obj, TracedArray)
                else leaf.obj
            )
        return tracing.new_array(_with_lanes(value, batched, size, axis))

    leaves = zip(output[0].leaves, results, strict=False)
    return output[0].rebuild([result_leaf(leaf, *result) for leaf, result in leaves])


def _with_lanes(value: Value, batched: bool, size: int, axis: int) -> Value:
    value = value if batched else hlo.broadcast_to(value, (size, *value.shape))
    if not -value.ndim <= axis < value.ndim:
        raise located(
            ArgumentError(f"out_axes={axis} is out of range for a result of {value.type}")
        )
    return hlo.move_axis(value, 0, axis)


def _commit(
    call: InnerCall,
    side_results: Sequence[tuple[Value, bool]],
    axes: Mapping[Node, int],
    size: int,
    counters: set[Buffer],
) -> None:
    """Apply the lanes' writes. Each lane may only write to its own part of a mapped argument."""
    closure = call.closure
    if not counters.issuperset(closure.written) or call.outcome.edits:
        raise _shared_write()
    shared, own = side_results[: len(closure.written)], side_results[len(closure.written) :]
    final = dict(zip(closure.traced, own, strict=True))
    furthest = [hlo.reduce_max(value, [0]) if batched else value for value, batched in shared]
    closure.commit([*furthest, *(None if batched else value for value, batched in own)])
    for leaf in call.written:
        tracing.assign(
            leaf.obj, _with_lanes(*final[call.stand_ins[leaf]._buffer], size, axes[leaf])
        )
