"""Runs a loop forward and back, from a whole tape or from checkpoints.

With checkpoints, the steps are cut into stretches that each fit on a tape. To reverse the last
stretch that is left, we advance to it from the latest checkpoint and drop more on the way, at the
places that Griewank's binomial schedule gives. The slots form a stack, so any count works.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Value
from zymase.passes.derivatives.loops.loop import Count, Loop
from zymase.passes.derivatives.loops.plan import Checkpoints, plan
from zymase.passes.derivatives.loops.tape import Tape
from zymase.passes.derivatives.replay import play, replay
from zymase.passes.derivatives.residuals import require_tensors

RunBack = Callable[[Sequence[Value]], list[Value]]
"""Emits what takes the active state's cotangents from the end of the loop to its start."""

_HORIZON = 2**40
"""Past this many stretches the schedule is still right, but no longer the best."""


def run_forward(loop: Loop, tape: Tape) -> tuple[list[Value], RunBack]:
    """Emit the loop. Returns its final state, and the way back."""
    checkpoints = plan(loop, tape)
    if checkpoints is None:
        recording = functools.partial(tape.record, play, loop.variant)
        final, stacks, count = loop.run(recording, tape.blank(loop.bound or 0))
        tape.offer_undoing(count, final, stacks)
        return final, functools.partial(tape.rewind, (0, count), final, stacks)
    require_tensors(loop.op, list(compress(loop.start, tape.sources)))
    slots, stretch = checkpoints
    exact = loop.exact_count
    if exact is not None and exact <= slots * stretch and not loop.condition.body.has_effect:
        return _saving_each_stretch(loop, tape, stretch, exact)
    final, _, count = loop.run(lambda _, state, __: loop.next_carries(state), [])
    return final, functools.partial(_from_checkpoints, loop, tape, checkpoints, count)


def _reverse_stretch(
    loop: Loop,
    tape: Tape,
    stretch: int,
    steps: tuple[Value, Value],
    saved: Sequence[Value],
    cotangents: Sequence[Value],
) -> list[Value]:
    """Tape `steps` (the first one's number, and how many) from a checkpoint, and run them back."""

    def record(row: Value, *carries: Value) -> list[Value]:
        state = loop.state_with(tape.sources, carries)
        return tape.record(replay, tape.sources, row, state, carries[len(saved) :])

    recorded = hlo.repeat(steps[1], record, [*saved, *tape.blank(stretch)])
    final = loop.state_with(tape.sources, recorded)
    return tape.rewind(steps, final, recorded[len(saved) :], cotangents)


def _saving_each_stretch(
    loop: Loop, tape: Tape, stretch: int, count: int
) -> tuple[list[Value], RunBack]:
    """With a slot for every stretch, the loop fills them as it first runs."""
    stretches, size = -(-count // stretch), sum(loop.variant)

    def steps_of(place: Value) -> tuple[Value, Value]:
        return place * stretch, hlo.minimum(count - place * stretch, stretch)

    def step(_: Value, *carries: Value) -> list[Value]:
        return loop.next_carries(loop.state_with(loop.variant, carries))

    def save_and_advance(place: Value, *carries: Value) -> list[Value]:
        saved = list(compress(loop.state_with(loop.variant, carries), tape.sources))
        stacks = hlo.with_rows(carries[size:], place, saved)
        return hlo.repeat(steps_of(place)[1], step, carries[:size]) + stacks

    blank = [hlo.blank_stack(x, stretches) for x in compress(loop.start, tape.sources)]
    final = hlo.repeat(stretches, save_and_advance, [*compress(loop.start, loop.variant), *blank])

    def step_back(number: Value, *cotangents: Value) -> list[Value]:
        place = stretches - 1 - number
        saved = [hlo.dynamic_index(stack, place) for stack in final[size:]]
        return _reverse_stretch(loop, tape, stretch, steps_of(place), saved, cotangents)

    return loop.state_with(loop.variant, final), functools.partial(hlo.repeat, stretches, step_back)


def _from_checkpoints(
    loop: Loop, tape: Tape, checkpoints: Checkpoints, count: Count, cotangents: Sequence[Value]
) -> list[Value]:
    slots, stretch = checkpoints
    start = list(compress(loop.start, tape.sources))
    size = len(start)
    reach = _reach(slots, _HORIZON if loop.bound is None else loop.bound // stretch + 1)

    def advance(_: Value, *saved: Value) -> list[Value]:
        step = loop.step.body
        known = step.bind(loop.state_with(tape.sources, saved))
        return replay(step, known, list(compress(step.results, tape.sources)))

    def act(left: Value, top: Value, places: Value, *carries: Value) -> list[Value]:
        """Advance from the top slot. Then reverse the last of the stretches `left`, or push."""
        stacks, place = carries[:size], hlo.dynamic_index(places, top)
        leap = _leap(reach, slots - 1 - top, left - place)
        saved = hlo.repeat(
            leap * stretch, advance, [hlo.dynamic_index(stack, top) for stack in stacks]
        )
        place += leap
        arrived, offset = hlo.eq(place, left - 1), place * stretch
        steps = hlo.select(arrived, hlo.minimum(count - offset, stretch), 0)
        return [
            hlo.select(arrived, left - 1, left),
            hlo.select(arrived, hlo.select(leap > 0, top, top - 1), top + 1),
            *hlo.with_rows([places, *stacks], top + 1, [place, *saved]),
            *_reverse_stretch(loop, tape, stretch, (offset, steps), saved, carries[size:]),
        ]

    zero = hlo.constant(0, hlo.INDEX)
    # A spare slot on top takes the write of a step that does not push.
    stacks = [
        hlo.dynamic_update_index(hlo.blank_stack(x, slots + 1), zero, x) for x in (zero, *start)
    ]
    stretches = (zero + count + (stretch - 1)) / stretch
    final = hlo.while_(lambda left, *_: left > 0, act, [stretches, zero, *stacks, *cotangents])
    return final[3 + size :]


def _reach(slots: int, stretches: int) -> Array:
    """At [f, r], how many stretches f free slots can reverse if none is passed over r times."""
    columns = [np.ones(slots, np.int64)]
    while columns[-1][-1] < stretches and len(columns) < 256:
        columns.append(np.minimum(1 + np.cumsum(columns[-1]), _HORIZON))
    return np.stack(columns, 1)


def _leap(reach: Array, free: Value, stretches: Value) -> Value:
    """How far to advance from a checkpoint that has `stretches` to reverse and `free` slots."""
    row = hlo.dynamic_index(hlo.constant(reach), free)
    most = hlo.reduce_max(hlo.select(row < stretches, row, 0), [0])
    fewer = hlo.reduce_max(hlo.select(row < most, row, 0), [0])
    return hlo.select(free > 0, hlo.minimum(most, stretches - most + fewer), stretches - 1)
