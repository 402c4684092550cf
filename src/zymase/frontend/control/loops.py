"""`for` and `while`: Python runs a loop for as long as that is cheap, and the rest is rolled."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.frontend.control import splitting
from zymase.frontend.control.conditions import if_, jump_target, not_
from zymase.frontend.control.iterables import (
    CANNOT_STOP,
    ENDLESS,
    PLAIN_ITERATORS,
    Indexed,
    indexed,
    is_held,
    may_be_endless,
)
from zymase.frontend.control.lists import TracedList
from zymase.frontend.control.rolling import (
    LONG,
    WORTH_ROLLING,
    Loop,
    LoopCosts,
    LoopPlan,
    is_worth_rolling,
)
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import Condition, Count, HostNumber, HostObject, TracedArray, host, regions
from zymase.tracing.checks import FloatErrors
from zymase.tracing.host.knowledge import stack_here
from zymase.tracing.sizes.lists import Lists

_MOST_UNROLLED = 4000
"""Steps of a loop that has a traced exit."""


def _or_peeled(roll: Callable[[], None], peeled: Callable[[], None]) -> None:
    """The first iteration may differ from the rest, as with `previous = None` before the loop."""
    deletions, reasons = tracing.Deletions.current(), dict[str, str]()

    def peel(failed: Callable[[], None], error: Exception) -> Callable[[], None]:
        if failed is peeled:
            deletions.reasons = reasons  # They explain the first error.
        elif isinstance(tracing.explained(error), TraceError):
            reasons.update(deletions.reasons)
            return peeled
        return failed

    tracing.retrying(operator.call, roll, peel, reports_first=True)


def _while_traced(holds: Condition, step: Callable[[], Condition]) -> None:
    if holds is not False:
        regions.while_loop(holds, step)


@intrinsic
@jump_target()
def while_(test: Callable[[], Condition], body: Callable[[], None], stops: Sequence[str]) -> None:
    loop = Loop(body, stops)
    flags = loop.flags
    traced = tracing.known_array(np.array(0)) if FloatErrors.current().raised else None

    def step() -> Any:
        flags.assume(False)
        number = None if traced is None else tracing.value_of(traced) + loop.done
        with jump_target(), FloatErrors.current().in_step(number):
            body()
        if traced is not None and number is not None:
            tracing.assign(traced, tracing.value_of(traced) + 1)
        return flags.unless_set(test, False)

    def roll(_: LoopPlan) -> None:
        regions.while_loop(True, step)

    def first_then_rest() -> None:
        _while_traced(step(), step)

    decided = 0
    while (holds := flags.unless_set(test, False)) is not False:
        if holds is not True:
            if (goes_on := regions.goes_on(holds, decided)) is None:
                with regions.traced_loop(decided):
                    return _or_peeled(
                        functools.partial(regions.while_loop, holds, step),
                        functools.partial(if_, holds, first_then_rest, lambda: None),
                    )
            if not goes_on:
                return None
            flags.assume(False)
            decided, loop.why_unrolled = decided + 1, "Python decides each step"
        is_long = loop.why_unrolled is None and loop.done >= LONG and loop.work > WORTH_ROLLING
        if is_long and loop.try_to_roll(roll, loop.work, test) is None:
            return None
        loop.run_in_python()
    return None


@intrinsic
@jump_target()
def for_(
    items: Iterable[object],
    body: Callable[[object], None],
    stops: Sequence[str],
    tests: Sequence[splitting.Test] = (),
) -> None:
    loop = Loop(body, stops)
    sequence = indexed(items, takes_bars=True) if tracing.active_trace() else None
    if sequence is not None:
        loop.bars = list(map(host.Cursor, sequence.bars))
        if sequence.recount and Lists.current().are_traced:
            _over_traced_list(loop, sequence, tests)
        else:
            _CountedLoop(loop, sequence, tests).run()
        if loop.bars:  # They end, unless the loop was left early.
            loop.flags.unless_set(loop.advance_bars)
        return None
    if type(items) is HostObject and items._items is None and tracing.active_trace():
        return _over_host_object(loop, items)
    if isinstance(items, Sized) and not isinstance(items, Iterator):
        return _over_iterator(loop, iter(items), lambda: False, has_end=True)
    iterator = iter(items)

    def must_stop() -> bool:
        if iterator is items and (not isinstance(items, PLAIN_ITERATORS) or is_held(iterator)):
            return True
        return regions.can_trap() and may_be_endless(iterator)

    return _over_iterator(loop, iterator, must_stop)


TracedList._for_each = staticmethod(lambda items, body: for_(items, lambda x: body(x), ()))


def _over_traced_list(loop: Loop, items: Indexed, tests: Sequence[splitting.Test]) -> None:
    """It is a counted loop, unless that shows that the body changes the list's length."""
    calls, place, recount = host.HostCalls.current(), stack_here("loop over a list"), items.recount
    knowledge, flags, position = calls.knowledge, loop.flags, 0
    assert recount is not None

    def goes_on() -> Any:
        return tracing.truth(position < recount()) & not_(flags.any_set())

    def step() -> Any:
        nonlocal position
        flags.assume(False)
        item, position = items.item(position), position + 1
        loop.iterate(item)
        return goes_on()

    if place in knowledge.capacities:
        return _while_traced(goes_on(), step)
    _CountedLoop(loop, dataclasses.replace(items, recount=None), tests).run()
    before, after = (tracing.value_of(n, hlo.INDEX) for n in (items.count, recount()))
    numbering = tracing.sizes.Sizes.current().numbering
    if numbering.of(before) != numbering.of(after):
        calls.retrace(knowledge.replace(capacities={**knowledge.capacities, place: 0}))


