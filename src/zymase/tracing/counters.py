"""What the trace can tell about an integer that the counters of rolled loops decide."""

import dataclasses

from zymase.analysis import intervals
from zymase.analysis.affine import Affine
from zymase.analysis.intervals import Range
from zymase.analysis.value_numbering import origin
from zymase.hlo import Value
from zymase.tracing.retrace import Retrace

_MOST_LEFT_TO_PYTHON = 256


@dataclasses.dataclass(frozen=True, eq=False)
class TripCount:
    """How many times the loop of a counter runs its body."""

    number: Value | int
    plan: object
    """If the loop is rolled by choice, its plan: a `Retrace` can ask for fewer `trips` in that."""


def trip_count_of(counter: Value) -> TripCount | None:
    return counter.block.memo.get((TripCount, counter))


def range_of(x: Value, depth: int = 48) -> Range | None:
    return intervals.range_of(x, _range_of_argument, depth)


def _range_of_argument(x: Value, depth: int) -> Range | None:
    if trips := trip_count_of(x):
        count = trips.number
        limit = range_of(count, depth) if isinstance(count, Value) else Range(0, count)
        return limit and Range(0, max(limit.high - 1, 0))
    return None if origin(x) is x else range_of(origin(x), depth)


def keep_at_most(total: Affine[Value], limit: int) -> None:
    """Have Python run the few steps of a rolled loop in which `total` would pass the limit."""
    loops = {x: trips for x in total.factors if (trips := trip_count_of(x))}
    counts = {x: each.number for x, each in loops.items() if isinstance(each.number, int)}
    if not counts or len(counts) < len(total.factors):
        return
    factors = {x: int(factor) for x, factor in total.factors.items()}
    reach = {x: max(factors[x] * (count - 1), 0) for x, count in counts.items()}
    excess = total.constant + sum(reach.values()) - limit
    counter = max(counts, key=lambda x: abs(factors[x]))
    factor, plan = factors[counter], loops[counter].plan
    steps = min(-(-excess // abs(factor)), counts[counter])
    if plan is not None and 0 < steps <= _MOST_LEFT_TO_PYTHON:
        raise Retrace(plan, trips=counts[counter] - steps if factor > 0 else 0)
