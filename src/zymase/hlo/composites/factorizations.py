"""The LU and QR factorisations, with LAPACK's results.

Lowering calls a library for them. The decompositions serve other consumers of a module.
"""

from __future__ import annotations

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.stacking import stacked

LU = "@zymase.lu"
PERMUTATION = "@zymase.permutation"
HOUSEHOLDER = "@zymase.householder"
HOUSEHOLDER_PRODUCT = "@zymase.householder_product"
QR = "@zymase.qr"

_UNROLLED_SWAPS = 8


def _exchanged(order: Value, i: Value, j: Value) -> Value:
    """`order` with the numbers `i` (a scalar) and `j` (one for each vector) exchanged."""
    j = mx.per_matrix(j, order)
    return hlo.select(hlo.eq(order, i), j, hlo.select(hlo.eq(order, j), i, order))


@stacked(LU)
def lu(a: Value) -> list[Value]:
    """L (without its unit diagonal) and U in one matrix, and the row that each step swapped in."""
    *stack, m, n = a.shape

    def eliminate(k: Value, a: Value, pivots: Value) -> list[Value]:
        column = hlo.dynamic_index(a, k, -1)
        index = mx.last_index(column)
        size = hlo.abs_(mx.real_part(column))
        if hlo.is_complex(a.dtype):
            size += hlo.abs_(hlo.imag(column))
        size = hlo.select(index >= k, size, -1)
        smaller = size < mx.per_matrix(hlo.reduce_max(size, [len(stack)]), size)
        best = hlo.reduce_min(hlo.select(smaller | (index < k), m, index), [len(stack)])
        a = mx.take_rows(a, _exchanged(index, k, best))

        row = hlo.dynamic_index(a, k, -2)
        pivot = hlo.dynamic_index(row, k, -1)
        divisor = mx.per_matrix(hlo.select(hlo.eq(pivot, 0), 1, pivot), a)
        factors = mx.per_row(hlo.dynamic_index(a, k, -1), a) / divisor
        reduced = hlo.select(
            hlo.eq(mx.last_index(a), k), factors, a - mx.scale_columns(factors, row)
        )
        return [
            hlo.select((mx.row_index(a) > k) & (mx.last_index(a) >= k), reduced, a),
            hlo.select(hlo.eq(mx.last_index(pivots), k), mx.per_matrix(best, pivots), pivots),
        ]

    return mx.repeat(min(m, n), eliminate, a, hlo.full((*stack, min(m, n)), 0, mx.PIVOT))


@stacked(PERMUTATION)
def permutation(pivots: Value, *, size: int) -> list[Value]:
    """The order in which the swaps leave `size` rows: L U is `take_rows(a, order)`."""
    *stack, count = pivots.shape
    order = hlo.iota((*stack, size), len(stack), mx.PIVOT)

    # Exchanging numbers, last swap first, needs no gather and equals swapping places in order.
    def undo(step: Value, order: Value) -> list[Value]:
        k = count - 1 - step
        return [_exchanged(order, k, hlo.dynamic_index(pivots, k, -1))]

    if count > _UNROLLED_SWAPS:
        return mx.repeat(count, undo, order)
    for step in range(count):
        (order,) = undo(hlo.constant(step, mx.PIVOT), order)
    return [order]


@stacked(HOUSEHOLDER)
def householder(a: Value) -> list[Value]:
    """R with the vectors v of the reflections `I - tau v v^H` below it, and their factors tau."""

    def reflect(k: Value, a: Value, taus: Value) -> list[Value]:
        column = hlo.dynamic_index(a, k, -1)
        index = mx.last_index(column)
        head, tail = hlo.dynamic_index(column, k, -1), hlo.select(index > k, column, 0)
        sizes = hlo.abs_(hlo.select(index >= k, column, 0))
        largest = hlo.reduce_max(sizes, [sizes.ndim - 1])
        sizes /= mx.per_matrix(largest, sizes)  # So that no square overflows.
        length = largest * hlo.sqrt(mx.sum_last(sizes * sizes))
        beta = hlo.convert(hlo.select(mx.real_part(head) < 0, length, -length), a.dtype)
        done = hlo.reduce_all(hlo.eq(tail, 0), [tail.ndim - 1]) & hlo.eq(head, hlo.conj(head))
        tau = hlo.select(done, 0, (beta - head) / beta)
        tail = mx.replaced_where(done, 0, tail / mx.per_matrix(head - beta, tail))

        v = mx.per_row(hlo.select(hlo.eq(index, k), 1, tail), a)
        projections = mx.column_sums(hlo.conj(v * mx.per_matrix(tau, a)) * a)
        a = hlo.select(mx.last_index(a) >= k, a - mx.scale_columns(v, projections), a)
        return [
            hlo.select(hlo.eq(mx.last_index(a), k) & (mx.row_index(a) > k), v, a),
            hlo.select(hlo.eq(mx.last_index(taus), k), mx.per_matrix(tau, taus), taus),
        ]

    count = min(a.shape[-2:])
    return mx.repeat(count, reflect, a, hlo.full((*a.shape[:-2], count), 0, a.dtype))


@stacked(HOUSEHOLDER_PRODUCT)
def householder_product(packed: Value, taus: Value) -> list[Value]:
    """The first columns, as many as `packed` has, of the product of the reflections in it."""
    m, n = packed.shape[-2:]
    v = mx.unit_lower(mx.columns(packed, 0, taus.shape[-1]))
    scaled = mx.adjoint(v) * mx.per_row(taus, mx.swap(v))
    weights = hlo.triangular_solve(
        hlo.matmul(scaled, v), mx.columns(scaled, 0, n), lower=False, unit_diagonal=True
    )
    return [mx.identity(packed, m, n) - hlo.matmul(v, weights)]


def q_and_r(packed: Value, taus: Value, size: int) -> list[Value]:
    """From the results of `householder`, Q with `size` columns and R with `size` rows."""
    (q,) = householder_product(mx.resized(packed, packed.shape[-2], size), taus)
    return [q, mx.triangle(mx.rows(packed, 0, size), lower=False)]


@stacked(QR)
def qr(a: Value) -> list[Value]:
    """The reduced Q and R. They have a derivative also where the reflections have none."""
    packed, taus = householder(a)
    return q_and_r(packed, taus, min(a.shape[-2:]))
