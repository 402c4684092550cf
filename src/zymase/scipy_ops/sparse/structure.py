"""Making, converting, indexing and stacking sparse matrices: all that only moves entries."""

import functools
import operator
from typing import Any

import numpy as np

from zymase.errors import UnsupportedError, located
from zymase.scipy_ops.ports import Function, needs, original, port
from zymase.scipy_ops.sparse.entries import (
    CLASSES,
    FORMATS,
    Numbering,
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
from zymase.tracing import Caller, as_array, is_differentiating, shape_of, static, untraced

_METHODS = """
    __getitem__ asformat diagonal getcol getrow reshape tocoo tocsc tocsr todia transpose
"""
_FUNCTIONS = "block_array block_diag bmat diags diags_array hstack spdiags tril triu vstack"


def _moving_method(name: str, matrix: Any, /, *args: object, **kwargs: Any) -> Any:
    numbering, args, kwargs = Numbering(), static(args), static(kwargs)
    numbered = numbering.of(matrix)
    with untraced():
        result = getattr(numbered, name)(*args, **kwargs)
    if result is numbered:
        return matrix
    found = numbering.looked_up(result)
    if not is_sparse(found):
        return found.copy()
    return found if name in ("reshape", "transpose") and not kwargs.get("copy") else _copy(found)


def _moving_function(name: str, blocks: Any, /, *args: object, **kwargs: Any) -> Any:
    numbering, dtype = Numbering(), kwargs.pop("dtype", None)
    numbered, args, kwargs = numbering.of(blocks), static(args), static(kwargs)
    needs(not any(isinstance(x, type | np.dtype) for x in args), "dtype= as a keyword")
    with untraced():
        result = original("sparse", name)(numbered, *args, **kwargs)
    return _copy(numbering.looked_up(result, dtype))


def _changing_method(name: str, at: int, matrix: Any, /, *args: Any, **kwargs: Any) -> None:
    """One that changes the matrix in place. The argument `at` holds the new entries."""
    _require_writable(matrix)
    numbering = Numbering()
    numbered = numbering.of(matrix)
    given = [numbering.of(x) if n == at else static(x) for n, x in enumerate(args)]
    kwargs = static(kwargs)
    with untraced():
        getattr(numbered, name)(*given, **kwargs)
    _become(matrix, numbering.looked_up(numbered, matrix.dtype))


def _require_writable(matrix: Any) -> None:
    if matrix.format not in FORMATS:
        problem = f"a {type(matrix).__name__} cannot hold traced values"
        advice = "Collect the entries, and make a matrix of (values, (rows, columns))."
        raise located(UnsupportedError(f"{problem}. {advice}"))
    if not is_traced(matrix) and id(matrix) in Caller.current().visible:
        problem = "this sparse matrix is a constant, so it cannot take traced values"
        raise located(UnsupportedError(f"{problem}. Change a copy, or pass it as an argument."))


def _become(matrix: Any, other: Any) -> None:
    contents = dict(vars(other))
    vars(matrix).clear()
    vars(matrix).update(contents)


for _name in _METHODS.split():
    port("sparse", *methods(_name))(functools.partial(_moving_method, _name))
for _name in _FUNCTIONS.split():
    port("sparse", _name)(functools.partial(_moving_function, _name))
for _name, _at in ("__setitem__", 1), ("setdiag", 0), ("resize", -1):
    port("sparse", *methods(_name), writes=True)(functools.partial(_changing_method, _name, _at))


def _scaled(operation: Function, matrix: Any, factor: Any) -> Any:
    if is_sparse(factor) or shape_of(factor):
        return NotImplemented
    _require_writable(matrix)
    matrix.data = operation(
        matrix.data if is_traced(matrix) else as_array(matrix.data).copy(), factor
    )
    return matrix


for _operation in operator.imul, operator.itruediv:
    port("sparse", *methods(f"__{_operation.__name__}__"), writes=True)(
        functools.partial(_scaled, _operation)
    )


@port("sparse", *methods("sum_duplicates", "sort_indices", "eliminate_zeros", "prune"), writes=True)
def _tidy(matrix: Any) -> None:
    """The pattern cannot depend on the values, so zeros stay."""
    _become(matrix, canonical(matrix))


@port("sparse", *methods("copy"))
def _copy(matrix: Any) -> Any:
    return holding(filled(matrix, np.zeros), matrix.data.copy())


@port("sparse", *methods("toarray"))
def dense(matrix: Any) -> Any:
    rows, columns, values = triplets(matrix)
    return summed(matrix.shape, (rows, columns), values).copy(
        "F" if matrix.format == "csc" else "C"
    )


@port("sparse", *methods("todense"))
def _todense(matrix: Any) -> Any:
    is_array = isinstance(matrix, original("sparse", "sparray"))
    return dense(matrix) if is_array else as_matrix(dense(matrix))


def _made(name: str, given: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
    cls, shape = original("sparse", name), static(shape)
    if is_sparse(given):
        needs(shape is None or tuple(shape) == given.shape, "the shape that the matrix has")
        numbering = Numbering()
        numbered = numbering.of(given)
        with untraced():
            converted = cls(numbered)
        matrix = numbering.looked_up(converted, dtype)
        return _copy(matrix) if static(copy) else matrix
    if type(given) is not tuple:  # A zero may have a slope, so every entry is stored.
        needs(is_differentiating.get(), "a fixed pattern, and not one from a dense array's values")
        values = as_array(given.A if isinstance(given, np.matrix) else given)
        needs(values.ndim == 2 and shape in (None, values.shape), "a dense matrix of its shape")
        rows, columns = np.indices(values.shape).reshape(2, -1)
        return _made(name, _made("coo_array", (values.ravel(), (rows, columns))), None, dtype)
    values, places = as_array(given[0]), static(given[1:])
    values = values.astype(dtype or values.dtype, copy=bool(static(copy)))
    are_triplets = len(given) == 2 and not name.startswith("dia")
    with untraced():
        maker = original("sparse", "coo" + name[3:]) if are_triplets else cls
        pattern = maker((np.ones(values.shape), *places), shape, copy=True)
        empty = cls(pattern.shape)
    needs(pattern.data.size == values.size, "one entry for each index")
    matrix = holding(pattern, values if values.shape == pattern.data.shape else values[None])
    if pattern.format != empty.format:
        return assembled(empty, *triplets(matrix))
    return matrix if pattern.format == "coo" else canonical(matrix)


for _name in CLASSES:
    port("sparse", _name)(functools.partial(_made, _name))