@jump_target()
def search(items: Iterator[object], body: Callable[[object], None], stops: Sequence[str]) -> None:
    """As `for_`, but an iterator that nothing else holds may run on past a traced exit."""
    _over_iterator(Loop(body, stops), items, lambda: is_held(items))


def _over_iterator(
    loop: Loop,
    iterator: Iterator[object],
    must_stop: Callable[[], bool],
    has_end: bool = False,
) -> None:
    """Past a traced exit it is unrolled, with each step in a branch, or else learns its count."""
    key, learns = None, None
    for item in iterator:
        loop.run_in_python(item)
        if (stopped := loop.flags.any_set()) is True:
            break
        if stopped is False:
            continue
        if learns is None:
            key = regions.key_here("loop")
            learns = must_stop() or (key is not None and regions.is_specialized(key))
        if learns and loop.flags.learn(CANNOT_STOP):
            break
        if not (learns or has_end) and loop.done > _MOST_UNROLLED:
            if key is not None:
                regions.Side(key, True).specialize()
            regions.leave_to_python(located(TraceError(_too_long("it runs over an iterator"))))


def _too_long(why_unrolled: str) -> str:
    return (
        f"this loop has a traced exit, and over {_MOST_UNROLLED:,} steps are too many to unroll. "
        f"It cannot be rolled: {why_unrolled}"
    )


def _over_host_object(loop: Loop, items: HostObject) -> None:
    """Only the run shows how many items it has. To unroll the loop, we must learn that."""
    items._need()
    cursor, flags = host.Cursor(items), loop.flags

    def step() -> Condition:
        flags.assume(False)
        has_item = cursor.advance()
        if_(has_item, lambda: loop.iterate(cursor.item()), lambda: None)
        return has_item & not_(flags.any_set())  # type: ignore[no-any-return]

    def roll(_: LoopPlan) -> None:
        regions.while_loop(True, step)

    if loop.why_unrolled is None and loop.try_to_roll(roll, WORTH_ROLLING) is None:
        return
    while (stopped := flags.any_set()) is not True:
        if stopped is not False and flags.learn(CANNOT_STOP):
            return
        if not cursor.advance(level=host.Level.DISCRETE):
            return
        loop.run_in_python(cursor.item())


