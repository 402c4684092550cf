"""`x[key]`, for reading and writing, and the positions that a mask stands for."""

import operator
from typing import Any

import numpy as np

from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.common.selection import coordinates, nonzero_in, select
from zymase.tracing import as_array, destination, implements, new_array, shape_of, value_of
from zymase.tracing.arrays.annotations import AnyArray, Operand


@implements(operator.getitem)
def getitem(a: Operand, key: object) -> AnyArray:
    return select(as_array(a), key).result()


@implements(operator.setitem)
def setitem(a: Operand, key: object, value: Operand) -> None:
    select(destination(a), key).assign(value)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Operand) -> tuple[Any, ...]:
    np.nonzero(tiny_dummy(a))  # NumPy's own error
    return tuple(map(new_array, coordinates(nonzero_in(value_of(a, bool)), shape_of(a))))


@implements(np.flatnonzero)
def flatnonzero(a: Operand) -> Any:
    return new_array(nonzero_in(value_of(a, bool)))


@implements(np.argwhere)
def argwhere(a: Operand) -> AnyArray:
    return np.stack(nonzero(np.atleast_1d(as_array(a))), -1)[:, : np.ndim(a)]
