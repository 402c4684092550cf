"""Finds what a function needs, down to the single results of loops, branches and calls."""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

from zymase.hlo import BRANCHES, Block, Function, Op, Value

Mask = tuple[bool, ...]


class Live(NamedTuple):
    ops: list[Op]
    values: set[Value]
    inputs: list[Value]
    """Those of `values` that are the block's arguments, or come from outside it."""

    def mask(self, values: Iterable[Value]) -> Mask:
        return tuple(value in self.values for value in values)


class Liveness:
    def __init__(self, function: Function) -> None:
        self._same_as: dict[Value, Value] = {}
        self._searched: set[Block] = set()
        self._live: dict[tuple[Block, Mask], Live] = {}
        self._find_unchanged(function.body)

    def origin(self, value: Value) -> Value:
        """The first value that loops and branches hand on unchanged as `value`."""
        while value in self._same_as:
            value = self._same_as[value]
        return value

    def _find_unchanged(self, block: Block) -> None:
        self._searched.add(block)
        for op in block.ops:
            for inner in [op.callee_body] if op.kind == "func.call" else op.regions:
                if inner not in self._searched:
                    self._find_unchanged(inner)
            if op.kind == "while":
                condition, body = op.regions
                carries = op.operands, condition.args, body.args, body.results, op.results
                for start, tested, old, new, last in zip(*carries, strict=True):
                    if self.origin(new) in (old, self.origin(start)):
                        self._same_as.update(dict.fromkeys((tested, old, last), self.origin(start)))
            elif op.kind in BRANCHES:
                for index, result in enumerate(op.results):
                    first, *others = {self.origin(branch.results[index]) for branch in op.regions}
                    if not others and first.block not in op.regions:
                        self._same_as[result] = first

    def of(self, block: Block, wanted: Mask) -> Live:
        """What the block's effects and wanted results depend on. It holds only origins."""
        if (block, wanted) not in self._live:
            values = set(map(self.origin, compress(block.results, wanted)))
            ops = []
            for op in reversed(block.ops):
                must_run = op.has_effect and not getattr(op.host, "is_removable", False)
                if must_run or not values.isdisjoint(op.results):
                    ops.append(op)
                    values.update(map(self.origin, self._needed_inputs(op, values)))
            inputs = [value for value in values if value.block is not block or value.op is None]
            self._live[block, wanted] = Live(ops[::-1], values, inputs)
        return self._live[block, wanted]

    def carries(self, loop: Op, wanted: Mask) -> Mask:
        """The carries that the loop needs for its wanted results."""
        condition, body = loop.regions
        tested = self.of(condition, (True,)).mask(condition.args)
        needed = _either(wanted, tested)
        while (grown := _either(needed, self.of(body, needed).mask(body.args))) != needed:
            needed = grown
        return needed

    def _needed_inputs(self, op: Op, values: set[Value]) -> Iterable[Value]:
        if not op.regions and op.kind != "func.call":
            return op.operands
        wanted = tuple(result in values for result in op.results)
        if op.kind == "func.call":
            body = op.callee_body
            return compress(op.operands, self.of(body, wanted).mask(body.args))
        if op.kind == "while":
            carries = self.carries(op, wanted)
            operands, masks = list(compress(op.operands, carries)), [(True,), carries]
        elif op.kind in BRANCHES:
            operands, masks = list(op.operands), [wanted] * len(op.regions)
        else:
            return op.inputs
        for region, mask in zip(op.regions, masks, strict=True):
            operands += [x for x in self.of(region, mask).inputs if x.block is not region]
        return operands


def _either(first: Mask, second: Mask) -> Mask:
    return tuple(a or b for a, b in zip(first, second, strict=True))
