"""Decides the comparisons of integers that loops and branches leave only one answer to.

Each integer is written as an affine sum of unknowns. A loop's counter is its start plus its stride
times an unknown number of steps, and inside a loop or a branch the condition is an inequality that
holds. So in `for j in range(i + 1, n)` it is evident that `i < j < n`, which no bounds on the three
alone could show. For an array, an unknown stands for a scalar or the element at the same position.
"""

import itertools
from collections.abc import Sequence
from fractions import Fraction

from zymase import hlo
from zymase.analysis.affine import Affine, Constraints, Limits, Sum, affine_result, new_unknown
from zymase.analysis.intervals import Range, hull, is_whole, range_of_dtype, result_range
from zymase.analysis.loops import strides
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops

_MOST_STEPS = 2**54
"""No loop gets this far: it is half a year at a nanosecond a step."""
_MOST_TERMS = 6
_DEEPEST_CONDITION = 6
_ON_FLOATS = ("convert", "add", "subtract", "multiply", "abs", "power", "reshape")
_OPPOSITE = {"LT": "GE", "LE": "GT", "GT": "LE", "GE": "LT", "EQ": "NE", "NE": "EQ"}
_PICKS = {"select": slice(1, 3), "minimum": slice(2), "maximum": slice(2)}


def decided_ops(function: Function) -> dict[Op, Value | int]:
    """The ops whose result always equals one of their operands or a number, and which."""
    analysis = _Analysis()
    analysis.visit(function.body, Constraints({}))
    return analysis.decided


class _Analysis:
    def __init__(self) -> None:
        self.decided: dict[Op, Value | int] = {}
        self._sums: dict[Value, Sum] = {}
        self._floats: dict[Value, Range] = {}
        """The floats that are computed from integers, as in a check for overflow."""
        self._inside: dict[Block, Constraints] = {}

    def visit(self, block: Block, given: Constraints) -> None:
        self._inside[block] = given
        for op in live_ops(block):
            if op.kind == "while":
                self._loop(op, given)
            elif op.kind == "case":
                self._branches(op, given)
            elif op.kind == "reduce":
                self._reduction(op, given)
            elif len(op.results) == 1 and not op.regions and not op.has_effect:
                if is_whole(op.result):
                    self._whole(op, given)
                elif op.result.dtype == "float64" and not op.result.type.opaque:
                    self._float(op, given)

    def _sum(self, x: Value) -> Sum:
        if x not in self._sums:
            self._sums[x] = new_unknown(range_of_dtype(x.dtype))
        return self._sums[x]

    def _range(self, x: Value, given: Constraints) -> Range | None:
        return given.bounds(self._sum(x)) if is_whole(x) else self._floats.get(x)

    def _define(self, x: Value, bounds: Range | None, *limits: Limits) -> None:
        if bounds is not None and is_whole(x) and range_of_dtype(x.dtype).holds(bounds):
            exact = bounds.exact
            self._sums[x] = new_unknown(bounds, *limits) if exact is None else Affine(exact)

    def _equate(self, x: Value, total: Sum | None, given: Constraints) -> bool:
        """Note that `x` is `total`, unless it may wrap round."""
        if total is None or len(total.factors) > _MOST_TERMS:
            return False
        if fits := range_of_dtype(x.dtype).holds(given.bounds(total)):
            self._sums[x] = total
        return fits

    def _whole(self, op: Op, given: Constraints) -> None:
        x, operands = op.result, op.operands
        if op.kind == "compare":
            self._define(x, self._comparison(op, given))
        elif all(map(is_whole, operands)):
            sums = list(map(self._sum, operands))
            if (position := _chosen(op.kind, sums, given)) is not None:
                self.decided[op], self._sums[x] = operands[position], sums[position]
            elif not self._equate(x, affine_result(op, self._sum), given):
                self._define(x, self._nonlinear(op, given), *_limits(op.kind, sums, given))
        total = self._sum(x)
        if not total.factors and x.splat is None:
            self.decided[op] = int(total.constant)

    def _nonlinear(self, op: Op, given: Constraints) -> Range | None:
        if op.kind != "select":
            return result_range(op, [self._range(x, given) for x in op.operands])
        test, *choices = op.operands
        sides = (self._assuming(test, holds, given) for holds in (True, False))
        ranges = [side.bounds(self._sum(x)) for side, x in zip(sides, choices, strict=True)]
        return Range(min(each.low for each in ranges), max(each.high for each in ranges))

    def _float(self, op: Op, given: Constraints) -> None:
        x, bounds = op.result, None
        if op.kind == "constant" and x.splat is not None and float(x.splat).is_integer():
            bounds = hull([int(x.splat)])
        elif op.kind in _ON_FLOATS and all(is_whole(y) or y in self._floats for y in op.operands):
            bounds = result_range(op, [self._range(y, given) for y in op.operands])
        # Up to here a whole float is exact. A library's power may be off by a rounding.
        if bounds and (op.kind == "constant" or Range(-(2**53), 2**53).holds(bounds)):
            self._floats[x] = Range(0, 2 * bounds.high) if op.kind == "power" else bounds

    def _comparison(self, op: Op, given: Constraints) -> Range | None:
        x, y = op.operands
        if is_whole(x):
            low, high = given.bounds(self._sum(x) - self._sum(y))
        elif self._floats.keys() >= {x, y} and op.attrs.get("compare_type") != "TOTALORDER":
            low, high = (self._floats[x][end] - self._floats[y][1 - end] for end in (0, 1))
        else:
            return None
        direction = op.attrs["comparison_direction"]
        signs = {"L": low < 0, "E": low <= 0 <= high, "G": high > 0}
        true_for = "LG" if direction == "NE" else direction
        return hull([int(sign in true_for) for sign, occurs in signs.items() if occurs] or [0, 1])

    def _assuming(
        self, test: Value, holds: bool, given: Constraints, depth: int = _DEEPEST_CONDITION
    ) -> Constraints:
        flag, op = self._sum(test), test.op
        given = given.with_nonnegative(flag - 1 if holds else flag * -1)
        if op is None or not depth:
            return given
        if op.kind == "compare" and is_whole(op.operands[0]):
            direction = op.attrs["comparison_direction"]
            direction = direction if holds else _OPPOSITE[direction]
            excess = self._sum(op.operands[0]) - self._sum(op.operands[1])
            for sign in {"L": [-1], "G": [1], "E": [-1, 1], "N": []}[direction[0]]:
                given = given.with_nonnegative(excess * sign - ("T" in direction))
        for part, value in self._implied(op, test, holds):
            given = self._assuming(part, value, given, depth - 1)
        return given

    def _implied(self, op: Op, test: Value, holds: bool) -> list[tuple[Value, bool]]:
        """The other bools that are decided once `test` is."""
        if op.kind == ("and" if holds else "or"):
            return [(part, holds) for part in op.operands]
        if op.kind == "not" or (op.kind == "xor" and op.operands[1].splat):
            return [(op.operands[0], not holds)]
        if op.kind == "case" and (choice := _test_of(op)):  # Python's `and` and `or`.
            results = [branch.results[op.results.index(test)] for branch in op.regions]
            for side, branch in enumerate(op.regions):
                if self._inside[branch].bounds(self._sum(results[side])).exact == (not holds):
                    return [(choice, not side), (results[not side], holds)]
        return []

    def _branches(self, op: Op, given: Constraints) -> None:
        test = _test_of(op)
        for side, branch in enumerate(op.regions):
            self.visit(branch, self._assuming(test, bool(side), given) if test else given)
        for position, result in enumerate(op.results):
            if is_whole(result):
                ends = (self._inside[b].bounds(self._sum(b.results[position])) for b in op.regions)
                self._define(result, hull(end for pair in ends for end in pair))

    def _loop(self, op: Op, given: Constraints) -> None:
        condition, body = op.regions
        for x in filter(is_whole, op.inputs):
            self._sum(x)  # Older than the steps, so that the condition becomes a limit on those.
        steps = new_unknown(Range(0, _MOST_STEPS))
        counters, carries = strides(body), zip(op.operands, condition.args, body.args, strict=True)
        for i, (start, tested, before) in enumerate(carries):
            if is_whole(start):
                if i in counters:
                    self._equate(before, self._sum(start) + steps * counters[i], given)
                self._sums[tested] = self._sum(before)
        self.visit(condition, given)
        self.visit(body, self._assuming(condition.results[0], True, given))

    def _reduction(self, op: Op, given: Constraints) -> None:
        """Where the reducer picks one of its arguments, as for `any`, `max` and `argmax`."""
        (reducer,), count = op.regions, len(op.results)
        for i, result in enumerate(op.results):
            if is_whole(result) and _picks(reducer.results[i], reducer.args[i::count]):
                sources = (given.bounds(self._sum(x)) for x in op.operands[i::count])
                self._define(result, hull(end for pair in sources for end in pair))
                if count == 1 and not (total := self._sum(result)).factors:
                    self.decided[op] = int(total.constant)


