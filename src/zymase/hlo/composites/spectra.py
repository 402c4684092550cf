"""Eigenvalues and singular values, with their vectors if `vectors`. A failure gives NaN.

Lowering calls a library for them. The decompositions serve other consumers of a module.
"""

from __future__ import annotations

import math

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.factorizations import householder, q_and_r, qr
from zymase.hlo.composites.stacking import stacked

EIGH = "@zymase.eigh"
SVD = "@zymase.svd"
EIG = "@zymase.eig"

_STEPS_PER_ROW = 60


def _normalized(a: Value) -> tuple[Value, Value]:
    """`a` divided by its largest element, so that no square overflows, and that divisor."""
    largest = hlo.reduce_max(hlo.abs_(a), [a.ndim - 2, a.ndim - 1])
    largest = hlo.select(largest <= 0, 1, largest)
    return a / mx.per_matrix(hlo.convert(largest, a.dtype), a), largest


def _jacobi(a: Value, *, two_sided: bool) -> list[Value]:
    """`a` and the identity after rotations of pairs of columns, which make those of `a` orthogonal.

    If `two_sided`, the rows of a Hermitian `a` turn too, and it becomes diagonal.
    """
    n, eps = a.shape[-1], mx.epsilon(a)

    def rotate(step: Value, quiet: Value, a: Value, v: Value) -> list[Value]:
        lengths = mx.real_part(mx.diagonal(a) if two_sided else mx.column_sums(hlo.conj(a) * a))
        index = mx.last_index(lengths)
        partner = hlo.remainder(step + n - index, n)  # Any n steps meet every pair.

        def of_partner(x: Value) -> Value:
            row = hlo.reshape(x, (*x.shape[:-1], 1, n))
            return hlo.reshape(mx.take_columns(row, partner), x.shape)

        others = mx.take_columns(a, partner)
        coupling = (
            mx.diagonal(hlo.conj(others)) if two_sided else mx.column_sums(hlo.conj(others) * a)
        )
        coupling = (coupling + hlo.conj(of_partner(coupling))) / 2
        size, other_lengths = hlo.abs_(coupling), of_partner(lengths)
        idle = hlo.eq(partner, index) | (size < eps**2.5)
        gap = (lengths - other_lengths) / 2
        root = hlo.sqrt(gap * gap + size * size)
        is_larger = (gap > 0) | (hlo.eq(gap, 0) & (index < partner))
        divisor = hlo.convert(gap + hlo.select(is_larger, root, -root), a.dtype)
        tangent = hlo.select(idle, 0, coupling / divisor)
        cosine = hlo.convert(1 / hlo.sqrt(1 + mx.real_part(tangent * hlo.conj(tangent))), a.dtype)

        def turned(x: Value) -> Value:
            mixed = x + mx.scale_columns(mx.take_columns(x, partner), tangent)
            return mx.scale_columns(mixed, cosine)

        a = turned(mx.adjoint(turned(a))) if two_sided else turned(a)
        matters = ~idle & (size > 4 * eps * hlo.sqrt(hlo.abs_(lengths * other_lengths)))
        quiet = hlo.select(hlo.reduce_any(matters, range(matters.ndim)), 0, quiet + 1)
        return [step + 1, quiet, a, turned(v)]

    start = [a, mx.identity(a, n, n)]
    if a.size == 0:
        return start
    zero = hlo.constant(0, mx.PIVOT)
    return hlo.while_(
        lambda step, quiet, *_: (quiet < n) & (step < _STEPS_PER_ROW * n),
        rotate,
        [zero, zero, *start],
    )[2:]


def _phases_of_row(v: Value, row: int) -> Value:
    """The factors for the columns of `v` that make one of its rows real and positive."""
    picked = hlo.select(hlo.eq(mx.row_index(v), row), v, 0)
    return hlo.conj(mx.phase(mx.column_sums(picked)))


@stacked(EIGH)
def eigh(a: Value, *, lower: bool, vectors: bool) -> list[Value]:
    """The ascending eigenvalues of the Hermitian matrix that one triangle of `a` stands for.

    As in LAPACK, the first row of the vectors is real if `lower`, and else the last.
    """
    a, scale = _normalized(mx.hermitian(a, lower=lower))
    a, v = _jacobi(a, two_sided=True)
    values, order = mx.sorted_with_order(mx.real_part(mx.diagonal(a)))
    values *= mx.per_matrix(scale, values)
    if not vectors:
        return [values]
    v = mx.take_columns(v, order)
    return [values, mx.scale_columns(v, _phases_of_row(v, 0 if lower else a.shape[-1] - 1))]


