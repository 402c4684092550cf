"""Bounds on floats and bools, for the few ops that a masked softmax and its gradient have."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.analysis.costs import contracted_size
from zymase.hlo import Op


class Bounds(NamedTuple):
    """Inclusive. A value that may be NaN has none."""

    low: float
    high: float

    @property
    def exact(self) -> float | None:
        return self.low if self.low == self.high else None


ANY_BOOL = Bounds(0, 1)
_MONOTONIC: dict[str, Callable[..., float]] = {
    **{"add": operator.add, "subtract": operator.sub, "negate": operator.neg},
    **{"multiply": operator.mul, "dot_general": operator.mul, "divide": np.divide},
    **{"exponential": np.exp, "tanh": np.tanh, "maximum": max, "minimum": min},
    **dict.fromkeys(("broadcast_in_dim", "transpose", "reshape", "convert"), float),
}
_ON_BOOLS: dict[str, Callable[..., float]] = {"and": min, "or": max, "not": lambda x: 1 - x}
_SLACK = 2
"""A factor that covers rounding. It leaves zeros and infinities exact."""


def bounds_of(op: Op, operands: Sequence[Bounds | None]) -> Bounds | None:
    dtype = op.result.dtype
    if op.kind == "constant" and (splat := op.result.splat) is not None and splat == splat:
        return Bounds(float(splat), float(splat))
    if op.kind == "select" and operands[0] and operands[0].exact is not None:
        return operands[1 if operands[0].exact else 2]
    known = [x for x in operands if x is not None]
    if dtype == hlo.BOOL:
        return _of_a_test(op, known) if len(known) == len(operands) else ANY_BOOL
    if op.kind == "select" and operands[1] and operands[2]:
        return Bounds(min(*operands[1], *operands[2]), max(*operands[1], *operands[2]))
    if len(known) < len(operands) or op.kind not in _MONOTONIC or dtype.kind != "f":
        return None
    has_zero = [x.low <= 0 <= x.high for x in known]
    if op.kind == "divide" and has_zero[1]:
        return None
    if op.kind in ("multiply", "dot_general") and any(has_zero) and np.isinf(known).any():
        return None
    with np.errstate(all="ignore"):
        corners = np.array([*itertools.starmap(_MONOTONIC[op.kind], itertools.product(*known))])
        if op.kind == "dot_general":
            corners = corners * contracted_size(op)
        if _MONOTONIC[op.kind] is not float or op.kind == "convert":
            corners = np.concatenate([corners * _SLACK, corners / _SLACK]).astype(dtype)
    is_unknown = np.isnan(corners).any() or (op.kind == "dot_general" and np.isinf(corners).any())
    return None if is_unknown else Bounds(float(corners.min()), float(corners.max()))


def _of_a_test(op: Op, operands: Sequence[Bounds]) -> Bounds:
    if op.kind == "compare" and op.attrs["comparison_direction"] in ("EQ", "NE"):
        x, y = operands
        if x.exact is not None and y.exact is not None:
            holds = (x.exact == y.exact) == (op.attrs["comparison_direction"] == "EQ")
            return Bounds(holds, holds)
    function = _ON_BOOLS.get(op.kind) or (_MONOTONIC.get(op.kind) is float and bool)
    if not function or op.operands[0].dtype != hlo.BOOL:
        return ANY_BOOL
    corners = [*itertools.starmap(function, itertools.product(*operands))]
    return Bounds(min(corners), max(corners))
