"""Conversions and checks that layers share. They take plain, device and traced arrays alike."""

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo, tracing
from zymase.errors import located
from zymase.hlo import Array
from zymase.numpy_ops.common.autocast import product_dtype
from zymase.tracing import Operand


def array(x: Operand) -> Array:
    """A device or a traced array stays what it is, and passes for an ndarray from here on."""
    is_array = isinstance(x, tracing.ArrayMethods | np.ndarray | np.generic)
    return x if is_array and not tracing.is_weak(x) else tracing.traced_call(np.asarray, x)  # type: ignore[return-value]


def cast(x: Array, dtype: DTypeLike) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def floats(x: Operand) -> Array:
    """An array in which integers and bools have become float64s."""
    x = array(x)
    return x if hlo.is_inexact(x.dtype) else x.astype(np.float64)


def widened(x: Operand) -> Array:
    """Floats of at least 32 bits, in which sums and exponentials keep their digits."""
    x = floats(x)
    return cast(x, np.float32) if x.dtype.itemsize < 4 else x


def product(a: Array, b: Array) -> Array:
    """`a @ b`, which stays bfloat16 where NumPy's would become float32."""
    result: Array = a @ b
    return cast(result, product_dtype(a.dtype if a.dtype == b.dtype else result.dtype))


def affine(x: Array, weight: Array, bias: Array | None) -> Array:
    return product(x, weight) if bias is None else product(x, weight) + bias


def with_features(layer: object, x: Operand, *features: int) -> Array:
    """`x` as an array, checked to have these last axes."""
    x = array(x)
    if x.shape[-len(features) :] != features:
        expected = ", ".join(map(str, features))
        problem = f"{type(layer).__name__} takes inputs of shape (..., {expected}), not {x.shape}"
        raise located(ValueError(f"{problem}. Features and channels go on the last axis."))
    return x