def _test_of(case: Op) -> Value | None:
    """The bool that picks one of two branches."""
    index = case.operands[0].made_by("convert")
    is_binary = index and index.operands[0].dtype == hlo.BOOL and len(case.regions) == 2
    return index.operands[0] if index and is_binary else None


def _picks(x: Value, among: Sequence[Value]) -> bool:
    if x.op is None:
        return x in among
    is_logical = x.dtype == hlo.BOOL and x.op.kind in ("and", "or")
    parts = slice(2) if is_logical else _PICKS.get(x.op.kind)
    return parts is not None and all(_picks(y, among) for y in x.op.operands[parts])


def _chosen(kind: str, sums: Sequence[Sum], given: Constraints) -> int | None:
    """The position of the operand that the op always gives."""

    def ordered(*positions: int) -> bool:
        pairs = itertools.pairwise(positions)
        return all(given.highest(sums[i] - sums[j]) <= 0 for i, j in pairs)

    if kind == "select":
        flag = given.bounds(sums[0]).exact
        return None if flag is None else 1 if flag else 2
    if kind == "clamp":
        return 1 if ordered(0, 1, 2) else None
    if kind in ("minimum", "maximum"):
        for less in (0, 1):
            if ordered(less, 1 - less):
                return less if kind == "minimum" else 1 - less
    return None


def _limits(kind: str, sums: Sequence[Sum], given: Constraints) -> list[Limits]:
    """What lies below and above the result, in the form that `Unknown` takes."""
    each: list[Sequence[Sum]] = [[x] for x in sums]
    match kind, sums:
        case "maximum", _:
            return [each, [sums]]
        case "minimum", _:
            return [[sums], each]
        case "divide", [x, y] if not y.factors and y.constant > 0 and given.highest(x * -1) <= 0:
            share = 1 / Fraction(y.constant)
            return [[[(x - y + 1) * share]], [[x * share]]]
    return []
