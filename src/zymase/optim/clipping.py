"""Limits the size of gradients."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Array
from zymase.jitting.compiled import internal
from zymase.nn.naming import parameters
from zymase.nn.operands import widened
from zymase.tracing.validation import refuse
from zymase.transforms.derivatives import stop_gradient


def joint_norm(arrays: Iterable[Array]) -> Any:
    """The 2-norm of all the elements of traced arrays, scaled so that no square overflows."""
    sizes = [np.abs(x if hlo.is_complex(x.dtype) else widened(x)) for x in arrays]
    if not sizes:
        return np.float32(0)
    tiny = max(float(np.finfo(x.dtype).tiny) for x in sizes)
    largest = functools.reduce(np.maximum, (np.max(x, initial=0) for x in sizes))
    unit = stop_gradient(np.clip(largest, tiny, 1 / tiny))
    total = sum(np.sum(np.square(x / unit.astype(x.dtype))) for x in sizes)
    return unit * np.sqrt(total)


def norm_and_factor(gradients: Iterable[Array], limit: float) -> tuple[Any, Any]:
    """The joint 2-norm of traced arrays, and the Python float that brings it within `limit`."""
    norm = joint_norm(gradients)
    return norm, np.minimum(limit / (norm + 1e-6), 1).item()


@internal
def clip_grad_norm(grads: object, max_norm: float) -> Any:
    """Scale the gradients in place to a joint 2-norm of at most `max_norm`. Returns the old norm.

    `State` fields are left out.
    """
    refuse(max_norm < 0, ValueError, "max_norm must not be negative")
    arrays = parameters(grads).values()
    norm, factor = norm_and_factor(arrays, max_norm)
    for gradient in arrays:
        gradient *= factor
    return norm


@internal
def clip_grad_value(grads: object, limit: float) -> None:
    """Clip each element of the gradients, in place, to between `-limit` and `limit`."""
    refuse(limit < 0, ValueError, "limit must not be negative")
    for gradient in parameters(grads).values():
        gradient[...] = np.clip(gradient, -limit, limit)
