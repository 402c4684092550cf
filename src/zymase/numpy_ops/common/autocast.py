"""What NumPy's functions do differently inside `train.autocast`."""

import contextlib
from collections.abc import Iterator

import numpy as np

from zymase import hlo
from zymase.hlo import DType
from zymase.tracing import TraceLocal, as_array, dtype_of, is_weak, shape_of
from zymase.tracing.arrays.annotations import Operand


class _Autocast(TraceLocal):
    dtype: DType | None = None


@contextlib.contextmanager
def computing_in(dtype: DType) -> Iterator[None]:
    state = _Autocast.current()
    outer, state.dtype = state.dtype, dtype
    try:
        yield
    finally:
        state.dtype = outer


def product_dtype(dtype: DType) -> DType:
    """The dtype in which to multiply matrices that NumPy would multiply in `dtype`."""
    narrow = _Autocast.current().dtype
    is_wider = narrow is not None and hlo.is_float(dtype) and dtype.itemsize > narrow.itemsize
    return narrow if narrow is not None and is_wider else dtype


def without_widening(inputs: tuple[Operand, ...]) -> tuple[Operand, ...]:
    """A NumPy scalar such as `np.sqrt(d)` would turn an array of narrow floats into float64."""
    if _Autocast.current().dtype is None:
        return inputs
    arrays = [dtype_of(x) for x in inputs if shape_of(x)]
    if not arrays or not all(hlo.is_float(dtype) and dtype.itemsize < 8 for dtype in arrays):
        return inputs

    def narrowed(x: Operand) -> Operand:
        is_wide = not is_weak(x) and dtype_of(x) in (np.float64, np.int64)
        return as_array(x).astype(np.float32) if is_wide else x

    return tuple(map(narrowed, inputs))