@stacked(SVD)
def svd(a: Value, *, vectors: bool, full: bool) -> list[Value]:
    """The descending singular values s, then U and V^H with `a = U diag(s) V^H`.

    As in LAPACK, the first row of V is real, or that of U if `a` is wide.
    """
    is_wide = a.shape[-2] < a.shape[-1]
    a, scale = _normalized(mx.adjoint(a) if is_wide else a)
    m, n = a.shape[-2:]
    a, v = _jacobi(a, two_sided=False)
    squares, order = mx.sorted_with_order(-mx.real_part(mx.column_sums(hlo.conj(a) * a)))
    values = hlo.sqrt(hlo.abs_(squares)) * mx.per_matrix(scale, squares)
    if not vectors:
        return [values]
    a, v = mx.take_columns(a, order), mx.take_columns(v, order)
    phases = _phases_of_row(v, 0)
    # QR normalises the columns, and completes them where a singular value is 0.
    packed, taus = householder(mx.scale_columns(a, phases))
    u, r = q_and_r(packed, taus, m if full else n)
    u = mx.scale_columns(u, mx.phase(mx.diagonal(mx.resized(r, u.shape[-1], u.shape[-1]))))
    v = mx.scale_columns(v, phases)
    return [values, v, mx.adjoint(u)] if is_wide else [values, u, mx.adjoint(v)]


def _schur(a: Value) -> list[Value]:
    """An upper triangular T and a unitary Z with `a = Z T Z^H`, by shifted QR steps."""
    n, eps = a.shape[-1], mx.epsilon(a)

    def last_open_row(t: Value) -> Value:
        is_open = (mx.row_index(t) > mx.last_index(t)) & (hlo.abs_(t) > eps)
        return hlo.reduce_max(hlo.select(is_open, mx.row_index(t), 0), [t.ndim - 2, t.ndim - 1])

    def iterate(step: Value, t: Value, z: Value) -> list[Value]:
        last = mx.per_matrix(last_open_row(t), t)
        up, left = last - mx.row_index(t), last - mx.last_index(t)
        t = hlo.select((up < 0) & (up < left), 0, t)
        p, q, r, s = (
            mx.sum_last(mx.sum_last(hlo.select(hlo.eq(up, i) & hlo.eq(left, j), t, 0)))
            for i, j in ((1, 1), (1, 0), (0, 1), (0, 0))
        )
        half = (p - s) / 2
        root = hlo.sqrt(half * half + q * r)
        shift = s + half - hlo.select(hlo.real(half * hlo.conj(root)) < 0, -root, root)
        # Wilkinson's shift alone can cycle, as it does on a permutation matrix.
        shift += hlo.select(hlo.eq(hlo.remainder(step, 10), 9), hlo.full_like(s, 0.3 + 0.2j), 0)
        turn = qr(hlo.select(mx.on_diagonal(t), t - mx.per_matrix(shift, t), t))[0]
        return [step + 1, mx.product(mx.adjoint(turn), t, turn), hlo.matmul(z, turn)]

    def is_unfinished(step: Value, t: Value, z: Value) -> Value:
        return hlo.reduce_any(last_open_row(t) > 0, range(t.ndim - 2)) & (step < _STEPS_PER_ROW * n)

    _, t, z = hlo.while_(
        is_unfinished, iterate, [hlo.constant(0, mx.PIVOT), a, mx.identity(a, n, n)]
    )
    return [mx.replaced_where(last_open_row(t) > 0, math.nan, mx.triangle(t, lower=False)), z]


def largest_in_column(v: Value) -> Value:
    """A mask of the first element of largest magnitude in each column."""
    size, index = hlo.abs_(v), mx.row_index(v)
    smaller = size < mx.per_column(hlo.reduce_max(size, [v.ndim - 2]), size)
    first = hlo.reduce_min(hlo.select(smaller, v.shape[-2], index), [v.ndim - 2])
    return hlo.eq(index, mx.per_column(first, index))


def unit_columns(v: Value) -> Value:
    """`v` with columns of length 1 whose largest element is real and positive."""
    phases = mx.phase(mx.column_sums(hlo.select(largest_in_column(v), v, 0)))
    return v / mx.per_column(phases * hlo.sqrt(mx.column_sums(hlo.conj(v) * v)), v)


@stacked(EIG)
def eig(a: Value, *, vectors: bool) -> list[Value]:
    """The complex eigenvalues, in no set order, and vectors as `unit_columns` gives them."""
    a, scale = _normalized(hlo.convert(a, hlo.complex_dtype(a.dtype)))
    n, eps = a.shape[-1], mx.epsilon(a)
    t, z = _schur(a) if a.size else (a, a)
    values = mx.diagonal(t)

    def substitute(step: Value, x: Value) -> list[Value]:
        i = n - 1 - step
        gaps = values - mx.per_matrix(hlo.dynamic_index(values, i, -1), values)
        sums = mx.column_sums(mx.per_row(hlo.dynamic_index(t, i, -2), x) * x)
        row = sums / hlo.select(hlo.abs_(gaps) < eps, eps, gaps)
        x = hlo.select(
            hlo.eq(mx.row_index(x), i) & (mx.last_index(x) > i), mx.per_column(row, x), x
        )
        return [x / mx.per_column(hlo.reduce_max(hlo.abs_(x), [x.ndim - 2]), x)]

    results = [values * mx.per_matrix(hlo.convert(scale, a.dtype), values)]
    if vectors:
        (x,) = mx.repeat(n, substitute, mx.identity(a, n, n))
        results.append(unit_columns(hlo.matmul(z, x)))
    return results
