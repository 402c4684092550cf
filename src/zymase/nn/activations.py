"""Activations. At a kink each has the slope that PyTorch gives it."""

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

import numpy as np

from zymase import hlo
from zymase.errors import hide_our_frames, located
from zymase.hlo import Array
from zymase.nn.operands import array, cast, floats, widened
from zymase.tracing import Operand, TracedArray, new_array, value_of
from zymase.transforms.derivatives import stop_gradient

_P = ParamSpec("_P")


class _Activation(Protocol[_P]):
    def __call__(self, x: Operand, *args: _P.args, **kwargs: _P.kwargs) -> Array: ...


def _in_full_precision(function: Callable[Concatenate[Array, _P], Array]) -> _Activation[_P]:
    """Compute in at least float32, and round once to the dtype of the input."""

    @functools.wraps(function)
    def wrapper(x: Operand, *args: _P.args, **kwargs: _P.kwargs) -> Array:
        try:
            x = floats(x)
            return cast(function(widened(x), *args, **kwargs), x.dtype)
        except Exception as error:  # A second wrapper would add to the guards of every model.
            hide_our_frames(error)
            raise

    return wrapper


def relu(x: Operand) -> Array:
    """`x` where it is positive, else 0."""
    x = array(x)
    return np.where(x <= 0, 0, x)


def relu6(x: Operand) -> Array:
    """`x` clipped to between 0 and 6."""
    x = relu(x)
    return np.where(x >= 6, 6, x)


@_in_full_precision
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Any:
    """`x` where it is positive, else `negative_slope * x`."""
    return np.where(x > 0, x, negative_slope * x)


@_in_full_precision
def elu(x: Array, alpha: float = 1.0) -> Any:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


@_in_full_precision
def selu(x: Array) -> Any:
    """`elu`, scaled to keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@_in_full_precision
def tanh(x: Array) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(x)


@_in_full_precision
def sigmoid(x: Array) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    from scipy.special import expit  # Slow to import.

    return expit(x)


@_in_full_precision
def softplus(x: Array) -> Any:
    """`log(1 + exp(x))`, without overflow."""
    return np.logaddexp(x, 0)


@_in_full_precision
def log_sigmoid(x: Array) -> Any:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


@_in_full_precision
def silu(x: Array) -> Any:
    """`x * sigmoid(x)`, also named `swish`."""
    return x * sigmoid(x)


swish = silu


@_in_full_precision
def mish(x: Array) -> Any:
    """`x * tanh(softplus(x))`."""
    return x * np.tanh(softplus(x))


@_in_full_precision
def gelu(x: Array, approximate: str | bool = "none") -> Any:
    """`x` times the normal distribution function, which "tanh" or True approximates."""
    if approximate in ("tanh", True):
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))  # 1 + tanh cancels.
    if approximate not in ("none", False):
        raise located(ValueError(f'approximate must be "none" or "tanh", not {approximate!r}'))
    from scipy.special import erfc

    t = x * -math.sqrt(0.5)
    if isinstance(t, TracedArray):  # SciPy's would take float64, for digits that `t` has lost.
        return 0.5 * x * new_array(hlo.chlo("erfc", value_of(t)))
    return 0.5 * x * erfc(t)


def _shifted(x: Array, axis: int | tuple[int, ...]) -> Any:
    return x - stop_gradient(np.max(x, axis, keepdims=True, initial=-np.inf))


@_in_full_precision
def softmax(x: Array, axis: int | tuple[int, ...] = -1) -> Any:
    """`exp(x)` scaled to sum to 1 along `axis`, without overflow."""
    terms = np.exp(_shifted(x, axis))
    return terms / np.sum(terms, axis, keepdims=True)


@_in_full_precision
def log_softmax(x: Array, axis: int | tuple[int, ...] = -1) -> Any:
    """`log(softmax(x))`, without underflow."""
    x = _shifted(x, axis)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))
