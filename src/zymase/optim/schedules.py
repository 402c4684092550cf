"""Learning rates as functions of the number of updates made so far."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from zymase import frontend
from zymase.errors import hiding_our_frames
from zymase.nn.arguments import size
from zymase.objects import Static

Schedule: TypeAlias = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class _Cosine:
    peak: Static[float]
    steps: Static[int]
    final: Static[float]

    def __call__(self, step: int) -> Any:
        share = 0.5 + 0.5 * np.cos(np.pi * np.minimum(step / self.steps, 1))
        return self.final + (self.peak - self.final) * share


@dataclasses.dataclass(frozen=True)
class _Warmup:
    rate: Static[float | Schedule]
    steps: Static[int]

    def __call__(self, step: int) -> Any:
        rate = self.rate
        if callable(rate):
            rate = frontend.callee(rate)(np.maximum(step - self.steps, 0))
        return rate * np.minimum((step + 1) / self.steps, 1)


@hiding_our_frames
def cosine(peak: float, steps: int, final: float = 0.0) -> Schedule:
    """Falls along half a cosine from `peak` to `final` in `steps` updates, and stays there."""
    return _Cosine(peak, size("steps", steps), final)


@hiding_our_frames
def warmup(rate: float | Schedule, steps: int) -> Schedule:
    """Climbs to `rate` in `steps` equal steps. If `rate` is a schedule, it starts after them."""
    if steps == 0 and callable(rate):
        return rate
    return _Warmup(rate, size("steps", steps or 1))
