"""Makes an adaptive method choose steps that suit the derivative too.

A solution may be trivial where its derivative is not: a system at rest, or an integrand that a
zero parameter switches off. Steps that are chosen for the value alone would then give any
derivative. So under a transform we also follow the change that one direction of all the
parameters makes, and refine where that is inaccurate.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from zymase.tracing import is_differentiating
from zymase.transforms.derivatives import jvp, stop_gradient
from zymase.transforms.implicit import closure_converted

Function = Callable[..., Any]
SLACK = 10
"""The probe's tolerance, relative to the value's. Most problems then keep their steps."""


def direction(x: Any, seed: int = 0) -> Any:
    """Of the size of `x`, with entries that no structure of a problem will cancel."""
    ranks = np.arange(1, x.size + 1).reshape(x.shape) + 0.618 * seed
    largest = np.max(np.abs(x), initial=0, where=np.isfinite(x))
    return ((1.5 + np.sin(ranks**2)) * np.where(largest > 0, largest, 1)).astype(x.dtype)


def probe(f: Function, *examples: Any) -> Function | None:
    """`changes(use, x, dx)`: the tangent of `use(f, x)`, for `dx` and a direction of f's floats."""
    if not is_differentiating.get():
        return None
    silent, floats = closure_converted(f, *examples)
    floats = stop_gradient(floats)
    directions = tuple(direction(x, n + 1) for n, x in enumerate(floats))

    def changes(use: Function, x: Any, dx: Any) -> Any:
        def used(y: Any, *given: Any) -> Any:
            return use(lambda *args: silent(*args, *given), y)

        return stop_gradient(jvp(used, (stop_gradient(x), *floats), (dx, *directions))[1])

    return changes
