"""Rules of `case` and `if`. The derivative runs only the branch that the primal took."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress

from zymase import hlo
from zymase.hlo import Block, Op, TensorType, Value
from zymase.passes.derivatives.activity import union
from zymase.passes.derivatives.assumptions import Assumption, assumptions_about
from zymase.passes.derivatives.in_place import accumulating_in_place
from zymase.passes.derivatives.registry import Linearized, Marks, Pushed, Rule, register_rule
from zymase.passes.derivatives.replay import flattened, play, replay
from zymase.passes.derivatives.residuals import cheapest_to_keep, require_tensors
from zymase.passes.derivatives.sweeps import push_forward, split_vjp
from zymase.passes.derivatives.tangents import Mask, Tangents, dense, dense_where, spread


def _choose(
    op: Op, index: Value, branches: Sequence[hlo.Body], like: Sequence[Value]
) -> list[Value]:
    """An op such as `op` with other branches, whose results have the types of `like`."""
    regions = [hlo.Region((), branch) for branch in branches]
    return hlo.emit(op.name, [index], [value.type for value in like], regions=regions).results


def _flow(op: Op, marks: Marks, through: Callable[[Block, Marks], Marks]) -> Marks:
    found = [through(branch, op.captured_by(branch, marks)) for branch in op.regions]
    return [marks[0] | union(each) for each in zip(*found, strict=True)]


def _forward(op: Op, inputs: Sequence[Value], tangents: Tangents, wanted: Mask) -> Pushed:
    differentiated = list(compress(op.results, wanted))
    require_tensors(op, differentiated)

    def branch(block: Block) -> list[Value]:
        given = op.captured_by(block, inputs), op.captured_by(block, tangents)
        results, outgoing = push_forward(block, *given, wanted)
        return results + dense_where(wanted, outgoing, op.results)

    branches = [functools.partial(branch, block) for block in op.regions]
    found = _choose(op, inputs[0], branches, op.results + differentiated)
    return found[: len(op.results)], spread(found[len(op.results) :], wanted)


class _Branch:
    """One branch's two sweeps, and the residuals that the first hands to the second."""

    def __init__(
        self, op: Op, block: Block, assumptions: Sequence[Assumption], active: Mask, wanted: Mask
    ) -> None:
        # As results too, the active inputs can be seeded with their sums so far.
        function = flattened(op, block, passed_on=active)
        seeded = [*wanted, *[True] * sum(active)]
        forward, backward = split_vjp(function, active, seeded, assumptions)
        self._forward, self._backward = forward.body, accumulating_in_place(backward)
        self._results = forward.body.results[: len(op.results)]
        self._residuals = forward.body.results[len(function.result_types) :]
        # An input is worth a discount, since other ops may need it too.
        pairs = zip(forward.body.args, assumptions, strict=True)
        prices = {x: known.storage_cost / 2 for x, known in pairs}
        kept = cheapest_to_keep(forward.body, self._residuals, prices)
        self.kept = [value for value in kept if value not in prices]
        self.slots: list[int] = []
        """Where each kept value is among the op's further results."""

    def run_forward(self, inputs: Sequence[Value], slots: Sequence[Value]) -> list[Value]:
        known = self._forward.bind(inputs)
        found = play(self._forward, known, self._results + self.kept)
        own = dict(zip(self.slots, found[len(self._results) :], strict=True))
        stored = dense([own.get(index) for index in range(len(slots))], slots)
        return found[: len(self._results)] + stored

    def run_back(
        self, inputs: Sequence[Value], stored: Sequence[Value], seeds: Sequence[Value]
    ) -> list[Value]:
        known = self._forward.bind(inputs)
        known.update(zip(self.kept, (stored[slot] for slot in self.slots), strict=True))
        return self._backward(*seeds, *replay(self._forward, known, self._residuals))


def _share_slots(branches: Sequence[_Branch]) -> list[Value]:
    """Give each kept value a slot, which other branches reuse. Returns one value of each slot."""
    slots: list[Value] = []
    by_type: dict[TensorType, list[int]] = {}
    for branch in branches:
        for value in branch.kept:
            alike = by_type.setdefault(value.type, [])
            slot = next((slot for slot in alike if slot not in branch.slots), len(slots))
            if slot == len(slots):
                alike.append(slot)
                slots.append(value)
            branch.slots.append(slot)
    return slots


def _reverse(op: Op, inputs: Sequence[Value], active: Mask, wanted: Mask) -> Linearized:
    varied, differentiated = list(compress(inputs, active)), list(compress(op.results, wanted))
    require_tensors(op, varied + differentiated)
    assumptions = assumptions_about(inputs)
    branches = [_Branch(op, block, assumptions, active, wanted) for block in op.regions]
    slots = _share_slots(branches)
    require_tensors(op, slots)
    going = [functools.partial(branch.run_forward, inputs, slots) for branch in branches]
    found = _choose(op, inputs[0], going, op.results + slots)

    def pullback(cotangents: Tangents, so_far: Tangents) -> Tangents:
        given = [*compress(cotangents, wanted), *compress(so_far, active)]
        seeds, stored = dense(given, differentiated + varied), found[len(op.results) :]
        returning = [functools.partial(b.run_back, inputs, stored, seeds) for b in branches]
        return spread(_choose(op, inputs[0], returning, varied), active)

    return found[: len(op.results)], pullback


for _kind in hlo.BRANCHES:
    register_rule(_kind, Rule(_forward, _reverse, _flow))
