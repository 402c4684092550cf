"""What one step of a loop must leave on the tape, and how to run it back from there.

The backward step needs the forward step's residuals. Counters and invariants are free, and cheap
ops can run again, so a minimum cut finds the fewest bytes from which the residuals follow. For a
carry that a step only writes parts of, we may instead tape the overwritten parts, and undo the
writes on the way back. Each such carry is tried in turn, and is undone if the tape then shrinks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.costs import is_cheap, is_repeatable
from zymase.analysis.loops import computed_from
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import needed_ops, trimmed
from zymase.passes.derivatives.in_place import accumulating_in_place
from zymase.passes.derivatives.loops.loop import Count, Loop
from zymase.passes.derivatives.replay import replay
from zymase.passes.derivatives.residuals import cheapest_to_keep, require_tensors
from zymase.passes.derivatives.sweeps import split_vjp
from zymase.passes.derivatives.tangents import Mask

Player = Callable[[Block, Mapping[Value, Value], Sequence[Value]], list[Value]]
"""`play` or `replay`."""


class _Write(NamedTuple):
    """A change to an array that can be taken back: a write, or a taped loop of writes."""

    before: Value
    after: Value
    needs: Sequence[Value]
    """What else it takes to undo it."""
    op: Op | None = None
    """A write. The part that it overwrites goes on the tape."""
    undo_loop: hlo.Function | None = None
    """Takes the array after the loop, and then the needs."""

    @property
    def parts(self) -> list[Value]:
        """An overwritten part has the type of the part that replaces it."""
        return [self.op.operands[1]] if self.op else []


def _write_behind(x: Value) -> _Write | None:
    if op := x.made_by("dynamic_update_slice"):
        return _Write(op.operands[0], x, op.operands[2:], op)
    return x.block.memo.get((_Write, x))


class _Choice(NamedTuple):
    """One way to give the reverse step its residuals."""

    undone: dict[int, list[_Write]]
    """The carries that are restored from their old elements, and the writes to each, last first."""
    kept: list[Value]
    once: list[Value]
    """What is kept too, but is the same at every step."""
    price: float

    @property
    def writes(self) -> list[_Write]:
        return [write for writes in self.undone.values() for write in writes]


class Tape:
    """Records steps and runs them back. A tape itself is a list of stacks, one row to a step."""

    def __init__(self, loop: Loop, active: Mask) -> None:
        self._loop = loop
        self._assumptions = loop.assumptions()
        forward, backward = split_vjp(loop.step, active, active, self._assumptions)
        self._forward, self._backward = forward.body, accumulating_in_place(backward)
        self._residuals = forward.body.results[len(active) :]
        self._invariants = {
            x for x, m in zip(forward.body.args, loop.variant, strict=True) if not m
        }
        self._invariant_values = computed_from(self._forward, self._invariants, is_cheap)

        choice = self._choose({})
        for index in compress(range(len(active)), loop.variant):
            if choice.price and (writes := self._writes_to(index)):
                undoing = self._choose({**choice.undone, index: writes})
                choice = min(choice, undoing, key=lambda option: option.price)
        self._choice = choice
        on_entry = self._forward.bind(loop.start)
        self._once = dict(
            zip(choice.once, replay(self._forward, on_entry, choice.once), strict=True)
        )
        self._write_ops = [write.op for write in choice.writes if write.op]
        self._row = choice.kept + [part for write in choice.writes for part in write.parts]
        require_tensors(loop.op, self._row)
        self.step_bytes = sum(x.nbytes for x in self._row)
        self.sources, self.is_repeatable = self._find_sources()
        """The carries that the tape depends on, and whether it can be recomputed from them."""

    def _writes_to(self, index: int) -> list[_Write]:
        """The writes that turn a carry into its next value, last first, if nothing else does."""
        writes, value = [], self._forward.results[index]
        while write := _write_behind(value):
            writes.append(write)
            value = write.before
        return writes if value is self._forward.args[index] else []

    def _choose(self, undone: dict[int, list[_Write]]) -> _Choice:
        args, writes = self._forward.args, _Choice(undone, [], [], 0).writes
        prices = {x: x.nbytes / self._loop.typical_count for x in self._invariant_values}
        prices.update(
            {arg: known.storage_cost for arg, known in zip(args, self._assumptions, strict=True)}
        )
        prices.update({args[index]: 0 for index in self._loop.strides})
        price = sum(part.nbytes for write in writes for part in write.parts) + sum(
            args[index].nbytes / self._loop.typical_count for index in undone
        )
        # The places of the writes come first, since undoing them gives the arrays.
        places = [start for write in writes for start in write.needs]
        arrays = [array for write in writes for array in (write.before, write.after)]
        at_hand = self._invariants.union(args[index] for index in self._loop.strides)
        kept: list[Value] = []
        for targets, given in ((places, []), (self._residuals, arrays)):
            prices.update(dict.fromkeys(kept + given, 0))
            at_hand.update(kept + given)
            cut = cheapest_to_keep(self._forward, targets, prices, self._invariants)
            price += sum(prices.get(value, value.nbytes) for value in cut)
            kept += [value for value in cut if value not in at_hand]
        each_step = [x for x in kept if x not in self._invariant_values]
        return _Choice(undone, each_step, [x for x in kept if x in self._invariant_values], price)

    def _recorded(self) -> list[Value]:
        """The values that a row is made from."""
        return self._choice.kept + [x for op in self._write_ops for x in op.operands]

    def _find_sources(self) -> tuple[list[bool], bool]:
        sources = [False] * len(self._loop.variant)
        while True:
            ops, wider = [], sources
            for block, more in (self._forward, self._recorded()), (self._loop.step.body, []):
                targets = [*compress(block.results, sources), *more]
                ops += needed_ops(block, targets)
                used = {*targets, *(value for op in ops for value in op.inputs)}
                triples = zip(wider, block.args, self._loop.variant, strict=True)
                wider = [chosen or (moves and arg in used) for chosen, arg, moves in triples]
            if wider == sources:
                return sources, all(map(is_repeatable, ops))
            sources = wider

    def blank(self, steps: int) -> list[Value]:
        return [hlo.blank_stack(value, max(steps, 1)) for value in self._row]

    def record(
        self,
        player: Player,
        carried: Mask,
        row: Value,
        state: Sequence[Value],
        stacks: Sequence[Value],
    ) -> list[Value]:
        """Emit a step that fills `row`. Returns the carried part of the state, and the stacks."""
        carries, recorded = list(compress(self._forward.results, carried)), self._recorded()
        known = self._forward.bind(state)
        targets = carries + recorded
        values = dict(zip(targets, player(self._forward, known, targets), strict=True))
        items = [values[value] for value in self._choice.kept]
        for op in self._write_ops:
            array, part, *starts = (values[operand] for operand in op.operands)
            items.append(hlo.dynamic_slice(array, starts, part.shape))
        return [values[carry] for carry in carries] + hlo.with_rows(stacks, row, items)

    def rewind(
        self,
        steps: tuple[Count, Count],
        final: Sequence[Value],
        stacks: Sequence[Value],
        cotangents: Sequence[Value],
    ) -> list[Value]:
        """Emit a loop that takes the cotangents back over recorded steps.

        `steps` is the number of the first and how many there are; `final` is the state after them.
        """
        count, undone = self._bounded(steps[1]), self._choice.undone

        def step_back(number: Value, *carries: Value) -> list[Value]:
            known = self._known_at(steps[0], count - 1 - number, final, stacks, carries)
            residuals = replay(self._forward, known, self._residuals)
            restored = [known[self._forward.args[index]] for index in undone]
            return restored + self._backward(*carries[len(undone) :], *residuals)

        start = [*(final[index] for index in undone), *cotangents]
        return hlo.repeat(count, step_back, start)[len(undone) :]

    def offer_undoing(self, count: Count, final: Sequence[Value], stacks: Sequence[Value]) -> None:
        """Tell a loop round this one, which ran in full, that it need not keep whole arrays."""

        def undo(index: int, array: Value) -> list[Value]:
            steps = self._bounded(count)

            def step_back(number: Value, array: Value) -> list[Value]:
                arrays = [array if i == index else None for i in self._choice.undone]
                known = self._known_at(0, steps - 1 - number, final, stacks, arrays)
                return [known[self._forward.args[index]]]

            return hlo.repeat(steps, step_back, [array])

        for index in self._choice.undone:
            before, after = self._loop.start[index], final[index]
            # As a closure, it tells which values it needs.
            function = trimmed(hlo.build(partial(undo, index), [after.type], closure=True))
            after.block.memo[_Write, after] = _Write(
                before, after, function.captures, None, function
            )

    def _bounded(self, count: Count) -> Count:
        """So that a further derivative sees the bound."""
        bound = self._loop.bound
        return count if isinstance(count, int) or bound is None else hlo.minimum(count, bound)

    def _known_at(
        self,
        offset: Count,
        row: Value,
        final: Sequence[Value],
        stacks: Sequence[Value],
        arrays: Sequence[Value | None],
    ) -> dict[Value, Value]:
        """The values of a step that its row gives, with the undone carries after it.

        Those that are given as None are left out.
        """
        args, (undone, kept, *_) = self._forward.args, self._choice
        items = iter([hlo.dynamic_index(stack, row) for stack in stacks])
        known = {x: y for x, y in zip(args, final, strict=True) if x in self._invariants}
        known.update({args[i]: x for i, x in self._loop.counters_at(offset + row).items()})
        known.update(zip(kept, items, strict=False))
        known.update(self._once)
        versions = {}
        for (index, writes), array in zip(undone.items(), arrays, strict=False):
            versions[self._forward.results[index]] = array
            for write in writes:
                old_parts = [next(items) for _ in write.parts]
                if array is not None:
                    needs = replay(self._forward, known, write.needs)
                    if write.undo_loop:
                        (array,) = write.undo_loop(array, *needs)
                    else:
                        array = hlo.dynamic_update_slice(array, old_parts[0], needs)
                versions[write.before] = array
        return known | {x: y for x, y in versions.items() if y is not None}
