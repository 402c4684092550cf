"""Solves, determinants and pseudo-inverses.

Each composite here takes a matrix together with what was already computed from it, and its rule
differentiates by the matrix alone. So a derivative of any order reuses one factorisation.
"""

from __future__ import annotations

from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.factorizations import lu, permutation
from zymase.hlo.composites.spectra import svd
from zymase.hlo.composites.stacking import stacked, surrogate

SOLVE = "@zymase.solve"
SLOGDET = "@zymase.slogdet"
DET = "@zymase.det"
COFACTORS = "@zymase.cofactors"
COFACTORS_SLOPE = "@zymase.cofactors_slope"
PINV = "@zymase.pinv"

_LARGEST_EXPANDED_DETERMINANT = 3
_LARGEST_WITHOUT_SORTING = 8


class Factored(NamedTuple):
    """Square matrices with their LU factorisation, through which no derivative passes."""

    matrix: Value
    packed: Value
    pivots: Value

    @property
    def is_singular(self) -> Value:
        return mx.any_element(mx.on_diagonal(self.packed) & hlo.eq(self.packed, 0))


def factor(a: Value) -> Factored:
    return Factored(a, *lu(hlo.stop_gradient(a)))


def solve(a: Factored, b: Value, *, adjoint: bool = False) -> Value:
    """The x with `a x = b`, or with `a^H x = b`."""
    return _solve(*a, b, adjoint=adjoint)[0]


@stacked(SOLVE)
def _solve(a: Value, packed: Value, pivots: Value, b: Value, *, adjoint: bool) -> list[Value]:
    (order,) = permutation(pivots, size=a.shape[-1])
    if not adjoint:
        b = hlo.triangular_solve(packed, mx.take_rows(b, order), lower=True, unit_diagonal=True)
        return [hlo.triangular_solve(packed, b, lower=False)]
    b = hlo.triangular_solve(packed, b, lower=False, transpose_a="ADJOINT")
    b = hlo.triangular_solve(packed, b, lower=True, unit_diagonal=True, transpose_a="ADJOINT")
    if a.shape[-1] > _LARGEST_WITHOUT_SORTING:
        return [mx.take_rows(b, mx.sorted_with_order(order)[1])]
    rows = hlo.iota(a.shape, a.ndim - 2, mx.PIVOT)
    return [
        mx.take_rows(
            b,
            mx.column_sums(hlo.select(hlo.eq(mx.per_row(order, rows), mx.last_index(a)), rows, 0)),
        )
    ]


def inverse(a: Factored) -> Value:
    return solve(a, mx.identity(a.matrix, *a.matrix.shape[-2:]))


@stacked(SLOGDET)
def slogdet(a: Value, packed: Value, pivots: Value) -> list[Value]:
    """The sign of the determinant and the logarithm of its magnitude. Takes a `Factored`."""
    factors = mx.diagonal(packed)
    signs = hlo.sign(factors)
    if not hlo.is_complex(a.dtype):
        signs = hlo.select(hlo.is_nan(factors), 1, signs)
    signs = hlo.select(hlo.ne(pivots, mx.last_index(pivots)), -signs, signs)
    is_singular = Factored(a, packed, pivots).is_singular
    return [
        hlo.select(is_singular, 0, hlo.reduce_prod(signs, [signs.ndim - 1])),
        hlo.select(is_singular, float("-inf"), mx.sum_last(hlo.log(hlo.abs_(factors)))),
    ]


def det(a: Factored) -> Value:
    (value,) = _det(*a)
    if 0 < a.matrix.shape[-1] <= _LARGEST_EXPANDED_DETERMINANT:
        return surrogate(value, _expansion(a.matrix, 0, list(range(a.matrix.shape[-1]))))
    return value


@stacked(DET)
def _det(a: Value, packed: Value, pivots: Value) -> list[Value]:
    sign, logarithm = slogdet(a, packed, pivots)  # A running product could overflow on the way.
    return [sign * hlo.convert(hlo.exponential(logarithm), a.dtype)]


def _expansion(a: Value, row: int, columns: list[int]) -> Value:
    """The minor of these columns from `row` down, as a polynomial."""
    terms: list[Value] = []
    for j in columns:
        term = hlo.reshape(mx.columns(mx.rows(a, row, row + 1), j, j + 1), a.shape[:-2])
        others = [other for other in columns if other != j]
        term = term * _expansion(a, row + 1, others) if others else term
        terms.append(-term if len(terms) % 2 else term)
    return sum(terms[1:], terms[0])


def _singular_frame(a: Value) -> tuple[Value, Value, Value, Value]:
    """s, U and V^H, and `det(U V^H)` in every element of a matrix."""
    s, u, vh = svd(a, vectors=True, full=False)
    return s, u, vh, mx.per_matrix(slogdet(*factor(hlo.matmul(u, vh)))[0], a)


def _products_without_one(s: Value) -> Value:
    """At each place of the last axis, the product of the other elements."""
    square = hlo.broadcast_in_dim(s, (*s.shape, s.shape[-1]), range(s.ndim))
    return hlo.reduce_prod(hlo.select(mx.on_diagonal(square), 1, square), [s.ndim - 1])


@stacked(COFACTORS)
def cofactors(a: Value, packed: Value, pivots: Value) -> list[Value]:
    """The partial derivatives of the determinant, at singular matrices too. Takes a `Factored`."""
    factored = Factored(a, packed, pivots)
    quick = mx.swap(inverse(factored)) * mx.per_matrix(_det(*factored)[0], a)
    failed = mx.any_element(mx.not_finite(quick))

    def by_singular_values() -> list[Value]:
        s, u, vh, sign = _singular_frame(a)
        exact = hlo.conj(hlo.matmul(mx.scale_columns(u, _products_without_one(s)), vh)) * sign
        return [mx.replaced_where(failed, exact, quick)]

    any_failed = hlo.reduce_any(failed, range(failed.ndim))
    return hlo.case(any_failed, [lambda: [quick], by_singular_values], [a.type])


@stacked(COFACTORS_SLOPE)
def cofactors_slope(a: Value, direction: Value) -> list[Value]:
    """The derivative of the cofactors. It divides by nothing, so singular matrices are welcome."""
    s, u, vh, sign = _singular_frame(a)
    change = mx.product(mx.adjoint(u), direction, mx.adjoint(vh))
    is_diagonal = mx.on_diagonal(a)
    without_two = _products_without_one(hlo.select(is_diagonal, 1, mx.per_column(s, hlo.abs_(a))))
    weights = hlo.select(is_diagonal, 0, hlo.convert(without_two, a.dtype))
    sums = mx.sum_last(mx.scale_columns(weights, mx.diagonal(change)))
    slope = hlo.select(is_diagonal, mx.per_row(sums, a), -weights * mx.swap(change))
    return [mx.product(hlo.conj(u), slope, hlo.conj(vh)) * sign]


@stacked(PINV)
def pinv(a: Value, value: Value) -> list[Value]:
    """Mark `value` as the pseudo-inverse of `a`, whose rank a small change is taken to keep."""
    return [value]
