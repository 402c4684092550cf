"""Walks a function, and hands each op that has a variable length to its rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zymase import hlo
from zymase.hlo import Block, Function, Op, Symbol, Value, dims
from zymase.hlo.rewrite import needed_ops, rule_for
from zymase.padding.extents import Extents, Padded, unpadded

Rule = Callable[["Padder", Op, list[Padded]], Sequence[Padded] | None]
"""Gets the op's inputs, and gives its results. None means that it needs exact lengths."""
_RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def padded(function: Function, sizes: Mapping[Symbol, Value], is_final: bool) -> Function:
    """The function without these symbols, given the value in it that each stands for.

    A result's elements lie at the front of each axis. `is_final` promises that nothing will be
    differentiated any more, so that the padding of some ops may stay as it is.
    """
    with hlo.stage("padding", function), hlo.Builder(function.name) as builder:
        padder, body = Padder(sizes, is_final), function.body
        args = [unpadded(builder.argument(tensor)) for tensor in function.arg_types]
        ops = needed_ops(body, [*body.results, *sizes.values()], effects=True)
        new = builder.finish([*map(padder.as_usual, padder.inline(body, args, ops))])
    new.captures = function.captures
    return new


class Padder(Extents):
    def __init__(self, sizes: Mapping[Symbol, Value], is_final: bool) -> None:
        super().__init__(sizes)
        self._sizes, self.is_final = sizes, is_final
        self.done: dict[Value, Padded] = {}
        """What each value of the source has become."""

    def value_of_symbol(self, symbol: Symbol) -> Value:
        return self.done[self._sizes[symbol]].value

    def inline(
        self, block: Block, inputs: Sequence[Padded], ops: Sequence[Op] | None = None
    ) -> list[Padded]:
        builder, done = hlo.current_builder(), self.done
        outer_line, hidden = builder.line, {x: done[x] for x in block.captures if x in done}
        done.update(zip(block.inputs, inputs, strict=True))
        for op in block.ops if ops is None else ops:
            builder.line = op.line or outer_line
            done.update(zip(op.results, self._visit(op, [done[x] for x in op.inputs]), strict=True))
        results, builder.line = [done[x] for x in block.results], outer_line
        done.update(hidden)
        return results

    def _visit(self, op: Op, inputs: list[Padded]) -> Sequence[Padded]:
        if self.symbols.isdisjoint(hlo.symbols_of(op)):
            return [*map(unpadded, hlo.copy(op, [x.value for x in inputs]).results)]
        if op.results and not op.has_effect and all(0 in y.shape for y in op.results):
            return [self.filled_with(hlo.constant(0, y.dtype), y.shape) for y in op.results]
        found = rule_for(_RULES, op)
        results = found and found(self, op, inputs)
        if results is None:
            name = op.kind.removeprefix("@zymase.")
            where = f" at {op.line}" if op.line else ""
            raise hlo.NeedsExactSize(self.symbols & hlo.symbols_of(op), cause=f"`{name}`{where}")
        return [*map(self._settled, results, op.results)]

    def _settled(self, x: Padded, source: Value) -> Padded:
        """With the lengths of the source's type. A fixed one has no padding."""
        for axis, length in enumerate(source.shape):
            extent = x.extent(axis)._replace(length=length)
            if self.varies(length):
                x = x.along(axis, x.value, extent)
            elif x.extents[axis] or extent.size != length:
                x = self.moved(x.along(axis, x.value, extent), axis, self.at_front(length))
        return x

    def copy(
        self, op: Op, inputs: Sequence[Padded], extents: Sequence[Any], **attrs: Any
    ) -> list[Padded]:
        """The op itself, for results that all have these extents."""
        types = [
            y.type._replace(
                shape=tuple(e.size if e else n for n, e in zip(y.shape, extents, strict=True))
            )
            for y in op.results
        ]
        if dims.symbols_in({**op.attrs, **attrs}) & self.symbols:
            raise hlo.NeedsExactSize(dims.symbols_in(op.attrs) & self.symbols)
        results = hlo.copy(
            op, [x.value for x in inputs], types, self._inline_plain, **attrs
        ).results
        return [Padded(y, tuple(extents)) for y in results]

    def _inline_plain(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        return [x.value for x in self.inline(block, [*map(unpadded, inputs)])]
