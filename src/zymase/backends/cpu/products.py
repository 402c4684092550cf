"""Brings matrix products into the arrangement that the CPU's fastest kernel takes.

That kernel wants the summed axis last in its left operand, and repacks its right one at each call.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.costs import contracted_size
from zymase.backends.fusion import materialized
from zymase.backends.target import FORMS, Target, emit_fastest
from zymase.hlo import DotDims, Op, Value

_MIN_PRODUCTS = 2**18
_FEW_COLUMNS = 48
_MIN_RATIO = 4
_LONG_SUM = 128
_PRODUCTS_PER_MOVE = 100  # Over so many, the faster kernel earns back one transposed element.
_ROWS, _COLUMNS = -2, -1


class _Plan(NamedTuple):
    flips: bool = False
    """Whether the operands trade places, which transposes the result."""
    moves_left: bool = False
    """Whether the left one is then transposed, to bring its summed axis last."""


@FORMS.on("dot_general", platform="cpu")
def _lower_product(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if "algorithm" in op.attrs or any(x.dtype != op.result.dtype for x in inputs):
        return None
    dims, depth = op.attrs["dot_dimension_numbers"], contracted_size(op)
    if not hlo.is_float(op.result.dtype) or op.result.size * depth < _MIN_PRODUCTS:
        return None
    left, right = (_as_matrices(x, *dims[side::2]) for side, x in enumerate(inputs))
    if left is None or right is None:
        return None
    if min(x.size for x in inputs) == depth * math.prod(left[0].shape[:-2]):
        return None  # XLA has kernels of its own for vectors.
    (x, x_axis), (y, y_axis) = left, right

    def emit(plan: _Plan, x: Value, y: Value) -> list[Value]:
        return [hlo.reshape(_product(plan, x, y, x_axis, y_axis), op.result.shape)]

    others = (_Plan(flips, moves) for flips in (False, True) for moves in (False, True))
    # From jaxlib 0.12.1 on, the fast kernel transposes a left operand itself.
    plans = [_plan(x, y, x_axis, y_axis, target.jaxlib_version < (0, 12, 1)), *others]
    useful = (p for p in plans if not p.moves_left or (y_axis if p.flips else x_axis) == _ROWS)
    forms = {str(plan): partial(emit, plan) for plan in useful}
    return emit_fastest(op, [x, y], target, forms, op.result.size * depth)


def _as_matrices(x: Value, batch: hlo.Shape, summed: hlo.Shape) -> tuple[Value, int] | None:
    """`x` as a stack of matrices if that moves nothing, and the axis that is summed over."""
    free = hlo.other_axes(x.ndim, batch, summed)
    for first, second in (summed, free), (free, summed):
        if batch + first + second == tuple(range(x.ndim)):
            sides = (math.prod(x.shape[axis] for axis in axes) for axes in (first, second))
            matrices = hlo.reshape(x, (*x.shape[: len(batch)], *sides))
            return matrices, _ROWS if first is summed else _COLUMNS
    return None


def _plan(x: Value, y: Value, x_axis: int, y_axis: int, moving_helps: bool = True) -> _Plan:
    depth, rows, columns = x.shape[x_axis], x.shape[-3 - x_axis], y.shape[-3 - y_axis]
    if x_axis == y_axis == _COLUMNS:  # Flipped, the narrow one is what gets repacked.
        return _Plan(flips=_is_lopsided(rows, columns))
    if x_axis != y_axis or depth * rows * columns < _MIN_PRODUCTS // math.prod(x.shape[:-2]):
        return _Plan()
    # As in a weight gradient. The wider one's columns are what is vectorised.
    flips = (depth + rows) * columns < depth * rows or _is_lopsided(columns, rows)
    narrow, wide = (columns, rows) if flips else (rows, columns)
    moved = depth * narrow + flips * rows * columns
    if _is_lopsided(narrow, wide):
        return _Plan(flips, moves_left=wide >= _PRODUCTS_PER_MOVE)
    pays = depth >= _LONG_SUM and depth * rows * columns >= _PRODUCTS_PER_MOVE * moved
    return _Plan(flips, moves_left=True) if pays and moving_helps else _Plan()


def _is_lopsided(narrow: int, wide: int) -> bool:
    return 1 < narrow <= min(_FEW_COLUMNS, wide // _MIN_RATIO)


def _product(plan: _Plan, x: Value, y: Value, x_axis: int, y_axis: int) -> Value:
    if plan.flips:
        return _transposed(_product(plan._replace(flips=False), y, x, y_axis, x_axis))
    if plan.moves_left:
        x, x_axis = _transposed(x), _COLUMNS
    batch = tuple(range(x.ndim - 2))
    return hlo.dot_general(x, y, DotDims(batch, batch, (x.ndim + x_axis,), (y.ndim + y_axis,)))


def _transposed(x: Value) -> Value:
    """In memory on both sides, or XLA would fold it back into the product."""
    return materialized(hlo.move_axis(materialized(x), x.ndim - 1, x.ndim - 2))


def product_over_rows(x: Value, y: Value) -> Value:
    """`x.T @ y`."""
    return _product(_plan(x, y, _ROWS, _ROWS), x, y, _ROWS, _ROWS)
