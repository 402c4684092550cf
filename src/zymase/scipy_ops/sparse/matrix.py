"""`np.matrix` under a derivative. Sparse matrices give one for `todense()` and `sum(axis)`.

It computes as a 2-D array does, apart from `*` and `**`. So we compute on the array, and learn the
class and the shape of each result from the same call on real matrices.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase.objects.containers import RECORDS, Record
from zymase.scipy_ops.ports import needs
from zymase.tracing import (
    TracedArray,
    as_array,
    implements,
    is_differentiating,
    known,
    shape_of,
    traced_call,
    untraced,
)
from zymase.tracing.arrays.methods import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    takes_calls,
)


class TracedMatrix:
    __array_priority__ = 10.0
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Any) -> None:
        self.A = array
        takes_calls(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.matrix

    A1 = property(lambda self: self.A.ravel())
    H = property(lambda self: self.T.conj())
    I = property(lambda self: TracedMatrix(_inverse(self.A)))  # noqa: E741

    def __getattr__(self, name: str) -> Any:
        if name in ("getA", "getA1", "getH", "getI", "getT"):
            return lambda: getattr(self, name[3:])
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(found := getattr(self.A, name)):
            return functools.partial(
                _like_numpy, lambda x, *a, **k: getattr(x, name)(*a, **k), self
            )
        return TracedMatrix(found) if isinstance(found, TracedArray) else found

    def __len__(self) -> int:
        return len(self.A)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __float__(self) -> float:
        return float(self.A)

    def __bool__(self) -> bool:
        return bool(self.A)

    def __getitem__(self, key: object) -> Any:
        return _like_numpy(operator.getitem, self, key)

    def __setitem__(self, key: object, value: object) -> None:
        self.A[_arrays(key)] = _arrays(value)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, np.ndarray | list | tuple):
            is_number = not hasattr(other, "tocsr")
            return TracedMatrix(self.A * other if is_number else self.A @ other)
        return TracedMatrix(self.A @ np.atleast_2d(as_array(_arrays(other))))

    def __rmul__(self, other: Any) -> Any:
        return _like_numpy(np.dot, other, self)

    def __pow__(self, n: int) -> Any:
        return TracedMatrix(np.linalg.matrix_power(self.A, n))

    def __imul__(self, other: Any) -> Any:
        self.A[...] = (self * other).A
        return self

    def __ipow__(self, n: int) -> Any:
        self.A[...] = (self**n).A
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _like_numpy(function, *args, **kwargs)

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        return _like_numpy(function, *args, **kwargs)

    def _zymase_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return _like_numpy(function, *args, **kwargs)


def _inverse(a: Any) -> Any:
    return np.linalg.inv(a) if a.shape[0] == a.shape[1] else np.linalg.pinv(a)


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is dict:
        return {name: _mapped(function, item) for name, item in x.items()}
    return type(x)(_mapped(function, y) for y in x) if type(x) in (list, tuple) else function(x)


def _array(x: Any) -> Any:
    return x.A if type(x) in (TracedMatrix, np.matrix) else x


def _example(x: Any) -> Any:
    if type(x) is TracedMatrix:
        return np.eye(*x.shape, dtype=x.dtype).view(np.matrix)
    if not isinstance(x, TracedArray):
        return x.copy() if isinstance(x, np.ndarray) else x
    found = np.zeros(x.shape, x.dtype) if known(x) is None else np.array(known(x))
    return found if isinstance(x, np.ndarray) else found[()]


_arrays = functools.partial(_mapped, _array)


def _like_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    examples = _mapped(_example, (args, kwargs))
    with untraced(), np.errstate(all="ignore"):
        like = function(*examples[0], **examples[1])
    is_numpys = not getattr(function, "__module__", "").startswith("zymase.")
    run = functools.partial(traced_call, function) if is_numpys else function
    return _shaped(run(*_arrays(args), **_arrays(kwargs)), like)


def _shaped(found: Any, like: Any) -> Any:
    if isinstance(like, tuple | list):
        parts = [*map(_shaped, found if len(found) == len(like) else [found], like)]
        return getattr(type(like), "_make", type(like))(parts)
    if not isinstance(like, np.ndarray):
        return found
    needs(np.size(found) == like.size, "results of a fixed size, if an operand is an np.matrix")
    found = found if shape_of(found) == like.shape else as_array(found).reshape(like.shape)
    return TracedMatrix(found) if type(like) is np.matrix else found


def _install_operators() -> None:
    def method(ufunc: Any, order: int) -> Any:
        return lambda *operands: _like_numpy(ufunc, *operands[::order])

    def in_place(ufunc: Any) -> Any:
        return lambda self, other: (ufunc(self.A, _array(other), out=self.A), self)[1]

    plain = {**BINARY_OPERATORS, **COMPARISONS, **UNARY_OPERATORS}
    methods = {f"__{name}__": method(ufunc, 1) for name, ufunc in plain.items()}
    for name, ufunc in BINARY_OPERATORS.items():
        methods |= {f"__r{name}__": method(ufunc, -1), f"__i{name}__": in_place(ufunc)}
    for name in methods.keys() - {*vars(TracedMatrix), "__rpow__"}:
        setattr(TracedMatrix, name, methods[name])


def as_matrix(x: Any) -> TracedMatrix:
    needs(is_differentiating.get(), "results that are no np.matrix. Use arrays")
    needs(len(shape_of(x)) <= 2, "at most two axes")
    return TracedMatrix(np.atleast_2d(as_array(x)))


@implements(np.matrix)
def _matrix(data: Any, dtype: Any = None, copy: bool = True) -> TracedMatrix:
    return as_matrix(traced_call(np.array, data, dtype, copy=copy or None))


@implements(np.asmatrix)
def _asmatrix(data: Any, dtype: Any = None) -> TracedMatrix:
    return _matrix(data, dtype, False)


def _rebuilt(_: object, array: Any) -> Any:
    return TracedMatrix(array) if isinstance(array, TracedArray) else np.asmatrix(array)


_install_operators()
RECORDS[TracedMatrix] = Record(_rebuilt, "A")