class _CountedLoop:
    _opaque_to_walks = True

    def __init__(self, loop: Loop, items: Indexed, tests: Sequence[splitting.Test]) -> None:
        self._loop, self._items, self._tests = loop, items, tests
        loop.may_roll_later = bool(tests) and loop.why_unrolled is None
        # In a region, each iteration run in Python would be repeated for every level of nesting.
        self._eager = not tracing.current_trace().runs_once
        self._segment_end = 0
        self._failed_segments = 0

    def run(self) -> None:
        loop, items, count = self._loop, self._items, self._items.count
        while not tracing.is_unknown(count):
            if not count > loop.done or (stopped := loop.flags.any_set()) is True:
                return
            if type(count) is HostNumber and loop.why_unrolled is not None:
                count = operator.index(count)
            if loop.why_unrolled is None and self._roll_the_rest(count):
                return
            if stopped is not False and self._learns_its_count(count) and self._has_stopped():
                return
            if loop.why_unrolled is None or not self._roll_a_segment(count):
                loop.run_in_python(items.item(loop.done))
            count = items.recount() if items.recount else count
        self._run_traced(count)

    def _learns_its_count(self, count: Count) -> bool:
        """Whether it is too long to unroll past a traced exit."""
        loop = self._loop
        if loop.why_unrolled is None or count <= _MOST_UNROLLED:
            return False
        return bool(count >= ENDLESS or not loop.may_roll_later or self._failed_segments >= 2)

    def _has_stopped(self) -> bool:
        return self._loop.flags.learn(_too_long(self._loop.why_unrolled or ""))

    def _run_traced(self, count: TracedArray) -> None:
        loop, items, start = self._loop, self._items, self._loop.done

        def has_step() -> Condition:
            return tracing.truth(count > loop.done) & not_(loop.flags.any_set())  # type: ignore[no-any-return]

        while goes_on := regions.goes_on(has_step(), loop.done - start):
            loop.flags.assume(False)
            loop.run_in_python(items.item(loop.done))
            if loop.flags.any_set() is True:
                return
        if goes_on is not None:
            return
        first = loop.done

        def first_then_rest() -> None:
            loop.flags.assume(False)
            loop.iterate(items.item(first), step=first)
            if loop.flags.any_set() is not True:
                self._roll(first + 1, count)

        with regions.traced_loop(first - start):
            _or_peeled(
                functools.partial(self._roll, first, count),
                lambda: if_(has_step(), first_then_rest, lambda: None),
            )

    def _roll_the_rest(self, count: Count) -> bool:
        loop = self._loop
        # Traced rows mean traced work, so no iteration need be compiled twice to find that out.
        eager = self._eager or (self._items.is_traced and not loop.done)
        if not is_worth_rolling(loop, count - loop.done, eager):
            return False
        rolled = self._try_until(count)
        if rolled and type(count) is int and count >= ENDLESS:  # Only an exit ends it.
            loop.flags.assume(True)
        if loop.done < 2:  # The first iterations often differ from the rest.
            loop.why_unrolled = None
        return rolled

    def _roll_a_segment(self, count: Count) -> bool:
        loop = self._loop
        can_try = loop.may_roll_later and self._failed_segments < 2
        if (
            not can_try
            or type(count) is not int
            or count >= ENDLESS
            or loop.done < self._segment_end
        ):
            return False
        length = splitting.segment(self._tests, self._items, loop.done, count)
        self._segment_end = end = loop.done + length
        if length < LONG:
            return False
        why_unrolled, loop.why_unrolled = loop.why_unrolled, None
        with splitting.deciding(self._tests, self._items.item(loop.done)):
            rolled = self._try_until(end)
        if rolled:
            loop.done = end
        elif loop.why_unrolled is None:  # Arrays are out of place, so the next iteration may do.
            self._segment_end = 0
        else:
            self._failed_segments += 1
        loop.why_unrolled = why_unrolled
        return rolled

    def _try_until(self, end: Count) -> bool:
        """Whether all iterations up to `end` were rolled. If not, the first of them may be."""
        loop, left = self._loop, end - self._loop.done
        period = 1 if loop.flags.names else loop.period()
        if period != 1 and (period is None or left % period != 0):
            return False
        projected = loop.work / max(loop.done, 1) * (left if type(left) is int else 1)
        first = loop.done

        def roll(plan: LoopPlan) -> None:
            last = end if plan.trips is None else first + plan.trips * period
            self._roll(first, last, period, plan)

        trips = loop.try_to_roll(roll, projected, self._items, fewest=math.ceil(LONG / period))
        loop.done += (trips or 0) * period
        return trips is None

    def _roll(
        self, first: int, end: int | TracedArray, period: int = 1, plan: LoopPlan | None = None
    ) -> None:
        loop, flags, items = self._loop, self._loop.flags, self._items
        stopped = flags.any_set()

        def step(counter: Count) -> Any:
            flags.assume(False)
            for offset in range(period):
                position = _position(counter, period, first + offset)
                loop.iterate(items.item(position), step=tracing.value_of(position))
            return not_(flags.any_set())

        trips = (end - first) // period if period > 1 else end - first
        certain = stopped is False and not tracing.is_unknown(end)
        costs = LoopCosts.current()
        before = costs.work_if_unrolled
        regions.counted_loop(trips, step, not_(stopped) if flags.names else None, certain, plan)
        each = loop.cost.work if loop.cost else 0
        after = before + each * (end - first if type(end) is int else LONG)
        costs.spared += after - costs.work_if_unrolled


def _position(counter: Count, period: int, offset: int) -> Any:
    return tracing.as_count(tracing.value_of(counter) * period + offset)
