"""`tqdm`. The real bar runs over numbers, in step with the loop, which can then be rolled."""

import functools
import itertools
import sys
import types
from collections.abc import Callable, Sized
from typing import Any

from zymase.tracing import HostObject, host


def _bar(
    make: Callable[..., object], iterable: Any = None, /, *args: object, **kwargs: object
) -> Any:
    iterable = kwargs.pop("iterable", iterable)
    if iterable is None or type(iterable) is HostObject:
        return host.effect(make, (iterable, *args), kwargs)
    count = len(iterable) if isinstance(iterable, Sized) else getattr(iterable, "count", None)
    bar = host.call(
        _numbers_with,
        (make, count, *args),
        kwargs,
        name="tqdm",
        returns=make if isinstance(make, type) else None,
    )
    if type(bar) is HostObject:
        bar._items = iterable
    return bar if type(bar) is HostObject else iterable


def _numbers_with(
    make: Callable[..., object], count: int | None, /, *args: object, **kwargs: object
) -> object:
    return make(itertools.count() if count is None else range(count), *args, **kwargs)


def bar_maker(
    function: Any, make_range: Callable[..., object] = range
) -> Callable[..., Any] | None:
    """Ours for `tqdm` and `trange`, from any of that package's modules."""
    is_named = isinstance(function, type | types.FunctionType)
    if not is_named or not str(function.__module__).startswith("tqdm."):
        return None
    if isinstance(function, type) and hasattr(function, "__iter__"):
        return functools.partial(_bar, function)
    if not function.__name__.endswith("range"):
        return None
    bar = sys.modules[function.__module__].tqdm
    return lambda *bounds, **options: _bar(bar, make_range(*bounds), **options)
