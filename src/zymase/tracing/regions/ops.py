"""A branch as `stablehlo.case`, and a loop as `stablehlo.while`.

A branch traces each side once and merges the two. A loop does not know its carries beforehand: it
traces its body, merges that with the state before the loop, and traces the body again on the merged
values. More may vary each time, so this goes on until a pass changes nothing new: a fixpoint.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zymase import hlo
from zymase.errors import TraceError, located, user_line
from zymase.hlo import TensorType, Value
from zymase.tracing import Condition, Count
from zymase.tracing.arrays.operands import value_of
from zymase.tracing.arrays.scalars import TracedScalar, as_count, is_weak, truth
from zymase.tracing.checks import check
from zymase.tracing.counters import TripCount, range_of
from zymase.tracing.host import HostCalls, Suspended
from zymase.tracing.regions import forks, last_resort
from zymase.tracing.regions.environment import Environment
from zymase.tracing.regions.guesses import Guess, can_differ_in_type
from zymase.tracing.regions.merge import Merge
from zymase.tracing.regions.path import Path
from zymase.tracing.regions.recursion import within_depth
from zymase.tracing.retrace import RolledLoops, retrying
from zymase.tracing.sizes.lists import Lists
from zymase.tracing.trace import TraceLocal, Work, current_trace

_COUNTER = TensorType((), hlo.INDEX)
_MOST_PASSES = 12
_MOST_PEELED = 4
_WORK_OF_A_REGION = 15
"""It costs XLA about as much to compile as this many NumPy calls."""


def branch(
    condition: TracedScalar,
    if_true: Callable[[], object],
    if_false: Callable[[], object],
    exit_of: Callable[[bool], str | None] = lambda side: None,
) -> Any:
    """`if_true() if condition else if_false()`. `exit_of` gives a side's `Path.exit`."""
    key = forks.key_here("branch")
    taken = last_resort.direction(condition)
    if key and taken is None:
        taken = forks.direction(key, value_of(condition))
    if taken is not None:
        return if_true() if taken else if_false()
    outer = forks.Forks.current().outermost
    sides = {side: forks.Side(key, side) if key else outer for side in (True, False)}
    with forks.inside(sides[True]), last_resort.traced_branch(), within_depth():
        return _case(condition, if_true, if_false, exit_of, sides)


def _case(
    condition: TracedScalar,
    if_true: Callable[[], object],
    if_false: Callable[[], object],
    exit_of: Callable[[bool], str | None],
    outermost: Mapping[bool, forks.Side | None],
) -> Any:
    line, env = user_line(), Environment(if_true, if_false)
    Work.current().calls += _WORK_OF_A_REGION
    exits: dict[bool, str | None] = {}

    def run(side: bool) -> Any:
        result = (if_true if side else if_false)()
        exits[side] = exit_of(side)
        return result

    paths: list[Path] = []
    try:
        for side in (True, False):
            with forks.inside(outermost[side]):
                paths.append(Path.run(env, functools.partial(run, side)))
            paths[-1].exit = paths[-1].exit or exits[side]
        merge = Merge(env, paths, line)
        sides = [path.finish(functools.partial(merge.values, i)) for i, path in enumerate(paths)]
    finally:
        for path in paths:
            path.end()
    current_trace().builder.line = line
    regions = [functools.partial(function, *function.captures) for function in reversed(sides)]
    results, calls = hlo.case(value_of(condition), regions, merge.types), HostCalls.current()
    if calls.will_run and all(path.exit == "raise" for path in paths):
        calls.emitted += 1  # Python may have dropped the code that follows, and its names with it.
        raise Suspended("a branch that always raises")
    return merge.install(results)


class _Uncertain(TraceLocal):
    count = 0
    """The changes of type that happen only if some loop runs."""


class _TypeChanges(Exception):
    """A variable has another type after a loop's first step, which must then be traced apart."""

    def runs_a_step(self, holds: Condition, peeled: int) -> bool | None:
        """None if that differs between the steps of an outer loop. The types are then merged."""
        advice = "Give it that form before the loop."
        if peeled == _MOST_PEELED:
            raise located(TraceError(f"{self}\n{advice}")) from None
        if type(holds) is bool:
            return holds
        guess = Guess(str(self), advice)
        _Uncertain.current().count += 1
        if guess.has_failed and not forks.can_trap():
            return None
        return bool(guess.settle([~value_of(holds), value_of(holds)]))


def while_loop(first: Condition, step: Callable[[], object]) -> None:
    """If `first` holds, repeat `step` for as long as what it returns holds."""
    holds: Any = first
    for peeled in itertools.count():
        try:
            return _loop(step, lambda _: step(), None, holds, surely_runs=holds is True)
        except _TypeChanges as change:
            runs = change.runs_a_step(holds, peeled)
        if runs is None:
            return _loop(step, lambda _: step(), None, holds, False, merges_types=True)
        if not runs or (holds := step()) is False:
            return None


class _Summarizing(TraceLocal):
    """A loop's summary comes from one pass, and tells what the loop changes but not to what.

    The first pass over a loop only summarises its inner loops. Otherwise the innermost body of a
    nest would be traced twice as often for each level.
    """

    is_on = False
    count = 0


