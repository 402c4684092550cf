"""Lets a block of attention skip the last keys, where a mask hides them from all of its queries.

Bounds prove that those keys add nothing, provided that the numbers round them are moderate. The
block checks that as it runs, and otherwise starts again with all keys. So an infinity or a NaN
reaches the same results as without this.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from zymase import hlo
from zymase.analysis.loops import computed_from
from zymase.backends.cpu.blocking.bounds import ANY_BOOL, Bounds, bounds_of
from zymase.backends.cpu.blocking.links import Part, emit_part
from zymase.backends.cpu.blocking.splits import Graph, Split, is_outer_product
from zymase.backends.cpu.blocking.stages import LIGHT
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import needed_ops

_VERSIONS, _FEWEST_KEYS = 4, 512
_MODERATE = 2.0**20


def inline_skipping(block: Block, inputs: Sequence[Value]) -> list[Value]:
    """The first input is the block's position. Without such a mask, this is `hlo.inline`."""
    scores = next((op.result for op in block.ops if is_outer_product(op)), None)
    if scores is None or any(op.kind in hlo.CONTROL_FLOW for op in block.ops):
        return hlo.inline(block, inputs)
    axis = max(range(scores.ndim), key=scores.shape.__getitem__)
    split = Split(Graph(block), scores, axis)
    is_plain = all(
        x.shape[part] == scores.shape[axis] >= _FEWEST_KEYS
        for x, part in split.parts.items()
        if isinstance(part, int)
    )
    for mask in _masks(split) if is_plain else ():
        for hiding in False, True:
            if (proof := _Proof(split, mask, hiding)).holds:
                return proof.emit(inputs)
    return hlo.inline(block, inputs)


def _masks(split: Split) -> list[Value]:
    """Those that depend on the position, and cost little."""
    block = split.graph.block
    cheap, moving = computed_from(block, block.inputs, lambda op: op.kind in LIGHT), {block.args[0]}
    for op in block.ops:
        moving.update(() if moving.isdisjoint(op.inputs) else op.results)
    tests = (op.operands[0] for op in split.links if op.kind == "select")
    found = (x for x in tests if x in cheap and x in moving and isinstance(split.parts.get(x), int))
    return [*dict.fromkeys(found)][:2]


class _Proof:
    """That each sum over keys has only its identity where `mask` is `hiding`."""

    def __init__(self, split: Split, mask: Value, hiding: bool) -> None:
        self._split, self._mask, self._hiding = split, mask, hiding
        self._block, self._ops = split.graph.block, split.graph.ops[split.graph.block]
        self._found: dict[Value, Bounds | None] = {}
        self._assumed: dict[Value, Bounds] = {}
        """For the arrays that the hidden part reads, and that are computed in full."""
        divisors = {_source(op.operands[1]) for op in self._ops if op.kind == "divide"}
        self.holds = all(self._is_harmless(op, divisors) for op in self._ops) and all(
            self._fill(y) is not None for y in self._block.results if self._is_cut(y)
        )

    def _is_cut(self, x: Value) -> bool:
        return isinstance(self._split.parts.get(x), int)

    def _fill(self, x: Value) -> float | None:
        return bounds.exact if (bounds := self._found[x]) else None

    def _is_harmless(self, op: Op, divisors: set[Value]) -> bool:
        if (link := self._split.links.get(op)) is None:
            return not any(map(self._is_cut, op.inputs))
        pairs = [*zip(op.operands, link.operands, strict=True)]
        if any(self._is_cut(x) and self._split.parts[x] != part for x, part in pairs):
            return False
        operands = [self._bounds(x, x in divisors) for x in op.operands]
        if isinstance(link.result, str):
            terms = bounds_of(op, operands) if op.kind == "dot_general" else operands[0]
            return terms is not None and terms.exact == hlo.identity(link.result, op.result.dtype)
        is_mask = op.result is self._mask
        self._found[op.result] = Bounds(*[self._hiding] * 2) if is_mask else bounds_of(op, operands)
        return True

    def _bounds(self, x: Value, is_divisor: bool) -> Bounds | None:
        if self._is_cut(x):
            return self._found[x]
        if x.op is not None and x.splat is not None:
            return bounds_of(x.op, [])
        if x.dtype.kind != "f":
            return ANY_BOOL if x.dtype == hlo.BOOL else None
        return self._assumed.setdefault(
            x, Bounds(1 / _MODERATE if is_divisor else -_MODERATE, _MODERATE)
        )

    def emit(self, inputs: Sequence[Value]) -> list[Value]:
        mask, axis = self._mask, self._split.parts[self._mask]
        assert isinstance(axis, int)
        known = dict(zip(self._block.inputs, inputs, strict=True))
        for op in needed_ops(self._block, [mask]):
            known[op.result] = hlo.copy(op, [known[x] for x in op.inputs]).result
        is_seen = ~known[mask] if self._hiding else known[mask]
        is_seen = hlo.reduce_max(is_seen, hlo.other_axes(mask.ndim, [axis]))
        last = hlo.reduce_max(hlo.select(is_seen, hlo.iota(is_seen.shape, 0), 0), [0])
        step, results = -(-mask.shape[axis] // _VERSIONS), self._block.results
        versions = [
            functools.partial(self._first_keys, inputs, step * n) for n in range(1, _VERSIONS)
        ]

        def nothing() -> list[Value]:
            return [hlo.constant(False), *(hlo.full(y.shape, 0, y.dtype) for y in results)]

        types = [y.type for y in results]
        verdict = hlo.TensorType((), hlo.BOOL)
        is_done, *found = hlo.case(last / step, [*versions, nothing], [verdict, *types])
        return hlo.case(is_done, [lambda: hlo.inline(self._block, inputs), lambda: found], types)

    def _first_keys(self, inputs: Sequence[Value], count: int) -> list[Value]:
        """Whether the assumptions hold, and the results."""
        split, new = self._split, dict(zip(self._block.inputs, inputs, strict=True))

        def part_of(x: Value, part: Part) -> Value:
            is_sliced = isinstance(part, int) and not self._is_cut(x)
            return hlo.slice_axis(new[x], part, 0, count) if is_sliced else new[x]  # type: ignore[arg-type]

        for op in self._ops:
            with hlo.at_line(op.line):
                if link := split.links.get(op):
                    operands = [*map(part_of, op.operands, link.operands)]
                    new[op.result] = emit_part(op, link, operands, count, lambda: hlo.constant(0))
                else:
                    found = hlo.copy(op, [new[x] for x in op.inputs]).results
                    new.update(zip(op.results, found, strict=True))
        holds = hlo.constant(True)
        for x, (low, high) in self._assumed.items():
            holds &= hlo.reduce_min((new[x] >= low) & (new[x] <= high), range(x.ndim))
        for y in filter(self._is_cut, dict.fromkeys(self._block.results)):
            rest = [n - k for n, k in zip(y.shape, new[y].shape, strict=True)]
            new[y] = hlo.pad(new[y], hlo.constant(self._fill(y), y.dtype), [0] * y.ndim, rest)
        return [holds, *(new[y] for y in self._block.results)]


def _source(x: Value) -> Value:
    while move := x.made_by("broadcast_in_dim"):
        x = move.operands[0]
    return x
