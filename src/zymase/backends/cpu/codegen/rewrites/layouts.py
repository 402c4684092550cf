"""Stores a matrix by columns, if loops read and write it mostly by columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from zymase import hlo
from zymase.analysis.loops import LoopAnalysis
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops, rebuilt

_LONG, _LEAST_ELEMENTS = 8, 1024
_MIXED = 0.2
"""What an op on a whole matrix may lose by it, as a share of reading that one element at a time."""


class _Families:
    """The values of a family are one array in memory, as writes, loops and branches change it."""

    def __init__(self, body: Block) -> None:
        self._parents: dict[Value, Value] = {}
        gains = Counter[Value]()
        self._visit(body, 1, gains)
        totals = Counter[Value]()
        for x, gain in gains.items():
            totals[self._root(x)] += gain
        written = {*map(self._root, [*self._parents])}
        self.flipped = {
            x for x in written if x.ndim == 2 and totals[x] > x.size / 2 >= _LEAST_ELEMENTS
        }

    def _root(self, x: Value) -> Value:
        while (parent := self._parents.get(x, x)) is not x:
            self._parents[x] = self._parents.get(parent, parent)
            x = parent
        return x

    def _join(self, first: Value, *others: Value) -> None:
        for x in others:
            self._parents[self._root(x)] = self._root(first)

    def is_flipped(self, x: Value) -> bool:
        return self._root(x) in self.flipped

    def _visit(self, block: Block, count: float, gains: Counter[Value]) -> None:
        for op in block.ops:
            steps = 1
            if op.kind == "while":
                steps, (condition, body) = (
                    LoopAnalysis(op.operands, *op.regions).typical_count,
                    op.regions,
                )
                for forms in zip(
                    op.results, op.operands, condition.args, body.args, body.results, strict=True
                ):
                    self._join(*forms)
            elif op.kind in hlo.BRANCHES:
                for forms in zip(op.results, *(side.results for side in op.regions), strict=True):
                    self._join(*forms)
            elif op.kind == "dynamic_update_slice":
                self._join(op.result, op.operands[0])
            for region in op.regions if op.kind in hlo.CONTROL_FLOW else ():
                self._visit(region, count * steps, gains)
            if count > 1 and op.kind not in hlo.CONTROL_FLOW:
                for x in op.operands[: 1 if op.kind.startswith("dynamic") else None]:
                    gains[x] += int(count * _gain(op, x)) if x.ndim == 2 else 0


def _gain(op: Op, x: Value) -> float:
    """In elements that are no longer read or written one at a time."""
    if op.kind not in ("slice", "dynamic_slice", "dynamic_update_slice"):
        return -x.size * (_MIXED if op.kind in (*hlo.ELEMENTWISE, "reduce", "dot_general") else 1)
    part = op.operands[1] if op.kind == "dynamic_update_slice" else op.result
    rows, columns = (n >= _LONG for n in part.shape)
    return part.size * (-_MIXED if rows and columns else rows - columns)


def with_layouts(function: Function) -> Function:
    if not any(op.kind == "while" for op in function.body.walk()):
        return function
    families = _Families(function.body)
    if not families.flipped:
        return function

    def turned(xs: Sequence[Value], likes: Sequence[Value]) -> list[Value]:
        pairs = zip(xs, likes, strict=True)
        return [_transposed(x) if families.is_flipped(like) else x for x, like in pairs]

    def types(likes: Sequence[Value]) -> list[hlo.TensorType]:
        return [
            x.type._replace(shape=x.shape[:: -1 if families.is_flipped(x) else 1]) for x in likes
        ]

    def inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
        return hlo.interpret(block, inputs, visit, live_ops(block))

    def visit(op: Op, inputs: list[Value]) -> list[Value]:
        def region(block: Block) -> hlo.Region:
            def body(*args: Value) -> list[Value]:
                given = [*turned(args, block.args), *op.captured_by(block, inputs)]
                return turned(inline(block, given), block.results)

            return hlo.Region(types(block.args), body)

        if op.kind in hlo.CONTROL_FLOW:
            operands, regions = (
                turned(inputs[: len(op.operands)], op.operands),
                [*map(region, op.regions)],
            )
            found = hlo.emit(op.name, operands, types(op.results), op.attrs, regions).results
            return turned(found, op.results)
        if op.kind == "dynamic_update_slice" and families.is_flipped(op.result):
            old, update = map(_transposed, inputs[:2])
            return [_transposed(hlo.dynamic_update_slice(old, update, inputs[:1:-1]))]
        return hlo.copy(op, inputs).results

    return rebuilt(function, inline)


def _transposed(x: Value) -> Value:
    made = x.made_by("transpose")
    is_turned = made is not None and tuple(made.attrs["permutation"]) == (1, 0)
    return made.operands[0] if made and is_turned else hlo.transpose(x, (1, 0))
