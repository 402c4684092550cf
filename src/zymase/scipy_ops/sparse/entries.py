"""The pattern of a sparse matrix is fixed while tracing, and only its entries are traced.

So SciPy can work out every pattern for us. To learn where an operation moves the entries, we run
it on matrices whose entries are their own *numbers*, from 1, and read those in the result.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zymase.hlo import Array
from zymase.scipy_ops.ports import needs
from zymase.scipy_ops.sparse.matrix import as_matrix
from zymase.tracing import TracedArray, as_array, known, result_type, shape_of, untraced

FORMATS = ("coo", "csc", "csr", "dia")
CLASSES = [f"{layout}_{kind}" for layout in FORMATS for kind in ("array", "matrix")]


def methods(*names: str) -> list[str]:
    return [
        f"{cls}.{name}"
        for cls in (*CLASSES, "bsr_array", "dok_array", "lil_array")
        for name in names
    ]


def is_sparse(x: object) -> bool:
    return bool(sys.modules["scipy.sparse"].issparse(x))


def is_traced(matrix: Any) -> bool:
    return isinstance(getattr(matrix, "data", None), TracedArray)


def holding(pattern: Any, data: Any) -> Any:
    needs(pattern.format in FORMATS, "the formats CSR, CSC, COO and DIA")
    new = copy.copy(pattern)
    new.data = data
    return new


def filled(matrix: Any, data: Callable[[int], Array]) -> Any:
    """A plain matrix of the same pattern, which shares no memory. `data` gets the count."""
    with untraced():
        if matrix.format not in FORMATS:
            matrix = type(matrix)(matrix).tocsr()
        return holding(matrix, data(matrix.data.size).reshape(matrix.data.shape)).copy()


def _numbered(matrix: Any, first: int = 1) -> Any:
    return filled(matrix, lambda count: np.arange(first, first + count, dtype=float))


def _taken(values: Any, positions: Array) -> Any:
    is_all = positions.shape == values.shape and np.array_equal(positions, np.arange(values.size))
    return values if is_all else as_array(values)[positions]


class Triplets(NamedTuple):
    rows: Array
    columns: Array
    values: Any


def triplets(matrix: Any) -> Triplets:
    """A position may occur several times."""
    needs(matrix.ndim == 2, "two-dimensional matrices")
    with untraced():
        found = (_numbered(matrix) if is_traced(matrix) else matrix).tocoo()
    if not is_traced(matrix):
        return Triplets(found.row.copy(), found.col.copy(), as_array(found.data.copy()))
    return Triplets(found.row, found.col, _taken(matrix.data.ravel(), found.data.astype(int) - 1))


def summed(shape: tuple[int, ...], positions: Any, values: Any) -> Any:
    """Zeros, to which each value is added at its position."""
    total = np.zeros_like(values, shape=shape)
    np.add.at(total, positions, values)
    return total


def assembled(like: Any, rows: Array, columns: Array, values: Any) -> Any:
    """A matrix of the class and the shape of `like`, with each position once and in order."""
    with untraced():
        sparse = sys.modules["scipy.sparse"]
        pattern = type(like)(
            sparse.coo_array((np.ones(len(rows)), (rows, columns)), like.shape).tocsr()
        )
        if pattern.format != "dia":
            pattern.sum_duplicates()
        else:
            pattern.data[...] = 1
        found = _numbered(pattern).tocoo()
    keys = np.ravel_multi_index((found.row, found.col), like.shape)
    order = np.argsort(keys, kind="stable")
    ranks = np.searchsorted(keys[order], np.ravel_multi_index((rows, columns), like.shape))
    positions = found.data[order[ranks]].astype(int) - 1
    if np.array_equal(positions, np.arange(pattern.data.size)):
        return holding(pattern, values.reshape(pattern.data.shape).copy())
    return holding(
        pattern, summed((pattern.data.size,), positions, values).reshape(pattern.data.shape)
    )


def canonical(matrix: Any) -> Any:
    """With no position twice. Compressed ones are sorted too, lest SciPy sort them in place."""
    with untraced():
        is_fine = matrix.format == "dia" or _numbered(matrix).has_canonical_format
    return matrix if is_fine else assembled(matrix, *triplets(matrix))


class Numbering:
    """Numbers the entries of some operands, and then finds them in a result."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._count = 0

    def of(self, x: Any) -> Any:
        """Of a matrix, an array, a number, or nested lists of those."""
        if x is None or type(x) in (list, tuple):
            return x and [self.of(item) for item in x]
        first = self._count + 1
        if is_sparse(x):
            with untraced():
                x = x if x.format in FORMATS else x.tocsr()
            x = canonical(x)
            numbers, values = _numbered(x, first), as_array(x.data)
        else:
            values = as_array(x)
            numbers = np.arange(first, first + values.size, dtype=float).reshape(shape_of(x))
            if (contents := known(x)) is not None:
                numbers[contents == 0] = 0  # SciPy stores no zeros of a dense operand.
        self._parts.append(values.ravel())
        self._count += values.size
        return numbers

    def looked_up(self, result: Any, dtype: Any = None) -> Any:
        values = np.concatenate(self._parts) if len(self._parts) > 1 else self._parts[0]
        values = values.astype(dtype or result_type(values), copy=False)
        if is_sparse(result) and result.format in ("csr", "csc"):
            with untraced():
                result.sort_indices()
        numbers = np.asarray(result.data if is_sparse(result) else result).astype(int)
        if numbers.all():
            found = _taken(values, numbers - 1)
        else:
            found = np.concatenate([np.zeros(1, values.dtype), values])[numbers]
        if isinstance(result, np.matrix):
            return as_matrix(found)
        return holding(result, found) if is_sparse(result) else found
