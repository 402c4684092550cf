"""NumPy functions as differentiable ops of PyTorch and of JAX."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

__all__ = ["to_jax", "to_torch"]


def to_torch(f: _Callable[..., object]) -> _Callable[..., _Any]:
    """`f` as a function of tensors, for autograd in both modes and `torch.func`.

    `f` gets NumPy arrays of its own in place of the tensors, anywhere in its arguments.
    """
    from zymase.interop import for_torch  # PyTorch is optional.

    return for_torch.to_torch(f)


def to_jax(f: _Callable[..., object]) -> _Callable[..., _Any]:
    """`f` as a function of JAX arrays, for `jax.jit`, `jax.vmap` and derivatives in both modes.

    `f` gets NumPy arrays of its own in place of JAX's, anywhere in its arguments.
    """
    from zymase.interop import for_jax  # This registers a primitive with JAX.

    return for_jax.to_jax(f)
