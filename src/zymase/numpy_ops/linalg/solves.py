"""`np.linalg`: `solve`, `inv`, `det`, `cholesky`, `qr`. Like NumPy, they use double precision."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.linalg import LinAlgError

from zymase import hlo
from zymase.hlo import DType, Value
from zymase.hlo.composites import factorizations, solves
from zymase.hlo.composites import matrices as mx
from zymase.tracing import (
    TracedArray,
    as_array,
    check,
    dtype_of,
    implements,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Operand

_F = TypeVar("_F", bound=Callable[..., Any])


def in_double(x: Operand, dtype: DType) -> Value:
    return value_of(x, np.promote_types(dtype, np.float64))


def matrices(a: Operand, *others: Operand, square: bool = True) -> tuple[Value, DType]:
    """The stack `a` in double precision, and the dtype that it shares with the `others`."""
    shape = shape_of(a)
    if len(shape) < 2:
        raise LinAlgError(
            f"{len(shape)}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and shape[-1] != shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    dtypes = [dtype_of(x) for x in (a, *others)]
    for dtype in dtypes:
        if dtype.kind not in "biu" and dtype.char not in "fdFD":
            raise TypeError(f"array type {dtype} is unsupported in linalg")
    dtype = np.result_type(*(dtype if dtype.kind in "fc" else np.float64 for dtype in dtypes))
    return in_double(a, dtype), dtype


def rounded(x: Value, dtype: DType) -> TracedArray:
    """`x`, real or complex as it is, in the precision of `dtype`."""
    match = hlo.complex_dtype if hlo.is_complex(x.dtype) else hlo.real_dtype
    return wrap(hlo.convert(x, match(dtype)))


def named_result(name: str, values: Sequence[Value], dtype: DType) -> Any:
    """One of NumPy's named tuples."""
    return getattr(np.linalg._linalg, name)(*(rounded(x, dtype) for x in values))


def fail_where(failed: Value, message: str) -> None:
    check(failed, lambda: LinAlgError(message))


def _not_square(rows: int, columns: int) -> LinAlgError:
    return LinAlgError("Last 2 dimensions of the array must be square")


def _wrong_rows(given: int, needed: int) -> ValueError:
    return ValueError(f"the right-hand side has {given} rows, but the matrix has {needed}")


