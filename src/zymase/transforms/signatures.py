"""Finds a call's arguments by their positions."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zymase.errors import ArgumentError, located

Function = Callable[..., Any]
Args = Sequence[object]
Keywords = Mapping[str, object]
Argnums = int | Sequence[int]


def argument_numbers(numbers: Argnums) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers if isinstance(numbers, Sequence) else [numbers]))


def positions_among(argnums: Argnums, count: int, option: str) -> list[int]:
    """The positions that `argnums`, the value of `option`, names among `count` arguments."""
    numbers = argument_numbers(argnums)
    if not all(-count <= number < count for number in numbers):
        problem = f"{option}={argnums}, but the call has {count} positional arguments"
        raise located(ArgumentError(f"{problem}. Pass those that it names by position."))
    return [number % count for number in numbers]


def by_position(function: Function, args: Args, kwargs: Keywords) -> tuple[Args, Keywords]:
    """All the arguments that can go by position, with defaults, and the other keywords given."""
    if type(function).__module__.startswith(("numpy", "builtins")) and not (
        inspect.isfunction(function) or inspect.ismethod(function)
    ):
        return args, kwargs  # Its signature, if it has one, lists `out` and the like.
    bound = inspect.signature(function).bind(*args, **kwargs)
    keywords = set(kwargs)
    bound.apply_defaults()
    return bound.args, {name: x for name, x in bound.kwargs.items() if name in keywords}
