"""Rules of matrix factorisations, as forward rules: the reverse ones are their transposes.

Where eigenvalues or singular values repeat, their vectors have a slope of NaN. That goes through
`scale`, so it spoils only the derivatives that use those vectors.
"""

import math
from collections.abc import Sequence
from typing import Any

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites import factorizations, kernels, slopes, solves, spectra
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.spectral import SPECTRAL_PRODUCT
from zymase.hlo.composites.stacking import STACKED
from zymase.passes.derivatives.declare import (
    Pole,
    expands,
    forward_rule,
    scale,
    unary_rule,
    variants,
)
from zymase.passes.derivatives.tangents import Tangents, dense


def _right_divide(b: Value, upper: Value, **attrs: Any) -> Value:
    return hlo.triangular_solve(upper, b, lower=False, left_side=False, **attrs)


@unary_rule("cholesky")
def _cholesky(op: Op, a: Value, da: Value) -> Tangents:
    lower = op.attrs.get("lower", False)
    upper = mx.triangle(mx.adjoint(op.result) if lower else op.result, lower=False)
    x = _right_divide(mx.hermitian(da, lower=lower), upper)
    x = hlo.triangular_solve(upper, x, lower=False, transpose_a="ADJOINT")
    d_upper = hlo.matmul(hlo.select(mx.on_diagonal(x), x * 0.5, mx.triangle(x, lower=False)), upper)
    return [mx.adjoint(d_upper) if lower else d_upper]


def _lu_tangents(lower: Value, upper: Value, change: Value) -> tuple[Value, Value]:
    """How an m x k unit lower and a k x n upper factor change with their product."""
    (m, k), n = lower.shape[-2:], upper.shape[-1]
    l1, u1 = mx.rows(lower, 0, k), mx.columns(upper, 0, k)
    top = hlo.triangular_solve(l1, mx.rows(change, 0, k), lower=True, unit_diagonal=True)
    x = _right_divide(mx.columns(top, 0, k), u1)
    below, above = mx.triangle(x, lower=True, strict=True), mx.triangle(x, lower=False)
    d_lower, d_upper = hlo.matmul(l1, below), hlo.matmul(above, u1)
    if m > k:
        rest = _right_divide(mx.rows(change, k, m), u1) - hlo.matmul(mx.rows(lower, k, m), above)
        d_lower = hlo.concatenate([d_lower, rest], -2)
    if n > k:
        rest = mx.columns(top, k, n) - hlo.matmul(below, mx.columns(upper, k, n))
        d_upper = hlo.concatenate([d_upper, rest], -1)
    return d_lower, d_upper


@unary_rule(factorizations.LU)
def _lu(op: Op, a: Value, da: Value) -> Tangents:
    packed, pivots = op.results
    (m, n), k = a.shape[-2:], pivots.shape[-1]
    d_lower, d_upper = _lu_tangents(
        mx.unit_lower(mx.columns(packed, 0, k)),
        mx.triangle(mx.rows(packed, 0, k), lower=False),
        mx.take_rows(da, factorizations.permutation(pivots, size=m)[0]),
    )
    return [mx.resized(d_lower, m, n) + mx.resized(d_upper, m, n), None]


def _qr_tangents(q: Value, r: Value, da: Value) -> list[Value]:
    k = q.shape[-1]
    x = _right_divide(mx.columns(da, 0, k), mx.columns(r, 0, k))
    c = hlo.matmul(mx.adjoint(q), x)
    below = mx.triangle(c, lower=True, strict=True)
    above = mx.triangle(c, lower=False, strict=True) + mx.adjoint(below) + mx.real_diagonal(c)
    dq, dr = x - hlo.matmul(q, above), hlo.matmul(above, mx.columns(r, 0, k))
    if (n := r.shape[-1]) > k:
        turned = hlo.matmul(c - above, mx.columns(r, k, n))
        dr = hlo.concatenate([dr, hlo.matmul(mx.adjoint(q), mx.columns(da, k, n)) - turned], -1)
    return [dq, dr]


@unary_rule(factorizations.QR)
def _qr(op: Op, a: Value, da: Value) -> Tangents:
    return _qr_tangents(op.results[0], op.results[1], da)


