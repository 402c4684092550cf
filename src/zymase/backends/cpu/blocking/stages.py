"""Groups the ops of a split into stages, between which the blocks have to meet.

What a later stage needs of an earlier one is stored, unless it is cheaper to compute it again.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from zymase import hlo
from zymase.backends.cpu.blocking.links import Part
from zymase.backends.cpu.blocking.splits import Need, Split, is_outer_product
from zymase.backends.cpu.costs import COSTLY, FREE
from zymase.hlo import Op, Value

_MOVES = {*FREE, "transpose", "reverse", "dynamic_slice", "pad", "concatenate"}
LIGHT = {*hlo.ELEMENTWISE, *_MOVES}
"""The code generator fuses these into whatever reads them."""
_MOST_CHEAP_OPS, _MOST_OPS = 8, 64
_HUGE, _GROWTH = 4 << 20, 4
"""An array of so many bytes, and so many times those that it is made from, is never stored."""


def is_huge_product(op: Op) -> bool:
    return is_outer_product(op) and op.result.nbytes >= _HUGE


class Stage(NamedTuple):
    ops: list[Op]
    entries: list[Need]
    exits: list[Value]


class Stages:
    """Whole ops take the even turns, and stages the odd ones."""

    def __init__(self, split: Split) -> None:
        self._split, self._ops = split, split.graph.ops[split.graph.block]
        self._cheap: dict[Value, tuple[frozenset[Op], frozenset[Value]]] = {}
        """For a value that is computed wherever it is needed: its ops, and what they read."""
        self._turns = self._earliest_turns()
        self._homes: dict[Value, Stage] = {}
        wanted = [*split.graph.block.results]
        for op in self._ops:
            needs = split.needs.get(op) or [(x, None) for x in op.inputs]
            wanted += [x for x, part in needs if op not in split.needs or not self._fits(x, part)]
        stored = {y for x in wanted for y in self._sources(x) if y.op in split.needs}
        roots = defaultdict(list)
        for op in self._ops:
            is_lazy = op in split.needs and (op.kind in LIGHT or op.results[0] in self._cheap)
            if not is_lazy or op.results[0] in stored:
                roots[self._turns[op]].append(op)
        self.turns: list[list[Op] | Stage] = [
            self._stage(ops) if turn % 2 else ops for turn, ops in sorted(roots.items())
        ]
        stages = [turn for turn in self.turns if isinstance(turn, Stage)]
        stored.update(y for stage in stages for x, _ in stage.entries for y in self._sources(x))
        for x, stage in self._homes.items():
            stage.exits.extend([x] * (x in stored))

    def _fits(self, x: Value, part: Part) -> bool:
        """Whether a block can get this part by itself."""
        return x.op in self._split.needs and self._split.parts.get(x) in (None, part)

    def _sources(self, x: Value) -> frozenset[Value]:
        return self._cheap[x][1] if x in self._cheap else frozenset([x])

    def _earliest_turns(self) -> dict[Op, int]:
        turns: dict[Op, int] = {}
        whole_at: dict[Value, int] = defaultdict(int)
        latest_effect = 0
        for op in self._ops:
            if op in self._split.needs:
                times = (
                    turns[x.op] if x.op and self._fits(x, part) else whole_at[x] + 1
                    for x, part in self._split.needs[op]
                )
                turn = (turns.setdefault(op, max(times, default=1))) + 1
                if self._note_if_cheap(op):
                    turn = max([whole_at[x] for x in op.operands], default=0)
            else:
                turn = turns[op] = max(
                    [latest_effect * op.has_effect, *map(whole_at.__getitem__, op.inputs)]
                )
                latest_effect = turn if op.has_effect else latest_effect
            whole_at.update(dict.fromkeys(op.results, turn))
        return turns

    def _note_if_cheap(self, op: Op) -> bool:
        if op.kind not in (*LIGHT, "dot_general") or isinstance(self._split.parts[op.result], str):
            return False
        ops = frozenset([op]).union(*(self._cheap[x][0] for x in op.operands if x in self._cheap))
        sources, y = frozenset[Value]().union(*map(self._sources, op.operands)), op.result
        work = [each.kind for each in ops if each.kind not in _MOVES]
        is_quick = len(work) <= _MOST_CHEAP_OPS and not {*work} & {*COSTLY, "dot_general"} - {
            "divide"
        }
        reads_little = sum(2 * x.size >= y.size for x in sources) <= 1
        is_huge = 4 * y.size >= _HUGE and y.size >= _GROWTH * sum(x.size for x in sources)
        if len(ops) <= _MOST_OPS and (is_huge or (is_quick and reads_little)):
            self._cheap[y] = ops, sources
        return y in self._cheap

    def _stage(self, roots: list[Op]) -> Stage:
        chosen, entries = {*roots}, dict[Need, None]()
        for op in (pending := [*roots]):
            for x, part in self._split.needs[op]:
                if x.op is None or not self._fits(x, part) or x in self._homes:
                    entries[x, part] = None
                elif x.op not in chosen:
                    chosen.add(x.op)
                    pending.append(x.op)
        stage = Stage([op for op in self._ops if op in chosen], [*entries], [])
        for op in stage.ops:
            self._homes.update((y, stage) for y in op.results if y not in self._cheap)
        return stage