def counted_loop(
    count: Count,
    step: Callable[[TracedScalar], object],
    first: Condition | None = None,
    surely_runs: bool = False,
    plan: object = None,
) -> None:
    """`step(i)` for each `i` below `count`. With `first`, it also stops as `while_loop` does."""

    def counted_step(counter: Value) -> Any:
        counter.block.memo[TripCount, counter] = trips
        return step(as_count(counter + peeled if peeled else counter))

    for peeled in itertools.count():
        left, uncertain = count - peeled if peeled else count, _Uncertain.current().count
        trips = TripCount(left if type(left) is int else value_of(left, hlo.INDEX), plan)
        try:
            return _loop(step, counted_step, left, first, surely_runs and not peeled)
        except _TypeChanges as change:
            if plan is not None and 0 < uncertain < _Uncertain.current().count:
                # Python has run a step, in which an inner loop did not run. More may never help.
                return _loop(step, counted_step, left, first, surely_runs, merges_types=True)
            if plan is not None:  # Python runs that step.
                raise TraceError(*change.args) from None
            holds: Any = truth(left > 0)
            runs = change.runs_a_step(holds if first is None else holds & first, peeled)
        if runs is None:
            return _loop(step, counted_step, left, first, False, merges_types=True)
        if not runs:
            return None
        holds = step(as_count(hlo.constant(peeled, hlo.INDEX)))
        if first is not None and (first := holds) is False:
            return None


@forks.inside(None)
def changes_anything(step: Callable[[TracedScalar], object]) -> bool:
    """Whether `step(i)` assigns to a variable or writes an array. It is tried, and undone."""
    path = Path.run(Environment(step), lambda i: step(as_count(i)), [_COUNTER])
    path.end()
    return bool(path.edits or path.states)


@forks.inside(None)
def _loop(
    code: object,
    step: Callable[[Value], object],
    count: Count | None,
    first: Condition | None,
    surely_runs: bool,
    merges_types: bool = False,
) -> None:
    line, env = user_line(), Environment(code)
    paths, summarizing = [Path()], _Summarizing.current()
    Work.current().calls += 2 * _WORK_OF_A_REGION
    steps = None if count is None else range_of(value_of(count, hlo.INDEX))
    most = steps.high if steps else None

    def iteration(merge: Merge | None, counter: Value, *state: Value) -> Any:
        if merge is not None:
            merge.install(state, final=False)
        return step(counter)

    def results() -> list[Value]:
        assert merge is not None
        holds = paths[-1].result
        return [value_of(False if holds is None else holds, bool), *merge.values(-1)]

    # What the body changes shows only by running it, and may grow as more of its inputs vary.
    merge: Merge | None = None
    Lists.current().steps.append(most if first is None else None)
    try:
        while True:
            types = [_COUNTER, *(merge.types if merge else ())]
            run = functools.partial(Path.run, env, functools.partial(iteration, merge), types)
            path, has_summaries = (run(), False) if merge else _first_pass(run)
            paths.append(path)
            previous = (
                merge.signature()
                if merge
                else Merge(env, paths[:1], line, in_loop=True).signature()
            )
            merge = Merge(env, paths, line, in_loop=True, surely_runs=surely_runs, most_steps=most)
            if (change := merge.change_of_type()) and can_differ_in_type() and not merges_types:
                raise _TypeChanges(change)
            if summarizing.is_on or (merge.signature() == previous and not has_summaries):
                break
            if len(paths) > _MOST_PASSES + len(merge.types):
                raise located(
                    TraceError("the variables of this loop settle on no fixed types"), line
                )
        if RolledLoops.current().open and count is None and paths[-1].result is True:
            raise TraceError("nothing that it computes would end it")  # Python may see what does.
        body = paths[-1].finish(results)
    finally:
        Lists.current().steps.pop()
        for path in paths:
            path.end()
    current_trace().builder.line = line
    if summarizing.is_on:
        summarizing.count += 1
        merge.install(hlo.optimization_barrier(*map(hlo.zeros_like, [_COUNTER, *merge.types]))[1:])
    else:
        merge.install(_emit_while(body, count, first, merge))


def _first_pass(run: Callable[[], Path]) -> tuple[Path, bool]:
    """The path, and whether it holds only summaries of inner loops."""
    summarizing = _Summarizing.current()
    if summarizing.is_on:
        return run(), True
    before = summarizing.count

    def attempt(summarizes: bool) -> tuple[Path, bool]:
        summarizing.is_on = summarizes
        try:
            return run(), summarizes and summarizing.count > before
        finally:
            summarizing.is_on = False

    # An error is explained from the real loops.
    return retrying(attempt, True, lambda summarizes, _: summarizes and summarizing.count == before)


def _copy_of(divert: Callable[[BaseException], BaseException], error: TraceError) -> BaseException:
    return divert(TraceError(*error.args))


def _emit_while(
    body: hlo.Function, count: Count | None, first: Condition | None, merge: Merge
) -> Sequence[Value]:
    limit = None if count is None else value_of(count, hlo.INDEX)

    def keep_going(counter: Value, holds: Value, *state: Value) -> Value:
        if limit is None:
            return holds
        return counter < limit if first is None else (counter < limit) & holds

    def step(counter: Value, holds: Value, *state: Value) -> list[Value]:
        return [counter + 1, *body(counter, *state, *body.captures)]

    start = [hlo.constant(0, hlo.INDEX), value_of(True if first is None else first, bool)]
    for phi in merge.phis:
        if phi.leaf_type.type.shape and is_weak(phi.sources[0]):
            problem = (
                f"`{phi.name}` stays a number if this loop does not run, and is an array if it does"
            )
            error = TraceError(f"{problem}. Start it as an array of zeros.")
            check(
                ~keep_going(*start), functools.partial(_copy_of, last_resort.at_run_time(), error)
            )
    return hlo.while_(keep_going, step, [*start, *merge.values(0)])[2:]