@unary_rule(factorizations.HOUSEHOLDER)
def _householder(op: Op, a: Value, da: Value) -> Tangents:
    """`Q - I` has the LU factors V, the reflections' vectors, and W, whose diagonal is -tau."""
    packed, taus = op.results
    (m, n), k = a.shape[-2:], taus.shape[-1]
    q, r = factorizations.q_and_r(packed, taus, k)
    dq, dr = _qr_tangents(q, r, da)
    v = mx.unit_lower(mx.columns(packed, 0, k))
    w = mx.rows(q, 0, k) - mx.identity(q, k, k)
    w = hlo.triangular_solve(mx.rows(v, 0, k), w, lower=True, unit_diagonal=True)
    if m == k:  # The last vector is constant, so its tau, which may be 0, only has to be nonzero.
        w = hlo.select(hlo.eq(mx.row_index(w), k - 1), 1, w)
    dv, dw = _lu_tangents(v, mx.triangle(w, lower=False), dq)
    return [mx.resized(dv, m, n) + mx.resized(dr, m, n), -mx.diagonal(dw)]


def _gaps(values: Value, like: Value) -> tuple[Value, Value]:
    """`values[j] - values[i]`, and where that is so small that rounding may have split a tie."""
    gaps = mx.per_column(values, like) - mx.per_row(values, like)
    largest = hlo.reduce_max(hlo.abs_(values), [values.ndim - 1])
    return gaps, hlo.abs_(gaps) <= mx.per_matrix(largest * mx.epsilon(values) ** 0.75, like)


