"""The driver that simplification and lowering share: apply patterns, then drop dead code."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from zymase import hlo
from zymase.hlo import Block, Function, Op, Value

_T = TypeVar("_T")

Pattern = Callable[[Op, list[Value]], Sequence[Value] | None]
"""Given a source op and its inputs in the new function, emits a replacement or returns None."""


def rule_for(table: Mapping[str, _T], op: Op) -> _T | None:
    """The entry for the op's kind, or else the one for all composites or all custom calls."""
    return table.get(op.kind) or table.get(op.name)


def needed_ops(
    block: Block, targets: Iterable[Value], known: Container[Value] = (), *, effects: bool = False
) -> list[Op]:
    """The ops that lead from the known values to the targets (and to the effects), in order."""
    needed = {value for value in targets if value not in known}
    ops = []
    for op in reversed(block.ops):
        if (effects and op.has_effect) or not needed.isdisjoint(op.results):
            needed.update(value for value in op.inputs if value not in known)
            ops.append(op)
    return ops[::-1]


def live_ops(block: Block) -> list[Op]:
    """The ops that a result or an effect depends on, in order."""
    return needed_ops(block, block.results, effects=True)


def readers_among(ops: Iterable[Op]) -> defaultdict[Value, list[Op]]:
    """For each value, the ops that take it, in order."""
    readers = defaultdict(list)
    for op in ops:
        for x in set(op.inputs):
            readers[x].append(op)
    return readers


def rebuilt(
    function: Function, inliner: hlo.Inliner, builder: hlo.Builder | None = None
) -> Function:
    """A function of the same arguments, whose body `inliner` writes from that of `function`."""
    with builder or hlo.Builder() as new:
        return new.finish(inliner(function.body, [*map(new.argument, function.arg_types)]))


def with_functions_mapped(attribute: Any, change: Callable[[Function], Function]) -> Any:
    """An op's attribute, with `change` applied to each function that it names."""
    if isinstance(attribute, dict):
        return {key: with_functions_mapped(item, change) for key, item in attribute.items()}
    if isinstance(attribute, list):
        return [with_functions_mapped(item, change) for item in attribute]
    return change(attribute) if isinstance(attribute, Function) else attribute


class Patterns:
    """Patterns by op kind. The first that applies replaces the op."""

    def __init__(self) -> None:
        self._table: dict[str, list[Pattern]] = {}

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(self._table)

    def on(self, *kinds: str) -> Callable[[Pattern], Pattern]:
        def register(pattern: Pattern) -> Pattern:
            for kind in kinds:
                self._table.setdefault(kind, []).append(pattern)
            return pattern

        return register

    def enter_functions(self, is_entered: Callable[[Op], bool]) -> None:
        """Apply these patterns also inside the functions that chosen calls and composites name."""
        apply = functools.cache(self.apply)

        @self.on("composite", "func.call")
        def enter(op: Op, inputs: list[Value]) -> list[Value] | None:
            attrs = is_entered(op) and with_functions_mapped(op.attrs, apply)
            return hlo.copy(op, inputs, **attrs).results if attrs else None

    def visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        for kind in dict.fromkeys((op.kind, op.name)):
            for pattern in self._table.get(kind, ()):
                results = pattern(op, inputs)
                if results is not None:
                    return results
        return hlo.copy(op, inputs, inliner=self.inline).results

    def inline(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        """Emit the block's live ops, rewritten."""
        return hlo.interpret(block, inputs, self.visit, live_ops(block))

    def apply(self, function: Function) -> Function:
        return rebuilt(function, self.inline)


def without_dead_code(function: Function) -> Function:
    return Patterns().apply(function)


def trimmed(closure: Function) -> Function:
    """The closure without its dead code, capturing no constant and nothing unused."""
    own_types = closure.arg_types[: len(closure.arg_types) - len(closure.captures)]

    def body(*args: Value) -> list[Value]:
        captured = [x if x.constant is None else hlo.constant(x.constant) for x in closure.captures]
        return Patterns().inline(closure.body, [*args, *captured])

    return hlo.build(body, own_types, closure=True)


def without_unused_arguments(
    function: Function, keep: Sequence[bool]
) -> tuple[Function, list[int]]:
    """Drop the arguments that nothing reads, but for `keep`. Also returns those that remain."""
    body = function.body
    kept = [i for i, arg in enumerate(body.args) if keep[i] or arg in body.uses]
    if len(kept) == len(body.args):
        return function, kept

    def shorter(*args: Value) -> list[Value]:
        given = dict(zip(kept, args, strict=True))
        return function(*(given.get(i, unread) for i, unread in enumerate(body.args)))

    return hlo.build(shorter, [body.args[i].type for i in kept]), kept
