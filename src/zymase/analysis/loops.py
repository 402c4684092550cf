"""A loop's invariants and counters, and how many steps it takes.

A counter is a carry to which each step adds the same constant, its stride. Where the condition
compares a counter with a limit, bounds on the start and on the limit give bounds on the number of
steps. Each part of a condition that is joined by `and` may bound it, and the least bound holds.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from zymase import hlo
from zymase.analysis.intervals import Range, assume_range, fitted, is_whole, range_of
from zymase.hlo import Block, Op, Value

_M = TypeVar("_M", bool, int)
TYPICAL_COUNT = 16
"""The steps by which to weigh the costs of a loop that has no known bound."""
MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
"""The direction of a comparison whose operands trade places."""
_FAR = 2**31 - 1
"""A bound this large comes from a dtype, not from the program."""
_DEEPEST_NEST = 8


def variant_carries(body: Block) -> list[bool]:
    """Which carries a step may change. The others are the invariants."""
    return [after is not before for before, after in zip(body.args, body.results, strict=True)]


def strides(body: Block) -> dict[int, int]:
    """The counters, by their place among the carries, and what a step adds to each."""
    found = enumerate(map(_stride, body.args, body.results))
    return {index: stride for index, stride in found if 0 < abs(stride) <= _FAR}


def _stride(before: Value, after: Value) -> int:
    op = after.made_by("add", "subtract")
    if op is None or before.shape or not is_whole(before) or before.dtype == hlo.BOOL:
        return 0
    left, right = op.operands
    amount = right if left is before else left if right is before and op.kind == "add" else None
    bounds = amount and range_of(amount)
    return (bounds.exact or 0) * (1 if op.kind == "add" else -1) if bounds else 0


def computed_from(
    body: Block, sources: Iterable[Value], is_allowed: Callable[[Op], bool]
) -> set[Value]:
    """The sources, and all that allowed ops without effects compute from them alone."""
    found = set(sources)
    for op in body.ops:
        if found.issuperset(op.inputs) and not op.has_effect and is_allowed(op):
            found.update(op.results)
    return found


def carried_marks(
    loop: Op, marks: Sequence[_M], through: Callable[[Block, Sequence[_M]], Sequence[_M]]
) -> tuple[list[_M], _M]:
    """Given flags or sets of bits on the inputs, those that reach each carry, and the condition."""
    (condition, body), carries = loop.regions, list(marks[: len(loop.operands)])
    while True:
        found = through(body, carries + loop.captured_by(body, marks))
        wider = [before | after for before, after in zip(carries, found, strict=True)]
        if wider == carries:
            return carries, through(condition, carries + loop.captured_by(condition, marks))[0]
        carries = wider


def most_steps(loop: Op) -> float:
    """A number of steps that a `while` never exceeds, or infinity."""
    bound = LoopAnalysis(loop.operands, *loop.regions).bound
    return math.inf if bound is None else bound


class LoopAnalysis:
    """Of the loop that has these blocks, and `start` as its first carries."""

    def __init__(self, start: Sequence[Value], condition: Block, body: Block) -> None:
        self.start, self.variant = list(start), variant_carries(body)
        for block in condition, body:
            for arg, value, is_variant in zip(block.args, start, self.variant, strict=True):
                if not is_variant:
                    assume_range(arg, range_of(value))
        self.strides = strides(body)
        allowed = list(self._counts_allowed(condition, body))
        counts = [count for count in allowed if count]
        self.bound = min((count.high for count in counts if count.high < _FAR), default=None)
        """A number of steps that the loop never exceeds."""
        self.may_stop_early = not counts or None in allowed
        """Whether something other than a counter may end it."""
        least = 0 if self.may_stop_early else min(count.low for count in counts)
        self.exact_count = least if least == self.bound else None
        self.typical_count = self.bound or TYPICAL_COUNT

    def range_inside(self, index: int) -> Range | None:
        """Bounds on a carry as any step finds it."""
        bounds = range_of(self.start[index])
        if index in self.strides and bounds and self.bound:
            travel = self.strides[index] * (self.bound - 1)
            bounds = Range(bounds.low + min(travel, 0), bounds.high + max(travel, 0))
        elif self.variant[index]:
            bounds = None
        return fitted(bounds, self.start[index])

    def _counts_allowed(self, condition: Block, body: Block) -> Iterator[Range | None]:
        """How many steps each part of the condition allows, where we can tell."""
        state, after = condition.args, body.results
        for test in _conjuncts(condition.results[0]):
            if test not in state:
                yield self._count_allowed_by(test, state, untested=0)
                continue
            # A flag, which the step before has worked out.
            index = state.index(test)
            if range_of(self.start[index]) != (1, 1):
                yield None
            for part in _conjuncts(after[index]):
                yield self._count_allowed_by(part, after, untested=1)

    def _count_allowed_by(self, test: Value, state: Sequence[Value], untested: int) -> Range | None:
        """How many steps run, if all but the first `untested` compare a counter with a limit."""
        compare = test.made_by("compare")
        if compare is None or compare.attrs["comparison_direction"] not in MIRRORED:
            return None
        direction, (left, right) = compare.attrs["comparison_direction"], compare.operands
        sides = (left, direction, right), (right, MIRRORED[direction], left)
        for index, stride in self.strides.items():
            for counter, relation, limit in sides:
                if counter is state[index] and (stride > 0) == ("L" in relation):
                    return _steps(self.start[index], stride, limit, "E" in relation, untested)
        return None


def _conjuncts(test: Value) -> Iterator[Value]:
    if both := test.made_by("and"):
        for part in both.operands:
            yield from _conjuncts(part)
    elif range_of(test) != (1, 1):
        yield test


def _steps(start: Value, stride: int, limit: Value, inclusive: bool, least: int) -> Range | None:
    """How many strides, no fewer than `least`, reach `limit`, or pass it if `inclusive`."""
    starts, limits = range_of(start), range_of(limit)
    assert starts is not None and limits is not None
    sign = 1 if stride > 0 else -1
    farthest = (limits.high if stride > 0 else limits.low) + stride - (0 if inclusive else sign)
    ends = [farthest, *(begin + least * stride for begin in starts)]
    if fitted(reached := Range(min(ends), max(ends)), start) != reached:
        return None  # The counter may wrap round and go on.
    distances = [sign * (end - begin) + inclusive for end in limits for begin in starts]
    counts = [max(least, -(-distance // abs(stride))) for distance in distances]
    return Range(min(counts), max(counts))


def exact_value(x: Value) -> int | None:
    """The value of an integer scalar that constants and the counts of loops decide."""
    base, offset = _advanced(x, _DEEPEST_NEST)
    return offset if base is None else None


def _advanced(x: Value, depth: int) -> tuple[Value | None, int]:
    """`x` as another value, or None, plus a constant."""
    offset = 0
    while depth and x.splat is None and (op := x.made_by("add", "subtract", "while")):
        if op.kind == "while":
            place, body = op.results.index(x), op.regions[1]
            start, stride = _advanced(body.results[place], depth - 1)
            advances = start is body.args[place] and stride
            count = LoopAnalysis(op.operands, *op.regions).exact_count if advances else 0
            if start is not body.args[place] or count is None:
                break
            x, offset = op.operands[place], offset + stride * count
        elif (step := op.operands[1].splat) is not None:
            x, offset = op.operands[0], offset + int(step) * (1 if op.kind == "add" else -1)
        else:
            break
    return (x, offset) if x.splat is None else (None, offset + int(x.splat))
