"""What the enclosing loops tell about a value, for the derivatives of the code inside them."""

from collections.abc import Sequence
from typing import NamedTuple

from zymase.analysis.costs import is_cheap
from zymase.analysis.intervals import Range, assume_range, range_of
from zymase.hlo import Value


class Assumption(NamedTuple):
    range: Range | None
    storage_cost: float


def assumptions_about(values: Sequence[Value]) -> list[Assumption]:
    return [Assumption(range_of(x), storage_cost(x)) for x in values]


def assume(args: Sequence[Value], assumptions: Sequence[Assumption]) -> None:
    for arg, (bounds, cost) in zip(args, assumptions, strict=False):
        assume_range(arg, bounds)
        arg.block.memo[storage_cost, arg] = cost


def storage_cost(value: Value, depth: int = 40) -> float:
    """The bytes to keep, at each step of the loop round it, to have the value again later."""
    memo, key, op = value.block.memo, (storage_cost, value), value.op
    if key not in memo and op and depth:
        cost = sum(storage_cost(x, depth - 1) for x in op.inputs)
        memo[key] = cost and (min(cost, value.nbytes) if is_cheap(op) else value.nbytes)
    return float(memo.get(key, 0))
