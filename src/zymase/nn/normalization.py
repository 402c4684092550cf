"""Normalisation layers. They take their statistics in at least float32."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zymase.errors import located
from zymase.hlo import Array
from zymase.nn import init
from zymase.nn.arguments import fraction, require_multiple, size, sizes
from zymase.nn.layer import Layer
from zymase.nn.naming import State
from zymase.nn.operands import cast, floats, widened, with_features
from zymase.objects import Static
from zymase.tracing import Operand
from zymase.transforms.derivatives import stop_gradient


class _Norm(Layer):
    eps: Static[Any]
    normalized_shape: Static[tuple[int, ...]]

    def __init__(
        self, shape: tuple[int, ...], eps: float | None, weight: bool, bias: bool, dtype: DTypeLike
    ) -> None:
        self.normalized_shape, self.eps = shape, None if eps is None else float(eps)
        self.weight = init.ones(shape, dtype=dtype) if weight else None
        self.bias = init.zeros(shape, dtype=dtype) if weight and bias else None

    def _normalized(self, x: Array) -> Any:
        raise NotImplementedError

    def _last_axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.normalized_shape), 0))

    def __call__(self, x: Operand) -> Array:
        x = floats(with_features(self, x, *self.normalized_shape))
        y: Array = self._normalized(widened(x))
        if self.weight is not None:
            y = y * widened(self.weight)
        if self.bias is not None:
            y = y + widened(self.bias)
        return cast(y, x.dtype) if self.weight is None or self.weight.dtype == x.dtype else y


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = np.mean(x, axes, keepdims=True)
    # This is the variance about any fixed centre. Its gradient needs one round of sums, not two.
    centre = stop_gradient(mean)
    return mean, np.mean(np.square(x - centre), axes, keepdims=True) - np.square(mean - centre)


def _standardized(x: Array, mean: Array, variance: Array, eps: float) -> Any:
    return (x - mean) * (1 / np.sqrt(variance + eps))


class BatchNorm(_Norm):
    """Normalises each feature over all other axes of `(batch, ..., features)`.

    Each call in training mode moves the running statistics by `momentum` towards the batch's.
    Evaluation uses them in place of the batch's.
    """

    momentum: Static[float]
    running_mean: State[Any]
    running_var: State[Any]

    def __init__(
        self,
        features: int,
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shape = (size("features", features),)
        super().__init__(shape, eps, affine, True, dtype)
        self.momentum = fraction("momentum", momentum)
        self.running_mean = widened(init.zeros(shape, dtype=dtype))
        self.running_var = widened(init.ones(shape, dtype=dtype))

    @property
    def num_features(self) -> int:
        return self.normalized_shape[0]

    def _normalized(self, x: Array) -> Any:
        if not self.training:
            return _standardized(x, self.running_mean, self.running_var, self.eps)
        count = math.prod(x.shape[:-1])
        if count < 2:
            problem = f"BatchNorm needs two or more values of each feature to train, not {x.shape}"
            advice = "Call .eval() to predict, or leave out a last batch of one (drop_last=True)."
            raise located(ValueError(f"{problem}. {advice}"))
        mean, variance = _moments(x, tuple(range(x.ndim - 1)))
        unbiased = variance * (count / (count - 1))
        for running, found in ((self.running_mean, mean), (self.running_var, unbiased)):
            running[...] = (1 - self.momentum) * running + self.momentum * found.reshape(-1)
        return _standardized(x, mean, variance, self.eps)


class LayerNorm(_Norm):
    """Normalises over the last axes, whose shape is `features`: an int or a tuple."""

    def __init__(
        self,
        features: int | Sequence[int],
        *,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(sizes("features", features, 1), eps, elementwise_affine, bias, dtype)

    def _normalized(self, x: Array) -> Any:
        return _standardized(x, *_moments(x, self._last_axes()), self.eps)


class GroupNorm(_Norm):
    """Normalises each image of `(batch, *space, channels)` over space and a group of channels."""

    num_groups: Static[int]

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        *,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__((size("num_channels", num_channels),), eps, affine, True, dtype)
        require_multiple("num_channels", num_channels, "num_groups", num_groups)
        self.num_groups = num_groups

    def _normalized(self, x: Array) -> Any:
        if x.ndim < 2:
            raise located(ValueError(f"x must be (batch, *space, channels), not {x.shape}"))
        cells, width = math.prod(x.shape[1:-1]), x.shape[-1] // self.num_groups
        groups = x.reshape(x.shape[0], cells, self.num_groups, width)
        return _standardized(groups, *_moments(groups, (1, 3)), self.eps).reshape(x.shape)


class RMSNorm(_Norm):
    """Divides by the root mean square over the last axes.

    `eps` defaults to the machine epsilon of the dtype that it computes in.
    """

    def __init__(
        self,
        features: int | Sequence[int],
        *,
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(sizes("features", features, 1), eps, elementwise_affine, False, dtype)

    def _normalized(self, x: Array) -> Any:
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        return x * (1 / np.sqrt(np.mean(np.square(x), self._last_axes(), keepdims=True) + eps))
