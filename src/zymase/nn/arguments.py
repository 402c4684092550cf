"""Reads and checks the arguments that layers and initialisers are made with."""

import operator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo, tracing
from zymase.errors import located
from zymase.random import Generator, default_rng
from zymase.random.generator import Seed


def source_of(rng: Seed) -> Any:
    """A generator with NumPy's methods, which outside a trace draws NumPy arrays."""
    if tracing.active_trace() and isinstance(rng, Generator | tracing.TracedArray):
        return default_rng(rng)
    seed = int(rng.integers(2**63)) if isinstance(rng, Generator) else rng
    try:
        return tracing.traced_call(np.random.default_rng, seed)
    except (TypeError, ValueError):
        advice = "Pass a generator such as np.random.default_rng(0), or a seed."
        raise located(TypeError(f"rng cannot be {rng!r}. {advice}")) from None


def float_dtype(dtype: DTypeLike) -> hlo.DType:
    found = np.dtype(dtype)
    if not hlo.is_inexact(found):
        raise located(TypeError(f"parameters must have a floating dtype, not {found}"))
    return found


def size(name: str, given: SupportsIndex) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise located(TypeError(f"{name} must be an int, not {given!r}")) from None
    if number < 1:
        raise located(ValueError(f"{name} must be at least 1, not {number}"))
    return number


def sizes(name: str, given: Any, axes: int) -> tuple[int, ...]:
    """The sizes in a sequence, or one size repeated for `axes` axes."""
    found = tuple(size(name, n) for n in (given if np.ndim(given) else [given] * axes))
    if not found:
        raise located(ValueError(f"{name} must not be empty"))
    return found


def require_multiple(name: str, number: int, divisor_name: str, divisor: int) -> None:
    if number % size(divisor_name, divisor):
        raise located(ValueError(f"{divisor_name}={divisor} must divide {name}={number}"))


def fraction(name: str, given: object) -> float:
    if not isinstance(given, int | float | np.number) or not 0 <= float(given) <= 1:
        raise located(ValueError(f"{name} must be a number from 0 to 1, not {given!r}"))
    return float(given)
