"""Interval analysis: bounds on the elements of an integer, from those on its op's operands.

It knows nothing of how two values are related. `relations.py` does, at a higher cost.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import DType, Op, Value


class Range(NamedTuple):
    """Inclusive bounds on integers. A bool counts as 0 or 1."""

    low: int
    high: int

    @property
    def exact(self) -> int | None:
        return self.low if self.low == self.high else None

    def holds(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


def hull(numbers: Iterable[int]) -> Range:
    listed = list(numbers)
    return Range(min(listed), max(listed))


def is_whole(x: Value) -> bool:
    """Whether `x` holds integers or bools of a NumPy dtype."""
    return not x.type.opaque and x.dtype.kind in "iub"


@functools.cache
def range_of_dtype(dtype: DType) -> Range:
    return Range(int(hlo.lowest(dtype)), int(hlo.highest(dtype)))


def fitted(bounds: Range | None, x: Value) -> Range | None:
    """`bounds`, or the range of the dtype of `x` if they are unknown or it would wrap round."""
    if not is_whole(x):
        return None
    whole = range_of_dtype(x.dtype)
    return bounds if bounds and whole.holds(bounds) else whole


def assume_range(arg: Value, bounds: Range | None) -> None:
    """Tell `range_of` what a block's argument always holds."""
    arg.block.memo[range_of, None, arg] = bounds


def range_of(
    x: Value, of_argument: Callable[[Value, int], Range | None] | None = None, depth: int = 48
) -> Range | None:
    """Bounds on `x` from the last `depth` ops that lead to it. None if it holds no integers.

    `of_argument(arg, depth)` bounds the arguments that they start from.
    """
    memo, key, op = x.block.memo, (range_of, of_argument, x), x.op
    if key not in memo:
        if not is_whole(x) or not depth or (op and op.regions):
            return fitted(None, x)
        if op is None:
            return fitted(of_argument and of_argument(x, depth), x)
        operands = [range_of(y, of_argument, depth - 1) for y in op.operands]
        memo[key] = fitted(result_range(op, operands), x)
    found: Range | None = memo[key]
    return found


def _truncated(x: int, y: int) -> int:
    return x // y if (x < 0) == (y < 0) else -(-x // y)


# Each takes its extremes where its operands take theirs.
_AT_CORNERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "convert": int,
    "minimum": min,
    "maximum": max,
    "clamp": lambda low, x, high: min(max(low, x), high),
}
_ON_BOOLS: dict[str, Callable[..., int]] = {
    "and": min,
    "or": max,
    "xor": operator.xor,
    "not": lambda x: 1 - x,
}
_PICKS_FROM = {
    **dict.fromkeys(("reshape", "broadcast_in_dim", "transpose", "reverse"), slice(1)),
    **dict.fromkeys(("slice", "dynamic_slice", "gather"), slice(1)),
    **dict.fromkeys(("pad", "dynamic_update_slice"), slice(2)),
    "concatenate": slice(None),
    "select": slice(1, None),
}


def result_range(op: Op, operands: Sequence[Range | None]) -> Range | None:
    """Bounds on the exact result, which may not fit its dtype."""
    ranges = [bounds for bounds in operands if bounds is not None]
    if len(ranges) < len(operands) or len(op.results) != 1 or not op.result.size:
        return None
    if op.kind in _PICKS_FROM:
        return hull(itertools.chain(*ranges[_PICKS_FROM[op.kind]]))
    table = _ON_BOOLS if op.result.dtype == hlo.BOOL and op.kind in _ON_BOOLS else _AT_CORNERS
    if op.kind in table:
        return _at_corners(table[op.kind], ranges)
    return _other_range(op, ranges)


def _at_corners(function: Callable[..., int], ranges: Sequence[Range]) -> Range:
    return hull(itertools.starmap(function, itertools.product(*ranges)))


def _other_range(op: Op, ranges: Sequence[Range]) -> Range | None:
    naturals = [bounds.high for bounds in ranges if bounds.low >= 0]
    match op.kind, ranges:
        case "constant", _ if is_whole(op.result) and (array := op.result.constant) is not None:
            stored = array.flat[:1] if hlo.is_broadcast_scalar(array) else array
            return Range(int(stored.min()), int(stored.max()))
        case "iota", _:
            return Range(0, hlo.dims.highest(op.result.shape[op.attrs["iota_dimension"]]) - 1)
        case hlo.SIZE, _:
            return Range(hlo.dims.lowest(op.host), hlo.dims.highest(op.host))
        case "abs", [x]:
            return Range(max(x.low, -x.high, 0), max(x.high, -x.low))
        case "divide", [_, y] if not y.low <= 0 <= y.high:
            return _at_corners(_truncated, ranges)
        case "remainder", [x, y] if y.low > 0:
            return Range(max(min(x.low, 0), 1 - y.high), min(max(x.high, 0), y.high - 1))
        case "and", _ if naturals:
            return Range(0, min(naturals))
        case "or" | "xor", _ if len(naturals) == 2:
            return Range(0, 2 ** max(naturals).bit_length() - 1)
        case "shift_right_logical" | "shift_right_arithmetic", [x, y] if len(naturals) == 2:
            is_signed = op.kind.endswith("arithmetic") and op.result.dtype.kind == "u"
            return None if is_signed else Range(0, x.high >> y.low)
        case "shift_left", [_, y] if len(naturals) == 2 and y.high < 64:
            return _at_corners(operator.lshift, ranges)
        case "power", [x, y] if len(naturals) == 2 and y.high < 64:
            return Range(0, max(x.high**y.high, 1))
    return None
