"""Decides whether a loop is taped whole, or else how it is cut up."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import compress
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.costs import is_light
from zymase.errors import SourceLine, UnsupportedError, located
from zymase.passes.derivatives.loops.loop import Loop
from zymase.passes.derivatives.loops.tape import Tape

_budget: ContextVar[int | None] = ContextVar("zymase.tape_budget", default=None)
_by_line: ContextVar[dict[SourceLine | None, int]] = ContextVar("zymase.tape_budgets")
_DEFAULT_BYTES = 512 * 2**20
_DEFAULT_BYTES_IF_LIGHT = 16 * 2**20
"""Past this, touching fresh memory takes longer than running a step without products again."""

_FEWEST_SLOTS = 8
"""With fewer, the recomputation would be far from linear. This overrides the budget."""
# Where the count is unknown it may well be small, and every call clears the buffers.
_SLOTS_FOR_UNKNOWN = 32
_STATES_TO_A_STRETCH = 16
_NEGLIGIBLE_STATE_BYTES = 64


def remembering_budgets() -> contextlib.AbstractContextManager[None]:
    """Inside, a loop keeps the budget that it was built under, wherever it is differentiated."""
    return hlo.scoped(_by_line, {})


@contextlib.contextmanager
def tape_budget(nbytes: int | None) -> Iterator[None]:
    """Let each loop that is built or differentiated inside keep `nbytes`. None changes nothing."""
    if nbytes is None:
        yield
        return
    by_line = _by_line.get(None)
    ops = [] if by_line is None else hlo.current_builder().block.ops
    start = len(ops)
    with hlo.scoped(_budget, nbytes):
        yield
    # Passes rebuild a loop without its attributes, but always at its line.
    for op in ops[start:]:
        for found in op.walk():
            if found.kind == "while" and by_line is not None:
                by_line.setdefault(found.line, nbytes)


class Checkpoints(NamedTuple):
    slots: int
    """How many states are kept at once."""
    stretch: int
    """How many steps are taped at once."""


def plan(loop: Loop, tape: Tape) -> Checkpoints | None:
    """The checkpoints to use, or None to tape every step as the loop first runs."""
    if tape.step_bytes == 0:
        return None
    if not tape.is_repeatable:
        if loop.bound is not None:
            return None
        message = (
            "the gradient of this loop needs what a callback or a random op in it returned, and "
            "with no bound on the number of steps there is nowhere to store that. Bound the loop "
            "by a constant, as `for _ in range(1000)` with a `break` does, or use jvp."
        )
        raise located(UnsupportedError(message), loop.op.line)

    chosen = _by_line.get({}).get(loop.op.line, _budget.get())
    budget = room = _DEFAULT_BYTES if chosen is None else chosen
    if chosen is None and loop.exact_count is not None and is_light(loop.step.body):
        room = _DEFAULT_BYTES_IF_LIGHT
    state_bytes = max(sum(x.nbytes for x in compress(loop.start, tape.sources)), 1)
    checkpoints = _within(budget, loop.exact_count, state_bytes, tape.step_bytes)
    checkpointed = checkpoints.slots * state_bytes + checkpoints.stretch * tape.step_bytes
    if loop.may_stop_early:
        room = min(room, 16 * checkpointed)  # Most of a long tape would be cleared for nothing.
    fits = loop.bound is not None and loop.bound * tape.step_bytes <= max(room, checkpointed)
    return None if fits else checkpoints


def _within(budget: int, count: int | None, state_bytes: int, step_bytes: int) -> Checkpoints:
    if count is None:
        stretch = _STATES_TO_A_STRETCH * max(state_bytes, _NEGLIGIBLE_STATE_BYTES) // step_bytes
    else:
        # This takes the least memory among the plans that recompute each step only once.
        stretch = math.isqrt(count * state_bytes // step_bytes)
    stretch = max(1, min(stretch, budget // 2 // step_bytes))
    slots = _SLOTS_FOR_UNKNOWN if count is None else max(1, -(-count // stretch))
    return Checkpoints(min(slots, max(_FEWEST_SLOTS, budget // 2 // state_bytes)), stretch)
