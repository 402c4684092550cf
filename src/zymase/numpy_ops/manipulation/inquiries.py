"""`np.shape`, `np.result_type`, `np.shares_memory` and other questions that need no values."""

import math
from typing import Any

import numpy as np

from zymase.errors import TraceError
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import axes_or_all
from zymase.numpy_ops.common.dummies import dummy_zeros, zero_like
from zymase.numpy_ops.manipulation.reshaping import kept_order
from zymase.tracing import (
    TracedArray,
    implements,
    leave_out,
    real_view,
    replace_stand_ins,
    shape_of,
    sizes,
    static,
    traced_call,
)
from zymase.tracing.arrays.annotations import Operand, Routine


@implements(np.shape)
def _shape(a: Operand) -> tuple[Any, ...]:
    return tuple(map(sizes.as_number, shape_of(a)))


@implements(np.size)
def _size(a: Operand, axis: Any = None) -> Any:
    shape, _ = shape_of(a), np.size(dummy_zeros(a), static(axis))  # NumPy's own errors
    return sizes.as_number(math.prod(shape[n] for n in axes_or_all(axis, len(shape))))


@variants(np.ndim, np.isscalar, np.iterable, np.isrealobj, np.iscomplexobj)
@variants(np.result_type, np.can_cast, np.common_type, np.finfo, np.iinfo, np.einsum_path)
def _ask_dummies(function: Routine, /, *args: object, **kwargs: object) -> object:
    return function(*replace_stand_ins(args, zero_like), **replace_stand_ins(kwargs, zero_like))


@variants(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
def _ask_about_first(function: Routine, /, a: Operand, *args: object, **kwargs: object) -> object:
    return traced_call(function, dummy_zeros(a), *static(args), **static(kwargs))


@implements(np.isfortran)
def isfortran(a: TracedArray) -> bool:
    return kept_order(a) == "F"


@variants(np.shares_memory, np.may_share_memory)
def _shares(function: Routine, a: object, b: object, /, *args: object, **kwargs: object) -> bool:
    if type(a) is not TracedArray or type(b) is not TracedArray:
        return False
    a._buffer.compared = b._buffer.compared = True
    if a._buffer is not b._buffer:
        return False
    if a._layout.shifts != b._layout.shifts:
        raise TraceError(
            "whether these views overlap depends on a traced index. Compare the indices."
        )
    anchor = np.empty(1)  # NumPy only compares addresses: it reads nothing there.
    first, second = (real_view(anchor, x._layout, x.dtype, False) for x in (a, b))
    return bool(function(first, second, *args, **kwargs))


leave_out("its answer depends on the values. Use np.result_type.", np.min_scalar_type)
