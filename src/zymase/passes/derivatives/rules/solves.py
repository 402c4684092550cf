"""Rules of linear solves, determinants and pseudo-inverses."""

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites import solves
from zymase.hlo.composites.solves import Factored
from zymase.hlo.composites.stacking import SURROGATE
from zymase.passes.derivatives.declare import paired, scale, unary_rule
from zymase.passes.derivatives.sweeps import push_forward
from zymase.passes.derivatives.tangents import Mask, Tangents, dense, total


def _part_read(op: Op, a: Value) -> Value:
    return mx.triangle(a, lower=op.attrs["lower"], strict=op.attrs["unit_diagonal"])


def _oriented(op: Op, a: Value) -> Value:
    """`a` as `transpose_a` says. Each of the three maps is its own transpose."""
    how = op.attrs["transpose_a"]
    return a if how == "NO_TRANSPOSE" else mx.swap(a) if how == "TRANSPOSE" else mx.adjoint(a)


def _triangular_forward(op: Op, tangents: Tangents) -> Tangents:
    (a, _), x, (da, db) = op.operands, op.result, tangents
    if da is not None:
        da = _oriented(op, _part_read(op, da))
        db = total(db, -(hlo.matmul(da, x) if op.attrs["left_side"] else hlo.matmul(x, da)))
    return hlo.copy(op, [a, *dense([db], [x])]).results


def _triangular_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    (a, _), xh, (seed,) = op.operands, mx.adjoint(op.result), dense(cotangents, op.results)
    how = op.attrs["transpose_a"]
    a = hlo.conj(a) if how == "TRANSPOSE" else a
    opposite = "ADJOINT" if how == "NO_TRANSPOSE" else "NO_TRANSPOSE"
    to_b = hlo.copy(op, [a, seed], transpose_a=opposite).result
    if not active[0]:
        return [None, to_b]
    outer = hlo.matmul(to_b, xh) if op.attrs["left_side"] else hlo.matmul(xh, to_b)
    return [_part_read(op, -_oriented(op, outer)), to_b]


paired("triangular_solve", _triangular_forward, _triangular_reverse)


def _shifted(x: Value, axis: int, places: int) -> Value:
    """`x[i - places]` at index i of an axis, and zeros where that is out of range."""
    n, low, high = x.shape[axis], [0] * x.ndim, [0] * x.ndim
    low[axis], high[axis] = max(places, 0), max(-places, 0)
    return hlo.slice_axis(hlo.pad(x, 0, low, high), axis, high[axis], high[axis] + n)


_BANDS = (1, 0, -1)
"""How far `x` moves down to meet the lower, the main and the upper diagonal."""


def _solution(op: Op) -> int:
    """Which result of a tridiagonal solve it is: LAPACK also gives back the diagonals."""
    return 3 if len(op.results) > 1 else 0


def _tridiagonal_forward(op: Op, tangents: Tangents) -> Tangents:
    x, (*bands, db) = op.results[_solution(op)], tangents
    for band, places in zip(bands, _BANDS, strict=True):
        db = total(db, band and -mx.per_row(band, x) * _shifted(x, -2, places))
    dx = hlo.copy(op, [*op.operands[:3], *dense([db], [x])]).results[_solution(op)]
    return [dx if y is x else None for y in op.results]


def _tridiagonal_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    x, seed = (values[_solution(op)] for values in (op.results, dense(cotangents, op.results)))
    pairs = zip(reversed(op.operands[:3]), _BANDS, strict=True)
    adjoint = [hlo.conj(_shifted(band, -1, places)) for band, places in pairs]
    to_b = hlo.copy(op, [*adjoint, seed]).results[_solution(op)]
    return [*(-mx.sum_last(to_b * hlo.conj(_shifted(x, -2, places))) for places in _BANDS), to_b]


for _target in ("cusparse_gtsv2_ffi", *(f"lapack_{letter}gtsv_ffi" for letter in "sdcz")):
    paired(f"@{_target}", _tridiagonal_forward, _tridiagonal_reverse)


def _factored(op: Op) -> Factored:
    return Factored(*op.operands[:3])


