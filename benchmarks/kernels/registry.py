"""The table of kernels, and the inputs that several of them take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Kernel(NamedTuple):
    function: Callable
    make: Callable
    """Gives the function's arguments, from a random generator and the sizes."""
    small: tuple[int, ...]
    realistic: tuple[int, ...]
    is_scalar: bool = False
    """Whether its innermost Python loop works on single elements."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def label(self) -> str:
        return f"{self.name} {', '.join(map(str, self.realistic))}"

    def arguments(self, sizes: tuple[int, ...]) -> tuple:
        """New arrays at each call, with the same contents."""
        return self.make(np.random.default_rng(0), *sizes)

    def outcome(self, function: Callable, sizes: tuple[int, ...]) -> list:
        """The results of one call, and then its arguments, which it may have written."""
        args = self.arguments(sizes)
        return arrays_of(function(*args)) + arrays_of(args)


def arrays_of(results: object) -> list[np.ndarray]:
    results = results if isinstance(results, tuple) else (results,)
    return [np.asarray(x) for x in results if x is not None]


KERNELS: list[Kernel] = []


def kernel(make, small, realistic, is_scalar=False):
    def register(function):
        KERNELS.append(Kernel(function, make, small, realistic, is_scalar))
        return function

    return register


def grids(count, rank):
    """Makes a number of steps, and `count` cubes of random numbers."""
    return lambda rng, n, steps: (steps, *(rng.random([n] * rank) for _ in range(count)))


def positive_definite(rng, n):
    a = rng.random((n, n))
    return a @ a.T / n + np.eye(n)
