"""`autodiff`: derivatives that travel in shadow arguments, for functions that work in place."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import ArgumentError, located
from zymase.hlo import Value
from zymase.jitting.compiled import internal
from zymase.objects import Graph, Kind, Node, container_of
from zymase.tracing import LeafType
from zymase.transforms.derivatives import Differentiated, described, unit_seed
from zymase.transforms.leaves import (
    counterparts,
    derivative_like,
    inexact_leaves,
    matching_values,
    types_of,
)
from zymase.transforms.signatures import Args, Function


class Mode(enum.Enum):
    Forward = enum.auto()
    Reverse = enum.auto()


Forward, Reverse = Mode.Forward, Mode.Reverse


@dataclasses.dataclass(frozen=True, eq=False)
class Const:
    """An argument of `autodiff` that is not differentiated."""

    value: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Duplicated:
    """An argument of `autodiff`, with a shadow of the same structure that holds its derivative."""

    value: Any
    shadow: Any


@internal
def make_zero(obj: object) -> Any:
    """A shadow for `obj`: its structure, with zeros for floats and None for other arrays."""
    graph = Graph(obj, Kind.DATA)
    return derivative_like(graph, list(map(hlo.zeros_like, types_of(inexact_leaves(graph)))))


def _overlap(a: Any, b: Any) -> bool:
    same_buffer = getattr(a, "_buffer", a) is getattr(b, "_buffer", b)
    return same_buffer and (a is b or bool(np.shares_memory(a, b)))


class _Shadows:
    def __init__(self, args: Sequence[Duplicated]) -> None:
        self.graph = Graph(tuple(arg.value for arg in args), Kind.DATA, separate=True)
        shadows = tuple(arg.shadow for arg in args)
        self.leaves = inexact_leaves(self.graph)
        self.values = matching_values(self.graph, shadows, "shadows")
        self._objects = counterparts(self.graph, shadows, "shadows")
        arrays = [leaf for leaf in self.leaves if LeafType.of(leaf.obj).kind is Kind.ARRAY]
        for leaf in arrays:
            others = [n.obj for n in arrays] + [self._objects[n] for n in arrays if n is not leaf]
            if any(_overlap(self._objects[leaf], other) for other in others):
                problem = f"shadows{leaf.path} shares memory with a primal or another shadow"
                raise located(ArgumentError(f"{problem}. Make it with zymase.make_zero."))

    def store(self, leaf: Node, value: Value) -> None:
        shadow = self._objects[leaf]
        if isinstance(shadow, np.ndarray):
            tracing.assign(shadow, value)
            return
        assert leaf.parent is not None and leaf.key is not None
        parent = self._objects[leaf.parent]
        container = container_of(parent)
        if container is None or not container.mutable:
            problem = f"shadows{leaf.path} is a number, which cannot be updated in place"
            raise located(ArgumentError(f"{problem}. Use a 0-d array, or zymase.grad."))
        container.update(parent, {leaf.key: LeafType.of(leaf.obj).holding(value)})


@internal
def autodiff(mode: Mode, f: Function, *args: Const | Duplicated) -> Any:
    """Differentiate `f`, whose outputs may be its arguments, through the shadows.

    Reverse: `f` returns a scalar or None, and so does this. The gradient is added to each shadow.
    The shadow of something that `f` writes is read as its seed, and replaced by the gradient.
    Forward: shadows are tangents, those of what `f` writes are updated, and the result is
    `(value, tangent)`.
    """
    if not isinstance(mode, Mode):
        raise located(ArgumentError(f"mode must be zymase.Forward or zymase.Reverse, not {mode!r}"))
    for position, arg in enumerate(args):
        if not isinstance(arg, Const | Duplicated):
            problem = f"argument {position} is {described(arg)}"
            raise located(ArgumentError(f"{problem}. Wrap it in Const or Duplicated."))
    duplicated = {i: arg for i, arg in enumerate(args) if isinstance(arg, Duplicated)}
    shadows = _Shadows(list(duplicated.values()))
    written: list[int] = []

    def final_values(copies: Args) -> list[Value]:
        values = matching_values(shadows.graph, tuple(copies), "after the call, args", grown=True)
        entry = tracing.current_trace().builder.function.body.args
        written.extend(i for i, value in enumerate(values) if value is not entry[i])
        return [values[i] for i in written]

    call = Differentiated(f, [arg.value for arg in args], {}, list(duplicated), False, final_values)
    if mode is Forward:
        result, tangents = call.forward(shadows.values)
        count = len(tangents) - len(written)
        for i, tangent in zip(written, tangents[count:], strict=True):
            shadows.store(shadows.leaves[i], tangent)
        return result, derivative_like(call.output, tangents[:count])
    output = call.output.root.obj
    seeds = [] if output is None else unit_seed(output, "autodiff(Reverse, ...)")
    result, sweep_back, residuals = call.reverse()
    gradients = sweep_back(*seeds, *(shadows.values[i] for i in written), *residuals)
    for i, (leaf, gradient) in enumerate(zip(shadows.leaves, gradients, strict=True)):
        shadows.store(leaf, gradient if i in written else shadows.values[i] + gradient)
    return result