def _over_gaps(change: Value, values: Value) -> Value:
    """`change[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    is_diagonal, (gaps, is_tie) = mx.on_diagonal(change), _gaps(values, change)
    gaps = hlo.select(is_diagonal, 1, gaps * hlo.select(is_tie, math.nan, hlo.full_like(gaps, 1)))
    return scale(hlo.select(is_diagonal, 0, change), Pole(1 / gaps))


def _turn_keeping_real(v: Value, dv: Value, fixed: Value) -> Value:
    """Imaginary factors c, such that `dv + v c` keeps the phase of each column's `fixed` element.

    The phase of an element near 0 is noise, which would spoil functions that ignore phases.
    """
    element, change = (mx.column_sums(hlo.select(fixed, x, 0)) for x in (v, dv))
    is_noise = hlo.abs_(element) < mx.epsilon(v) ** 0.25
    angle = hlo.imag(change / hlo.select(is_noise, 1, element))
    return hlo.complex_(0, hlo.select(is_noise, 0, -angle))


def _eigh(op: Op, a: Value, da: Value) -> Tangents:
    w, v = op.results
    lower = op.params["lower"]
    moved = hlo.matmul(mx.hermitian(da, lower=lower), v)
    dv = hlo.matmul(v, _over_gaps(hlo.matmul(mx.adjoint(v), moved), w))
    if hlo.is_complex(a.dtype):
        fixed = hlo.eq(mx.row_index(v), 0 if lower else a.shape[-1] - 1)
        dv += mx.scale_columns(v, _turn_keeping_real(v, dv, fixed))
    return [mx.real_part(mx.column_sums(hlo.conj(v) * moved)), dv]


def _eig(op: Op, a: Value, da: Value) -> Tangents:
    w, v = op.results
    change = solves.solve(solves.factor(v), hlo.matmul(hlo.convert(da, v.dtype), v))
    dv = hlo.matmul(v, _over_gaps(change, w))
    growth = hlo.convert(hlo.real(mx.column_sums(hlo.conj(v) * dv)), v.dtype)
    turn = _turn_keeping_real(v, dv, spectra.largest_in_column(v))
    return [mx.diagonal(change), dv + mx.scale_columns(v, turn - growth)]


def _away_from_ties(s: Value, u: Value, v: Value, da: Value) -> list[Value]:
    """For a tall matrix: the Hermitian part of `U^H dA V`, and the dU and dV that need no gaps."""
    moved = hlo.matmul(da, v)
    change = hlo.matmul(mx.adjoint(u), moved)
    largest = mx.per_matrix(hlo.reduce_max(s, [s.ndim - 1]), s)
    s = s - hlo.select(s <= largest * (8 * mx.epsilon(s)), hlo.stop_gradient(s), 0)  # It is noise.
    skew, sums = (change - mx.adjoint(change)) * 0.5, mx.per_row(s, v) + mx.per_column(s, v)
    if not hlo.is_complex(da.dtype):
        skew, sums = hlo.select(mx.on_diagonal(v), 0, skew), hlo.select(mx.on_diagonal(v), 1, sums)
    opposed = scale(skew, Pole(1 / sums))
    du = hlo.matmul(u, opposed)
    if da.shape[-2] > da.shape[-1]:
        du += scale(moved - hlo.matmul(u, change), Pole(mx.per_column(1 / s, u)))
    return [(change + mx.adjoint(change)) * 0.5, du, -hlo.matmul(v, opposed)]


def _tall_svd_tangents(s: Value, all_u: Value, v: Value, da: Value) -> list[Value]:
    m, n = da.shape[-2:]
    u, moved = mx.columns(all_u, 0, n), hlo.matmul(da, v)
    change, du, dv = _away_from_ties(s, u, v, da)
    shared = _over_gaps(change, s)
    du, dv = du + hlo.matmul(u, shared), dv + hlo.matmul(v, shared)
    if hlo.is_complex(da.dtype):
        turn = _turn_keeping_real(v, dv, hlo.eq(mx.row_index(v), 0))
        du, dv = du + mx.scale_columns(u, turn), dv + mx.scale_columns(v, turn)
    if all_u.shape[-1] > n:
        # Any basis of the complement would do, so it moves only to stay orthogonal to the rest.
        rest = mx.columns(all_u, n, m)
        leak = hlo.matmul(mx.adjoint(moved), rest)
        du = hlo.concatenate([du, -hlo.matmul(u, scale(leak, Pole(mx.per_row(1 / s, leak))))], -1)
    return [mx.real_part(mx.column_sums(hlo.conj(u) * moved)), du, dv]


def _svd(op: Op, a: Value, da: Value) -> Tangents:
    s, u, vh = op.results
    if a.shape[-2] >= a.shape[-1]:
        ds, du, dv = _tall_svd_tangents(s, u, mx.adjoint(vh), da)
    else:
        ds, dv, du = _tall_svd_tangents(s, mx.adjoint(vh), u, mx.adjoint(da))
    return [ds, du, mx.adjoint(dv)]


@forward_rule(SPECTRAL_PRODUCT)
def _spectral_product(op: Op, tangents: Tangents) -> Tangents:
    """The gaps cancel against differences of `g`: the formula of Daleckii and Krein."""
    (_, a, g, limits, values, *vectors), sides = op.operands, op.params["sides"]
    da, dg = dense(tangents[1:3], [a, g])
    if sides == "ee":
        moved = hlo.matmul(mx.hermitian(da, lower=op.params["lower"]), vectors[0])
        change, bases, turns = hlo.matmul(mx.adjoint(vectors[0]), moved), vectors * 2, []
    else:
        own, order = [vectors[0], mx.adjoint(vectors[1])], 1 if a.shape[-2] >= a.shape[-1] else -1
        left, right = own[::order]
        change, *both = _away_from_ties(values, left, right, da if order > 0 else mx.adjoint(da))
        bases, turns = ([pair[side == "v"] for side in sides] for pair in (own, both[::order]))
    change, p, q, *turns = (hlo.convert(x, g.dtype) for x in (change, *bases, *turns))
    (gaps, is_tie), rises = _gaps(values, change), _gaps(g, change)[0]
    is_level = hlo.abs_(rises - limits * gaps) <= mx.per_matrix(
        hlo.reduce_max(hlo.abs_(g), [g.ndim - 1]) * mx.epsilon(g) ** 0.5, change
    )
    # The cusp makes a second derivative at a tie NaN, where the limit would lack terms.
    limits = hlo.select(is_level, limits + slopes.cusp(gaps), math.nan)
    quotients = hlo.select(mx.on_diagonal(change), 0, hlo.select(is_tie, limits, rises / gaps))
    inner = hlo.select(mx.on_diagonal(change), mx.per_row(dg, change), 0)
    found = mx.product(p, inner + scale(change, Pole(quotients)), mx.adjoint(q))
    if turns:
        found += hlo.matmul(mx.scale_columns(turns[0], g), mx.adjoint(q))
        found += hlo.matmul(mx.scale_columns(p, g), mx.adjoint(turns[1]))
    return [found]


_SPECTRA = {spectra.EIGH: _eigh, spectra.EIG: _eig, spectra.SVD: _svd}


def _results_wanted(op: Op) -> str:
    return "vectors" if op.params["vectors"] else "values"


@expands(*(f"{kind}: values" for kind in _SPECTRA))
def _by_way_of_vectors(op: Op, inputs: Sequence[Value]) -> list[Value]:
    return STACKED[op.kind](*inputs, **op.params | {"vectors": True})[:1]


for _kind, _rule in _SPECTRA.items():
    variants(_kind)(_results_wanted)
    unary_rule(f"{_kind}: vectors")(_rule)

expands(*kernels.MEANINGS)(lambda op, inputs: kernels.meaning_of(op)(*inputs))
