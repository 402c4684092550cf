"""Diagonals, triangles and solves of blocks whose size is traced, as in `a[:i, :i]`."""

from typing import Any

import numpy as np

from zymase.numpy_ops.ragged.array import RaggedArray, filled, ragged, refuse, rule, unified, valid
from zymase.numpy_ops.ragged.extent import Extent
from zymase.tracing import TracedArray, name_of, new_array, traced_call
from zymase.tracing.arrays.annotations import AnyArray, Operand
from zymase.tracing.arrays.methods import Method


def _offsets(function: Method, a: RaggedArray) -> AnyArray:
    """How far each element lies above the main diagonal."""
    if a.ndim != 2:
        refuse(f"be given to {function.__name__} unless it is a matrix", a)
    pairs = zip(a.extents, a.full.shape, strict=True)
    rows, columns = (new_array((extent or Extent.whole(n)).ranks()) for extent, n in pairs)
    return RaggedArray(columns - rows[:, None], a.extents)


@rule(np.triu, np.tril)
def _triangle(function: Method, m: RaggedArray, k: Operand = 0) -> AnyArray:
    offsets = _offsets(function, m)
    return np.where(offsets >= k if function is np.triu else offsets <= k, m, np.zeros((), m.dtype))


@rule(np.trace, np.ndarray.trace)
def _trace(function: Method, a: RaggedArray, offset: int = 0) -> TracedArray:
    return np.sum(a, where=_offsets(function, a) == offset)


def _system(function: Method, a: Operand, b: Operand, labels: list[str]) -> tuple[Any, Any, Any]:
    """`a` and `b` with their rows lined up, and the extents of the solution."""
    if np.ndim(a) != 2 or np.ndim(b) not in (1, 2):
        refuse(f"be given to {name_of(function)} in a stack")
    others = ["sides"][: np.ndim(b) - 1]
    (a, b), common = unified([a, b], [labels, [labels[0], *others]], labels)
    return a, b, [common.get(name) for name in (labels[1], *others)]


def _completed(a: Operand) -> Any:
    """The identity takes the place of the rows and columns that do not count."""
    if type(a) is not RaggedArray:
        return a
    identity = np.eye(len(a.full), dtype=a.dtype)
    return np.where(new_array(valid(a.full.shape, a.extents)), a.full, identity)


@rule(np.linalg.solve, "scipy.linalg.solve", "scipy.linalg.solve_triangular")
def _solve(function: Method, a: Operand, b: Operand, *args: object, **kwargs: object) -> AnyArray:
    if kwargs.get("assume_a") == "tridiagonal" or len(args) > 4:
        refuse(f"be given to {name_of(function)} with these arguments")
    a, b, extents = _system(function, a, b, ["n", "n"])
    return ragged(traced_call(function, _completed(a), filled(b, 0), *args, **kwargs), extents)


@rule(np.linalg.inv, np.linalg.cholesky, "scipy.linalg.cholesky", np.linalg.det, np.linalg.slogdet)
def _of_a_square(function: Method, a: RaggedArray, *args: object, **kwargs: object) -> AnyArray:
    if a.ndim != 2:
        refuse(f"be given to {name_of(function)} in a stack", a)
    (square,), common = unified([a], [["n", "n"]], ["n"])
    result = traced_call(function, _completed(square), *args, **kwargs)
    is_number = function in (np.linalg.det, np.linalg.slogdet)
    return result if is_number else ragged(result, [common["n"]] * 2)


@rule(np.linalg.lstsq)
def _lstsq(function: Method, a: Operand, b: Operand, rcond: Operand | None = None) -> Any:
    """The shortest solution ignores rows and columns of zeros."""
    if rcond is not None:
        refuse("be given to numpy.linalg.lstsq with an rcond")
    a, b, extents = _system(function, a, b, ["rows", "columns"])
    x, _, rank, values = traced_call(function, filled(a, 0), filled(b, 0))
    x, (m, n) = ragged(x, extents), a.shape
    residuals = np.sum(np.abs(b - a @ x).T ** 2, -1, keepdims=np.ndim(b) == 1)
    residuals = residuals[: ((rank == n) & (m > n)) * residuals.size]
    return x, residuals, rank, values[: np.minimum(m, n)]
