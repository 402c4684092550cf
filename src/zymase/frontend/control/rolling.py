"""One run of a loop: what Python has done of it, and whether the rest should be rolled.

To *roll* a loop is to trace its body once, as a `while` op. An unrolled loop can do all that Python
can, but takes longer to compile the longer it runs. So Python runs the first iterations, which show
how much work one holds. If the rest would hold much, we try to roll it. An attempt that fails is
undone and Python goes on, so rolling never changes what a loop means.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zymase import hlo, tracing
from zymase.errors import SourceLine, TraceError, user_line
from zymase.frontend.control.conditions import Flags, jump_target
from zymase.objects import RECORDS, Record, cell_value, cells_of
from zymase.tracing import Count, HostNumber, TracedArray, regions
from zymase.tracing.checks import FloatErrors

# Work is in traced NumPy calls.
WORTH_ROLLING = 300
LONG = 8
"""Iterations. A shorter loop is rolled only if its body is large."""
_LONGEST_PERIOD = 4
_VERY_LARGE = 5_000
_WORK_OF_AN_ITERATION = 0.002


class IterationCost(NamedTuple):
    """What one iteration of a loop holds."""

    work: float
    """The NumPy calls, with those of every iteration of its inner loops."""
    has_loops: bool


class LoopCosts(tracing.TraceLocal):
    """The work in the loops of a trace so far."""

    def __init__(self) -> None:
        self.begun = 0
        self.spared = 0.0
        """How much more work there would be with every loop unrolled."""
        self.by_line: dict[SourceLine | None, IterationCost] = {}
        self._work = tracing.Work.current()

    @property
    def work_if_unrolled(self) -> float:
        return self._work.calls + self.spared


@dataclasses.dataclass(frozen=True)
class LoopPlan:
    trips: int | None = None
    """How many of the remaining trips to roll, if not all. Python runs the others."""


class Loop:
    def __init__(self, body: Callable[..., object], stops: Sequence[str]) -> None:
        self.flags = Flags(stops, body)
        self._body = body
        self._work, self._costs = tracing.Work.current(), LoopCosts.current()
        self._line = user_line()
        self._start = self._work.calls
        self._costs.begun += 1
        self.done = 0
        self.why_unrolled: str | None = (
            None if tracing.active_trace() else "nothing is being traced"
        )
        """Why the loop is not rolled."""
        if self._line in tracing.RolledLoops.current().unrolled:
            self.why_unrolled = "later code needs the values that it computes"
        self.may_roll_later = False
        self.bars: Sequence[tracing.host.Cursor] = ()
        self._warned = False
        self._bindings: deque[dict[str, weakref.ref[TracedArray]]] = deque(maxlen=_LONGEST_PERIOD)

    @property
    def work(self) -> float:
        return self._work.calls - self._start

    @property
    def cost(self) -> IterationCost | None:
        """Of the latest iteration at this line, in this run of the loop or an earlier one."""
        return self._costs.by_line.get(self._line)

    def advance_bars(self) -> None:
        for bar in self.bars:
            bar.advance(is_sink=True)

    def iterate(self, *item: object, step: hlo.Value | int | None = None) -> None:
        costs = self._costs
        work, loops = costs.work_if_unrolled, costs.begun
        self.advance_bars()
        with jump_target(), FloatErrors.current().in_step(step):
            self._body(*item)
        costs.by_line[self._line] = IterationCost(
            costs.work_if_unrolled - work, costs.begun > loops
        )

    def period(self) -> int | None:
        """After how many iterations arrays that trade variables (`u, v = v, u`) are back in place.

        That many make one rolled iteration, so that each array keeps its identity. None means
        that more iterations must run to tell.
        """
        bindings = [{n: id(ref()) for n, ref in each.items()} for each in self._bindings]
        *earlier, latest = [*bindings, {n: id(x) for n, x in self._arrays().items()}]
        before = earlier[-1] if earlier else latest
        traded = {n: x for n, x in latest.items() if before.get(n, x) != x and x in before.values()}
        while lost := [name for name in traded if before[name] not in traded.values()]:
            traded = {name: x for name, x in traded.items() if name not in lost}
        for period, then in enumerate(reversed(earlier), 1):
            if traded.items() <= then.items():
                return period
        return None if traded and len(earlier) < _LONGEST_PERIOD else 1

    def _arrays(self) -> dict[str, TracedArray]:
        values = {name: cell_value(cell) for name, cell in cells_of(self._body).items()}
        return {name: x for name, x in values.items() if type(x) is TracedArray}

    def run_in_python(self, *item: object) -> None:
        if self.why_unrolled is None or self.may_roll_later:
            self._bindings.append({name: weakref.ref(x) for name, x in self._arrays().items()})
        self.flags.unless_set(functools.partial(self.iterate, *item, step=self.done))
        self.done += 1
        self._work.calls += _WORK_OF_AN_ITERATION
        if self.work > _VERY_LARGE and not self._warned and self._line:
            self._warned = True
            reason = self.why_unrolled or "it runs over Python objects"
            message = (
                "this loop is unrolled and has grown very large, so it will compile slowly: "
                f"{reason}"
            )
            warnings.warn_explicit(message, RuntimeWarning, *self._line)

    def try_to_roll(
        self,
        roll: Callable[[LoopPlan], None],
        work_if_unrolled: float,
        *code: object,
        fewest: int = 1,
    ) -> int | None:
        """None if `roll` took all the rest. Else the trips that it took: 0 or at least `fewest`."""
        rolled = tracing.RolledLoops.current()

        def attempt(plan: LoopPlan) -> int | None:
            if plan.trips is not None and plan.trips < fewest:
                return 0
            if hidden := regions.Environment(self._body, *code).hidden_state():
                raise TraceError(f"it uses `{hidden}`, which may change unseen")
            roll(plan)
            if self._line is not None:
                rolled.work[self._line] = rolled.work.get(self._line, 0) + work_if_unrolled
            return plan.trips

        def leave_to_python(_: LoopPlan, error: Exception) -> LoopPlan:
            """A real fault comes again when Python runs the iteration."""
            self.why_unrolled = str(tracing.explained(error))
            return LoopPlan(trips=0)

        lines, sizes = rolled.lines, tracing.sizes.Sizes.current()
        # Arrays that still change their shapes after two steps will go on doing so.
        merges_shapes, will_run = sizes.merges_shapes, tracing.host.HostCalls.current().will_run
        sizes.merges_shapes |= self.done >= 2 and will_run
        rolled.open, rolled.lines = rolled.open + 1, [*lines, *filter(None, [self._line])]
        try:
            return tracing.retrying(attempt, LoopPlan(), leave_to_python)
        finally:
            rolled.open, rolled.lines, sizes.merges_shapes = rolled.open - 1, lines, merges_shapes


# Whatever holds a loop can run its body, so a region must see that, but not the bookkeeping.
RECORDS[Loop] = Record(lambda like, _: like, "_body")


def is_worth_rolling(loop: Loop, left: Count, eager: bool) -> bool:
    if type(left) is HostNumber:  # Rolled, one executable serves every count.
        return loop.done > 0
    cost, least = loop.cost, WORTH_ROLLING / 2 if eager else WORTH_ROLLING
    is_nest = cost and cost.has_loops and cost.work * left > least
    if is_nest and left > 1:  # Short loops multiply up in a nest.
        return True
    if loop.done == 0:
        return bool(eager and left > 4 * LONG)
    projected = loop.work / loop.done * left
    return bool(projected > WORTH_ROLLING * (1 if left >= LONG else 10) and left > 1)
