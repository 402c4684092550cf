"""Arithmetic on stacks of matrices: values whose last two axes are the rows and the columns."""

import functools

import numpy as np

from zymase import hlo
from zymase.hlo import Operand, Value

PIVOT = np.dtype(np.int32)


def epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def swap(a: Value) -> Value:
    return hlo.move_axis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return hlo.conj(swap(a))


def product(*factors: Value) -> Value:
    return functools.reduce(hlo.matmul, factors)


def real_part(x: Value) -> Value:
    return hlo.real(x) if hlo.is_complex(x.dtype) else x


def phase(x: Value) -> Value:
    """`x / abs(x)`, and 1 at 0."""
    return hlo.select(hlo.eq(x, 0), 1, hlo.sign(x))


def row_index(like: Value) -> Value:
    return hlo.iota(like.shape, like.ndim - 2, PIVOT)


def last_index(like: Value) -> Value:
    return hlo.iota(like.shape, like.ndim - 1, PIVOT)


def on_diagonal(like: Value) -> Value:
    return hlo.eq(row_index(like), last_index(like))


def identity(like: Value, rows: int, columns: int) -> Value:
    """Identity matrices with the dtype and the leading axes of `like`."""
    zeros = hlo.full((*like.shape[:-2], rows, columns), 0, like.dtype)
    return hlo.select(on_diagonal(zeros), 1, zeros)


def triangle(a: Value, *, lower: bool, strict: bool = False) -> Value:
    direction = ("G" if lower else "L") + ("T" if strict else "E")
    return hlo.select(hlo.compare(row_index(a), last_index(a), direction), a, 0)


def unit_lower(a: Value) -> Value:
    return hlo.select(on_diagonal(a), 1, triangle(a, lower=True))


def real_diagonal(a: Value) -> Value:
    """`a` with zeros off the diagonal, and without imaginary parts."""
    return hlo.select(on_diagonal(a), hlo.convert(real_part(a), a.dtype), 0)


def hermitian(a: Value, *, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `a` stands for."""
    part = triangle(a, lower=lower, strict=True)
    return part + adjoint(part) + real_diagonal(a)


def rows(a: Value, start: int, limit: int) -> Value:
    return hlo.slice_axis(a, -2, start, limit)


def columns(a: Value, start: int, limit: int) -> Value:
    return hlo.slice_axis(a, -1, start, limit)


def resized(a: Value, row_count: int, column_count: int) -> Value:
    """`a` cropped, or padded with zeros, at the bottom and the right."""
    m, n = a.shape[-2:]
    a = columns(rows(a, 0, min(m, row_count)), 0, min(n, column_count))
    high = (*[0] * (a.ndim - 2), max(row_count - m, 0), max(column_count - n, 0))
    return hlo.pad(a, 0, [0] * a.ndim, high)


def sum_last(x: Value) -> Value:
    return hlo.reduce_sum(x, [x.ndim - 1])


def column_sums(a: Value) -> Value:
    return hlo.reduce_sum(a, [a.ndim - 2])


def any_element(mask: Value) -> Value:
    return hlo.reduce_any(mask, [mask.ndim - 2, mask.ndim - 1])


def not_finite(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return not_finite(hlo.real(x)) | not_finite(hlo.imag(x))
    return ~hlo.is_finite(x)


def diagonal(a: Value) -> Value:
    k = min(a.shape[-2:])
    square = resized(a, k, k)
    return column_sums(hlo.select(on_diagonal(square), square, 0))


def per_matrix(x: Value, like: Value) -> Value:
    """Broadcast `x`, whose axes are the first axes of `like`, to its shape."""
    return hlo.broadcast_in_dim(x, like.shape, range(x.ndim))


def per_row(vector: Value, like: Value) -> Value:
    """A matrix of the type of `like`, with `vector[i]` all along row i."""
    return per_matrix(hlo.convert(vector, like.dtype), like)


def per_column(vector: Value, like: Value) -> Value:
    """A matrix of the type of `like`, with `vector[j]` all down column j."""
    axes = (*range(like.ndim - 2), like.ndim - 1)
    return hlo.broadcast_in_dim(hlo.convert(vector, like.dtype), like.shape, axes)


def scale_columns(a: Value, factors: Value) -> Value:
    return a * per_column(factors, a)


def replaced_where(condition: Value, fill: Operand, x: Value) -> Value:
    """`x`, but `fill` for each matrix or vector at which `condition` holds."""
    return hlo.select(per_matrix(condition, x), fill, x)


def take_rows(a: Value, order: Value) -> Value:
    """`a[..., order[..., i], :]` as row i."""
    stack = tuple(range(a.ndim - 2))
    if a.size == 0:
        return a
    dims = hlo.GatherDims((a.ndim - 1,), (a.ndim - 2,), stack, stack, (a.ndim - 2,), order.ndim)
    return hlo.gather(a, order, dims, (*[1] * (a.ndim - 1), a.shape[-1]))


def take_columns(a: Value, order: Value) -> Value:
    return swap(take_rows(swap(a), order))


def sorted_with_order(keys: Value) -> list[Value]:
    """The keys sorted along the last axis, and where each came from."""
    return hlo.sort([keys, last_index(keys)], keys.ndim - 1, lambda x, y, i, j: x < y)


def repeat(count: int, step: hlo.Body, *state: Value) -> list[Value]:
    """`state = step(i, *state)` for each i below `count`, as a loop."""
    if count == 0 or state[0].size == 0:
        return list(state)
    return hlo.repeat(count, step, state, PIVOT)
