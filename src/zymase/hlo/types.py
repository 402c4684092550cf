"""Tensor types, in NumPy's terms."""

import math
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from zymase.dtypes import ELEMENT_NAMES as ELEMENT_NAMES
from zymase.hlo import dims

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
"""While a function is traced, a length may also be a `dims.Dim`."""
Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool_)
INDEX: DType = np.dtype(np.int64)

ALL_ELEMENT_NAMES: dict[DType, str] = {
    **ELEMENT_NAMES,
    **{np.dtype(getattr(ml_dtypes, f"int{bits}")): f"i{bits}" for bits in (2, 4)},
    **{np.dtype(getattr(ml_dtypes, f"uint{bits}")): f"ui{bits}" for bits in (2, 4)},
    np.dtype(ml_dtypes.float4_e2m1fn): "f4E2M1FN",
    np.dtype(ml_dtypes.float8_e8m0fnu): "f8E8M0FNU",
}
"""With those that other producers' modules may use inside, mostly to store weights."""
_FLOATS = frozenset(dtype for dtype, name in ALL_ELEMENT_NAMES.items() if name[0] in "fb")
_NARROW_INTEGERS = ALL_ELEMENT_NAMES.keys() - ELEMENT_NAMES.keys() - _FLOATS


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType
    opaque: str | None = None
    """The MLIR spelling of a type that NumPy lacks (a token, a tuple). Passes only copy these."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """For variable lengths, an estimate."""
        return dims.estimate(self.size) * self.dtype.itemsize

    def __str__(self) -> str:
        return self.opaque or f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real floating type. Unlike `dtype.kind`, this knows bfloat16."""
    return dtype in _FLOATS


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Whether values of `dtype` can carry a derivative."""
    return dtype in _FLOATS or dtype.kind == "c"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in _NARROW_INTEGERS


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def complex_dtype(dtype: DType) -> DType:
    return dtype if is_complex(dtype) else np.dtype(f"c{dtype.itemsize * 2}")


def lowest(dtype: DType) -> Any:
    """The identity of `maximum`."""
    if is_integer(dtype):
        return ml_dtypes.iinfo(dtype).min
    if is_complex(dtype):
        return complex(-np.inf, -np.inf)
    return False if dtype == BOOL else -np.inf


def highest(dtype: DType) -> Any:
    """The identity of `minimum`."""
    if is_integer(dtype):
        return ml_dtypes.iinfo(dtype).max
    return True if dtype == BOOL else -lowest(dtype)
