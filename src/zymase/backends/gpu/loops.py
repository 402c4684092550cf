"""Which loops with checks a GPU's host may run without waiting for the device at each step."""

from zymase.analysis.loops import most_steps
from zymase.hlo import Function, Op

_MOST_WASTED_STEPS = 2**20
"""A few seconds of launches, by which the report of a failure may be late."""


def loops_that_run_out(function: Function) -> set[Op]:
    """The loops that need not stop at a failure, since their counts soon end them anyway."""
    loops = (op for op in function.body.walk() if op.kind == "while")
    return {loop for loop in loops if _steps_within(loop) <= _MOST_WASTED_STEPS}


def _steps_within(op: Op) -> float:
    inner = sum(_steps_within(other) for region in op.regions for other in region.ops)
    return max(most_steps(op), 1) * (1 + inner) if op.kind == "while" else inner
