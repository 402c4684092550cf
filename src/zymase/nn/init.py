"""Initial values of weights, whose shape is `(*window, in, out)`.

Each takes the shape, and as keywords `dtype` and `rng`: a generator of NumPy or of zymase, or a
seed. Without one the numbers differ from run to run.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from zymase import tracing
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.nn.arguments import float_dtype, source_of
from zymase.nn.operands import array, cast
from zymase.random.generator import Seed

__all__ = [
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "ones",
    "orthogonal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_Shape = Sequence[int]
_RELU_GAIN = math.sqrt(2)


@hiding_our_frames
def zeros(shape: _Shape, *, rng: Seed = None, dtype: DTypeLike = np.float32) -> Array:
    """All zeros."""
    return array(tracing.traced_call(np.zeros, shape, float_dtype(dtype)))


@hiding_our_frames
def ones(shape: _Shape, *, rng: Seed = None, dtype: DTypeLike = np.float32) -> Array:
    """All ones."""
    return array(tracing.traced_call(np.ones, shape, float_dtype(dtype)))


@hiding_our_frames
def uniform(
    shape: _Shape, bound: float = 1.0, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Uniform between `-bound` and `bound`."""
    return cast(source_of(rng).uniform(-bound, bound, shape), float_dtype(dtype))


@hiding_our_frames
def normal(
    shape: _Shape, std: float = 1.0, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Normal, with mean 0."""
    return cast(source_of(rng).normal(0.0, std, shape), float_dtype(dtype))


def _fans(shape: _Shape) -> tuple[int, int]:
    """How many inputs feed an output, and how many outputs an input feeds."""
    if len(shape) < 2 or min(shape) < 1:
        raise located(ValueError(f"expected the shape (*window, in, out), not {shape}"))
    return math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]


@hiding_our_frames
def kaiming_normal(
    shape: _Shape, gain: float = _RELU_GAIN, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Variance `gain ** 2 / fan_in` (He et al., 2015). The default gain suits `relu`."""
    return normal(shape, gain / math.sqrt(_fans(shape)[0]), rng=rng, dtype=dtype)


@hiding_our_frames
def kaiming_uniform(
    shape: _Shape, gain: float = _RELU_GAIN, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Uniform, with the variance of `kaiming_normal`."""
    return uniform(shape, gain * math.sqrt(3 / _fans(shape)[0]), rng=rng, dtype=dtype)


@hiding_our_frames
def xavier_normal(
    shape: _Shape, gain: float = 1.0, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Variance `2 * gain ** 2 / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    return normal(shape, gain * math.sqrt(2 / sum(_fans(shape))), rng=rng, dtype=dtype)


@hiding_our_frames
def xavier_uniform(
    shape: _Shape, gain: float = 1.0, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """Uniform, with the variance of `xavier_normal`."""
    return uniform(shape, gain * math.sqrt(6 / sum(_fans(shape))), rng=rng, dtype=dtype)


@hiding_our_frames
def orthogonal(
    shape: _Shape, gain: float = 1.0, *, rng: Seed = None, dtype: DTypeLike = np.float32
) -> Array:
    """As a matrix `(fan_in, out)`, its columns or else its rows are orthonormal, times `gain`."""
    rows, columns = _fans(shape)[0], shape[-1]
    tall = source_of(rng).normal(size=(max(rows, columns), min(rows, columns)))
    q, r = np.linalg.qr(tall)
    q = gain * q * np.sign(np.diagonal(r))  # The signs make every rotation as likely.
    matrix: Array = q if rows >= columns else q.T
    return matrix.reshape(shape).astype(float_dtype(dtype), order="C")