def _solve_forward(op: Op, tangents: Tangents) -> Tangents:
    adjoint, x, (da, _, _, db) = op.params["adjoint"], op.result, tangents
    if da is not None:
        db = total(db, -hlo.matmul(mx.adjoint(da) if adjoint else da, x))
    return [db and solves.solve(_factored(op), db, adjoint=adjoint)]


def _solve_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    adjoint, x = op.params["adjoint"], op.result
    to_b = solves.solve(_factored(op), dense(cotangents, [x])[0], adjoint=not adjoint)
    left, right = (x, to_b) if adjoint else (to_b, x)
    return [-hlo.matmul(left, mx.adjoint(right)) if active[0] else None, None, None, to_b]


paired(solves.SOLVE, _solve_forward, _solve_reverse)


def _sum_of_products(da: Value, partials: Value) -> Value:
    return hlo.reduce_sum(scale(da, partials, singular=True), [da.ndim - 2, da.ndim - 1])


@unary_rule(solves.SLOGDET)
def _slogdet(op: Op, x: Value, t: Value) -> Tangents:
    change = _sum_of_products(t, mx.swap(solves.inverse(_factored(op))))
    if not hlo.is_complex(change.dtype):
        return [None, change]
    return [op.results[0] * hlo.complex_(0, hlo.imag(change)), hlo.real(change)]


@unary_rule(solves.DET)
def _det(op: Op, x: Value, t: Value) -> Tangents:
    return [_sum_of_products(t, solves.cofactors(*op.operands)[0])]


@unary_rule(solves.COFACTORS)
def _cofactors(op: Op, x: Value, t: Value) -> Tangents:
    return solves.cofactors_slope(x, t)


def _slope_by_inverse(a: Value, direction: Value) -> list[Value]:
    factored = solves.factor(a)
    inverse = solves.inverse(factored)
    moved = hlo.matmul(inverse, direction)
    slope = inverse * mx.per_matrix(mx.sum_last(mx.diagonal(moved)), a) - hlo.matmul(moved, inverse)
    return [mx.swap(slope) * mx.per_matrix(solves.det(factored), a)]


def _slope_by_matrix(a: Value, direction: Value, da: Value) -> Value | None:
    """A third derivative of the determinant. Unlike the lower ones, it needs a regular matrix."""
    formula = hlo.build(_slope_by_inverse, [a.type, a.type])
    return push_forward(formula.body, [a, direction], [da, None])[1][0]


def _slope_forward(op: Op, tangents: Tangents) -> Tangents:
    (a, direction), (da, d_direction) = op.operands, tangents
    by_direction = d_direction and solves.cofactors_slope(a, d_direction)[0]
    return [total(da and _slope_by_matrix(a, direction, da), by_direction)]


def _slope_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    # Higher derivatives of a scalar are symmetric, so each map is its own plain transpose.
    seed = hlo.conj(dense(cotangents, op.results)[0])
    found = (
        _slope_forward(op, only)[0] if wanted else None
        for wanted, only in zip(active, ([seed, None], [None, seed]), strict=True)
    )
    return [x and hlo.conj(x) for x in found]


paired(solves.COFACTORS_SLOPE, _slope_forward, _slope_reverse)


@unary_rule(solves.PINV)
def _pinv(op: Op, a: Value, da: Value) -> Tangents:
    p, is_wide = op.result, a.shape[-2] < a.shape[-1]
    if is_wide:  # So that every square product below is of the smaller size.
        a, p, da = map(mx.adjoint, (a, p, da))
    dah, ph = mx.adjoint(da), mx.adjoint(p)
    outside_range = mx.product(p, ph, dah - mx.product(dah, a, p))
    inside_kernel = mx.product(dah, ph, p)
    dp = outside_range + inside_kernel - mx.product(p, a, inside_kernel) - mx.product(p, da, p)
    return [mx.adjoint(dp) if is_wide else dp]


paired(
    SURROGATE, lambda op, tangents: tangents[1:], lambda op, cotangents, active: [None, *cotangents]
)
