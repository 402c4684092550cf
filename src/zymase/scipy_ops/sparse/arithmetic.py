"""Sums and products with sparse matrices."""

import functools
import operator
from typing import Any

import numpy as np

from zymase.scipy_ops.ports import Function, needs, original, port
from zymase.scipy_ops.sparse.entries import (
    Triplets,
    assembled,
    canonical,
    filled,
    holding,
    is_sparse,
    is_traced,
    methods,
    summed,
    triplets,
)
from zymase.scipy_ops.sparse.matrix import as_matrix
from zymase.scipy_ops.sparse.structure import dense
from zymase.tracing import as_array, shape_of, static, untraced


def _is_array(matrix: Any) -> bool:
    return isinstance(matrix, original("sparse", "sparray"))


def _is_scalar(x: Any) -> bool:
    return not (is_sparse(x) or isinstance(x, np.matrix) or shape_of(x))


def _mapped(function: Function, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that takes zero to zero."""
    with untraced():
        matrix = (
            matrix if is_traced(matrix) or matrix.format not in ("lil", "dok") else matrix.tocsr()
        )
    matrix = matrix if function in (operator.mul, operator.truediv) else canonical(matrix)
    return holding(filled(matrix, np.zeros), function(as_array(matrix.data), *args, **kwargs))


def _like_result(operation: Function, *operands: Any, **options: Any) -> Any:
    """An empty matrix of the class and the shape that SciPy gives."""
    with untraced():
        blanks = [type(x)(x.shape) if is_sparse(x) else x for x in operands]
        result = operation(*blanks, **options)
        return result.tocsr() if result.format == "bsr" else result


def _joined(left: Any, right: Any) -> tuple[Any, Any]:
    """The positions of all pairs of equal keys."""
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    first = np.repeat(np.arange(len(left)), counts := stops - starts)
    within = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    return first, order[starts[first] + within]


def times_dense(entries: Triplets, length: int, x: Any) -> Any:
    terms = entries.values.reshape(-1, *[1] * (x.ndim - 1)) * x[entries.columns]
    return summed((length, *x.shape[1:]), entries.rows, terms)


def _product(a: Any, b: Any) -> Any:
    if is_sparse(a) and is_sparse(b):
        like, p, q = _like_result(operator.matmul, a, b), triplets(a), triplets(b)
        i, j = _joined(p.columns, q.rows)
        return assembled(like, p.rows[i], q.columns[j], p.values[i] * q.values[j])
    if isinstance(a, np.matrix) or isinstance(b, np.matrix):
        return as_matrix(_product(*(x.A if isinstance(x, np.matrix) else x for x in (a, b))))
    if is_sparse(a):
        entries, shape, x = triplets(a), a.shape, as_array(b)
    else:
        rows, columns, values = triplets(b)
        entries, shape, x = Triplets(columns, rows, values), b.shape[::-1], as_array(a).T
    needs(x.ndim in (1, 2) and x.shape[0] == shape[1], "shapes that fit")
    return (
        times_dense(entries, shape[0], x) if is_sparse(a) else times_dense(entries, shape[0], x).T
    )


@port("sparse", *methods("multiply"))
def _elementwise(a: Any, b: Any) -> Any:
    if _is_scalar(b):
        return _mapped(operator.mul, a, b)
    x = triplets(a)
    if not is_sparse(b):
        factors = np.broadcast_to(as_array(b), a.shape)[x.rows, x.columns]
        like = _like_result(type(a).multiply, a, np.broadcast_to(0.0, shape_of(b)))
        return assembled(like, x.rows, x.columns, x.values * factors)
    needs(a.shape == b.shape, "sparse factors of one shape")
    y = triplets(b)
    i, j = _joined(*(np.ravel_multi_index(each[:2], a.shape) for each in (x, y)))
    like = _like_result(type(a).multiply, a, b)
    return assembled(like, x.rows[i], x.columns[i], x.values[i] * y.values[j])


def _sum(operation: Function, a: Any, b: Any) -> Any:
    if is_sparse(a) and is_sparse(b):
        like, x, y = _like_result(operation, a, b), triplets(a), triplets(b)
        y = y._replace(values=y.values if operation is operator.add else -y.values)
        return assembled(like, *map(np.concatenate, zip(x, y, strict=True)))
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    is_matrix = isinstance(other, np.matrix) or not _is_array(matrix)
    other = other.A if isinstance(other, np.matrix) else other
    needs(shape_of(other), "an array or a matrix as the other term")
    other = np.broadcast_to(as_array(other), matrix.shape)
    total = operation(dense(a), other) if matrix is a else operation(other, dense(b))
    return as_matrix(total) if is_matrix else total


def _star(matrix: Any, other: Any, is_reflected: bool = False) -> Any:
    if _is_scalar(other) or _is_array(matrix):
        return _elementwise(matrix, other)
    return _product(other, matrix) if is_reflected else _product(matrix, other)


def _quotient(matrix: Any, divisor: Any) -> Any:
    needs(_is_scalar(divisor), "a number as the divisor")
    return _mapped(operator.mul, matrix, np.true_divide(1, divisor))


def _power(matrix: Any, n: Any) -> Any:
    needs(static(n) > 0 and _is_scalar(n), "a positive power")
    return _mapped(operator.pow, matrix, static(n))


def _stars(matrix: Any, n: Any) -> Any:
    needs(_is_array(matrix) or operator.index(static(n)) > 1, "a power above 1")
    return (
        _power(matrix, n) if _is_array(matrix) else functools.reduce(_product, [matrix] * static(n))
    )


def _total(matrix: Any, axis: int | None = None) -> Any:
    rows, columns, values = triplets(matrix)
    if axis is None:
        return values.sum()
    kept = {0: 1, -2: 1, 1: 0, -1: 0}[static(axis)]
    sums = summed((matrix.shape[kept],), (rows, columns)[kept], values.astype(values.sum().dtype))
    return sums if _is_array(matrix) else as_matrix(sums if kept else sums[:, None])


def _mean(matrix: Any, axis: int | None = None) -> Any:
    return _total(matrix, axis) / (
        np.prod(matrix.shape).item() if axis is None else matrix.shape[axis]
    )


_METHODS: dict[str, Function] = {
    "__add__": functools.partial(_sum, operator.add),
    "__radd__": functools.partial(_sum, operator.add),
    "__sub__": functools.partial(_sum, operator.sub),
    "__rsub__": lambda matrix, other: _sum(operator.sub, other, matrix),
    "__matmul__": _product,
    "__rmatmul__": lambda matrix, other: _product(other, matrix),
    "__mul__": _star,
    "__rmul__": functools.partial(_star, is_reflected=True),
    "__truediv__": _quotient,
    "__pow__": _stars,
    "__neg__": functools.partial(_mapped, operator.neg),
    "__abs__": functools.partial(_mapped, abs),
    "astype": lambda matrix, dtype: _mapped(lambda x: x.astype(dtype), matrix),
    "conj": functools.partial(_mapped, np.conj),
    "conjugate": functools.partial(_mapped, np.conj),
    "dot": lambda matrix, x: (_elementwise if _is_scalar(x) else _product)(matrix, x),
    "mean": _mean,
    "power": _power,
    "sum": _total,
    "trace": lambda matrix, offset=0: matrix.diagonal(offset).sum(),
}
for _name, _method in _METHODS.items():
    port("sparse", *methods(_name))(_method)


@port("sparse", "kron")
def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    needs(is_sparse(A) and is_sparse(B), "sparse factors")
    x, y, (height, width) = triplets(A), triplets(B), B.shape
    rows = np.add.outer(x.rows.astype(int) * height, y.rows).ravel()
    columns = np.add.outer(x.columns.astype(int) * width, y.columns).ravel()
    like = _like_result(original("sparse", "kron"), A, B, format=format)
    return assembled(like, rows, columns, np.outer(x.values, y.values).ravel())
