"""Integers as a constant plus multiples of unknowns, and bounds on those under inequalities.

To bound such a sum from above, we replace its newest unknown by an upper limit on that unknown, or
by a lower one if its factor is negative. Limits hold only older unknowns, so this ends in a number,
and terms may cancel on the way: given `j <= i`, the sum `j - i` is at most 0 whatever `i` is. This
is Fourier-Motzkin elimination that follows only a few of its paths.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Generic, TypeVar

from zymase import hlo
from zymase.analysis.intervals import Range, hull
from zymase.analysis.value_numbering import ValueNumbering, origin
from zymase.hlo import Op, Value

Number = int | Fraction
_K = TypeVar("_K", bound=Hashable)

_MOST_SUBSTITUTIONS = 24
"""In one search for a bound."""
_DEEPEST_SUM = 12


class Affine(Generic[_K]):
    """`constant`, plus each key of `factors` times its factor. No factor is 0."""

    def __init__(self, constant: Number, factors: Mapping[_K, Number] | None = None) -> None:
        self.constant, self.factors = constant, factors or {}

    def __add__(self, other: Affine[_K] | Number) -> Affine[_K]:
        if not isinstance(other, Affine):
            return Affine(self.constant + other, self.factors)
        factors = dict(self.factors)
        for key, factor in other.factors.items():
            factors[key] = factors.get(key, 0) + factor
            if not factors[key]:
                del factors[key]
        return Affine(self.constant + other.constant, factors)

    def __mul__(self, scale: Number) -> Affine[_K]:
        factors = {key: factor * scale for key, factor in self.factors.items() if scale}
        return Affine(self.constant * scale, factors)

    def __sub__(self, other: Affine[_K] | Number) -> Affine[_K]:
        return self + other * -1


def affine_result(op: Op, form_of: Callable[[Value], Affine[_K]]) -> Affine[_K] | None:
    """The result of an op on integers, if it is affine in its operands and does not wrap round."""
    match op.kind, op.operands:
        case "add", [x, y]:
            return form_of(x) + form_of(y)
        case "subtract", [x, y]:
            return form_of(x) - form_of(y)
        case "negate", [x]:
            return form_of(x) * -1
        case "multiply", [x, y]:
            a, b = form_of(x), form_of(y)
            return b * a.constant if not a.factors else None if b.factors else a * b.constant
        case "convert", [x]:
            return form_of(x)
        case "reshape" | "broadcast_in_dim", [x] if x.size == 1:
            return form_of(x)
    return None


def as_affine(*terms: tuple[Value, int]) -> Affine[Value]:
    """The sum of these multiples of integer scalars, in terms of values that are no sums."""
    numbering, chosen = ValueNumbering(), dict[int, Value]()

    def form_of(x: Value, depth: int) -> Affine[Value]:
        x = origin(x)
        if x.splat is not None:
            return Affine(int(x.splat))
        form = None
        if x.op and depth and all(hlo.is_integer(y.dtype) for y in x.op.operands):
            form = affine_result(x.op, lambda y: form_of(y, depth - 1))
        return form or Affine(0, {chosen.setdefault(numbering.of(x), x): 1})

    return sum((form_of(x, _DEEPEST_SUM) * factor for x, factor in terms), Affine[Value](0))


class Unknown:
    """An integer. It is at most the largest of each group in `above`, and likewise for `below`."""

    _ages = itertools.count()

    def __init__(self, bounds: Range, below: Limits = (), above: Limits = ()) -> None:
        self.bounds, self.limits = bounds, (below, above)
        self.number = next(self._ages)


Sum = Affine[Unknown]
Limits = Sequence[Sequence[Sum]]


def new_unknown(bounds: Range, *limits: Limits) -> Sum:
    return Affine(0, {Unknown(bounds, *limits): 1})


def _split(x: Sum) -> tuple[Unknown, Number, Sum]:
    """The newest unknown, its factor, and the rest of the sum."""
    rest = dict(x.factors)
    newest = max(rest, key=lambda unknown: unknown.number)
    return newest, rest.pop(newest), Affine(x.constant, rest)


class Constraints:
    """Inequalities that hold in some region, each as a limit on its newest unknown."""

    def __init__(self, limits: Mapping[tuple[Unknown, bool], Sequence[Sum]]) -> None:
        self._limits = limits

    def with_nonnegative(self, x: Sum) -> Constraints:
        """These, and that `x >= 0`."""
        if not x.factors:
            return self
        unknown, factor, rest = _split(x)
        limit = rest * (-factor if abs(factor) == 1 else -1 / Fraction(factor))
        key = unknown, factor < 0
        return Constraints({**self._limits, key: (limit, *self._limits.get(key, ()))})

    def bounds(self, x: Sum) -> Range:
        return hull([-self.highest(x * -1), self.highest(x)])  # They cross in code that never runs.

    def highest(self, x: Sum) -> int:
        return math.floor(self._highest(x, iter(range(_MOST_SUBSTITUTIONS))))

    def _highest(self, x: Sum, budget: Iterator[int]) -> Number:
        if not x.factors:
            return x.constant
        unknown, factor, rest = _split(x)
        upward = factor > 0
        groups: list[Sequence[Sum]] = [[y] for y in self._limits.get((unknown, upward), ())]
        if rest.factors:  # Alone, the unknown's bounds already say what its own limits do.
            groups += unknown.limits[upward]
        found = [
            max(self._highest(rest + limit * factor, budget) for limit in group)
            for group, _ in zip(groups, budget, strict=False)
        ]
        return min([factor * unknown.bounds[upward] + self._highest(rest, budget), *found])