def of_any_order(function: _F) -> _F:
    """Lets a function of a square matrix, and perhaps of a right-hand side `b`, take variable ones.

    The matrix is completed by the identity and `b` by zeros, which changes no solution, factor or
    determinant.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def completed(*args: object, **kwargs: object) -> Any:
        call = signature.bind(*args, **kwargs)
        a, b = call.arguments["a"], call.arguments.get("b")
        shapes = shape_of(a), () if b is None else shape_of(b)
        if not any(map(hlo.dims.is_variable, shapes)):
            return function(*args, **kwargs)
        is_banded = call.arguments.get("assume_a") == "tridiagonal"
        if len(shapes[0]) != 2 or len(shapes[1]) > 2 or is_banded:
            hlo.dims.require_exact(shapes)
        order = sizes.common(shapes[0][0], shapes[0][1], _not_square)
        order = sizes.common(shapes[1][0], order, _wrong_rows) if shapes[1] else order
        room = (max(hlo.dims.capacity(order), 1),) * 2
        rows, columns = (hlo.iota(room, axis) for axis in (0, 1))
        is_added = hlo.eq(rows, columns) & (rows >= order)
        call.arguments["a"] = new_array(hlo.select(is_added, 1, hlo.resize(value_of(a), room)))
        if b is not None and shapes[1]:
            wide = (room[0], *map(hlo.dims.capacity, shapes[1][1:]))
            call.arguments["b"] = new_array(hlo.resize(value_of(b), wide))
        result = function(*call.args, **call.kwargs)
        if not isinstance(result, TracedArray) or not result.shape:
            return result
        shape = (order, *shapes[1][1:]) if shapes[1] else (order, order)
        return new_array(hlo.resize(value_of(result), shape))

    return cast("_F", completed)


def _regular(a: Value) -> solves.Factored:
    factored = solves.factor(a)
    fail_where(factored.is_singular, "Singular matrix")
    return factored


@implements(np.linalg.solve)
@of_any_order
def _solve(a: Operand, b: Operand) -> TracedArray:
    left, dtype = matrices(a, b)
    right, n = in_double(b, dtype), left.shape[-1]
    is_vector = right.ndim == 1
    right = hlo.reshape(right, (right.size, 1)) if is_vector else right
    if right.ndim < 2 or right.shape[-2] != n:
        raise ValueError(f"solve: the shapes {left.shape} and {shape_of(b)} do not match")
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if left.ndim == 2:  # One matrix solves for all columns of the stack at once.
        moved = hlo.move_axis(right, -2, 0)
        x = solves.solve(_regular(left), hlo.reshape(moved, (n, math.prod(moved.shape[1:]))))
        x = hlo.move_axis(hlo.reshape(x, moved.shape), 0, -2)
    else:
        parts = (hlo.broadcast_to(p, (*stack, *p.shape[left.ndim - 2 :])) for p in _regular(left))
        right = hlo.broadcast_to(right, (*stack, *right.shape[-2:]))
        x = solves.solve(solves.Factored(*parts), right)
    return rounded(hlo.reshape(x, (*stack, n)) if is_vector else x, dtype)


@implements(np.linalg.inv)
@of_any_order
def _inv(a: Operand) -> TracedArray:
    x, dtype = matrices(a)
    return rounded(solves.inverse(_regular(x)), dtype)


@implements(np.linalg.det)
@of_any_order
def _det(a: Operand) -> TracedArray:
    x, dtype = matrices(a)
    return rounded(solves.det(solves.factor(x)), dtype)


@implements(np.linalg.slogdet)
@of_any_order
def _slogdet(a: Operand) -> Any:
    x, dtype = matrices(a)
    return named_result("SlogdetResult", solves.slogdet(*solves.factor(x)), dtype)


def checked_cholesky(x: Value, *, lower: bool) -> Value:
    factor = mx.triangle(hlo.cholesky(x, lower), lower=lower)
    n = x.shape[-1]
    corner = mx.columns(mx.rows(factor, max(n - 1, 0), n), max(n - 1, 0), n)
    was_given_nan = mx.any_element(hlo.is_nan(mx.triangle(x, lower=lower)))
    failed = mx.any_element(hlo.is_nan(corner)) & ~was_given_nan
    fail_where(failed, "Matrix is not positive definite")
    return factor


@implements(np.linalg.cholesky)
@of_any_order
def _cholesky(a: Operand, /, *, upper: bool = False) -> TracedArray:
    x, dtype = matrices(a)
    return rounded(checked_cholesky(x, lower=not static(upper)), dtype)


@implements(np.linalg.qr)
def _qr(a: Operand, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode '{mode}': use 'reduced', 'complete', 'r' or 'raw'")
    x, dtype = matrices(a, square=False)
    m, n = x.shape[-2:]
    packed, taus = factorizations.householder(x)
    if mode == "raw":
        return rounded(mx.swap(packed), dtype), rounded(taus, dtype)
    q, r = factorizations.qr(x)
    if mode == "complete" and m > n:
        rest = mx.columns(factorizations.q_and_r(packed, taus, m)[0], n, m)
        q, r = hlo.concatenate([q, rest], -1), mx.resized(r, m, n)
    return rounded(r, dtype) if mode == "r" else named_result("QRResult", [q, r], dtype)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Operand, n: int) -> Any:
    base = as_array(a)
    if base.ndim < 2 or base.shape[-1] != base.shape[-2]:
        matrices(a)
    try:
        n = operator.index(static(n))
    except TypeError as error:
        raise TypeError("exponent must be an integer") from error
    if n == 0:
        return wrap(mx.identity(value_of(base), *base.shape[-2:]))
    squares: list[Any] = [base if n > 0 else _inv(base)]
    while abs(n) >> len(squares):
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, (x for i, x in enumerate(squares) if abs(n) >> i & 1))


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Any:
    left, right = as_array(a), as_array(b)
    if axes is not None:
        order = list(range(left.ndim))
        for axis in static(axes):
            order.remove(axis)
            order.append(axis)
        left = left.transpose(order)
    shape = left.shape[-(left.ndim - right.ndim) :]
    n = math.prod(shape)
    if left.size != n * n:
        raise LinAlgError(
            "Input arrays must satisfy the requirement "
            "prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return _solve(left.reshape(n, n), right.ravel()).reshape(shape)
