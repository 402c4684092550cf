"""A `while` in one form, whoever wrote it: a condition and a step that capture nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from zymase import hlo
from zymase.analysis.loops import LoopAnalysis
from zymase.hlo import Op, Value
from zymase.passes.derivatives.assumptions import Assumption, storage_cost
from zymase.passes.derivatives.replay import flattened
from zymase.passes.derivatives.tangents import Mask

Count = Value | int


class Loop(LoopAnalysis):
    """The state parallels the op's inputs: the carries, then the captures."""

    def __init__(self, op: Op, inputs: Sequence[Value]) -> None:
        self.op = op
        is_capture = [index >= len(op.operands) for index in range(len(inputs))]
        self.condition = flattened(op, op.regions[0])
        self.step = flattened(op, op.regions[1], passed_on=is_capture)
        super().__init__(inputs, self.condition.body, self.step.body)

    def assumptions(self) -> list[Assumption]:
        """What holds for the state at every step."""
        costs = (
            x.nbytes if is_variant else storage_cost(x) / self.typical_count
            for x, is_variant in zip(self.start, self.variant, strict=True)
        )
        return [Assumption(self.range_inside(i), cost) for i, cost in enumerate(costs)]

    def counters_at(self, step: Value) -> dict[int, Value]:
        """The counters before step number `step`, by their place in the state."""
        start, strides = self.start, self.strides
        return {i: start[i] + hlo.convert(step * n, start[i].dtype) for i, n in strides.items()}

    def state_with(self, mask: Mask, values: Iterable[Value]) -> list[Value]:
        """The state on entry, with `values` at the places that `mask` chooses."""
        remaining = iter(values)
        return [next(remaining) if new else x for x, new in zip(self.start, mask, strict=True)]

    def next_carries(self, state: Sequence[Value]) -> list[Value]:
        """Emit a step. Returns the variant part of the state after it."""
        return list(compress(self.step(*state), self.variant))

    def run(
        self, step: Callable[..., Sequence[Value]], extras: Sequence[Value]
    ) -> tuple[list[Value], list[Value], Count]:
        """Emit the loop itself, with a new body and further carries.

        `step(number, state, extras)` gives the variant part of the next state, then the next
        extras. Returns the final state, the final extras and the count.
        """
        size = sum(self.variant)

        def keep_going(_: Value, *carries: Value) -> Value:
            return self.condition(*self.state_with(self.variant, carries))[0]

        def body(number: Value, *carries: Value) -> list[Value]:
            state = self.state_with(self.variant, carries)
            return [number + 1, *step(number, state, carries[size:])]

        start = [hlo.constant(0, hlo.INDEX), *compress(self.start, self.variant), *extras]
        counted, *final = hlo.while_(keep_going, body, start)
        count = counted if self.exact_count is None else self.exact_count
        return self.state_with(self.variant, final), final[size:], count
