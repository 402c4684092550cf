"""NumPy calls on `DeviceArray`s outside any trace. Each runs as one executable."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zymase import runtime, tracing
from zymase.errors import TraceError, UnsupportedError, hiding_our_frames
from zymase.jitting.arrays import exchange
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.cache import TraceCache
from zymase.jitting.options import Options
from zymase.libraries import has_effects
from zymase.objects import Kind, kind_of
from zymase.runtime import Place
from zymase.tracing.arrays.methods import stand_ins

_HOST_METHODS = frozenset(getattr(np.ndarray, name) for name in ("item", "tolist", "tobytes"))
_WRITERS = (operator.setitem, np.ufunc.at, np.ndarray.resize)
"""What a read-only snapshot would not refuse, or would refuse for the wrong reason."""
_LIKE = frozenset({np.empty_like, np.full_like, np.ones_like, np.zeros_like})


@DeviceArray._handles_calls
def _dispatch(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    if tracing.active_trace():
        return tracing.dispatch(function, args, kwargs)
    if (
        function in _HOST_METHODS
        or has_effects(function)
        or exchange.is_conversion_by_scipy(function)
    ):
        return _on_host(function, args, kwargs)
    try:
        result = _compiled_call(function)(*args, **kwargs)
        return _split_like(result, args[0]) if function in _LIKE and args else result
    except (UnsupportedError, TraceError):
        if function in _WRITERS or "out" in kwargs:
            raise
    # No executable can give a result whose shape depends on values, as np.unique's does.
    given = (x for x in stand_ins((*args, *kwargs.values())) if type(x) is DeviceArray)
    result, first = _on_host(function, args, kwargs), next(given, None)
    return result if first is None else _back_on(runtime.whole_on(first.device), result)


@functools.lru_cache(maxsize=1024)
def _compiled_call(function: Callable[..., object]) -> Callable[..., Any]:
    return TraceCache(
        functools.partial(tracing.traced_call, function), Options(strict=True, dynamic=False)
    )


def _on_host(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    return function(*tracing.static(args), **tracing.static(dict(kwargs)))


def _back_on(place: Place, result: object) -> Any:
    if isinstance(result, list | tuple):
        items = [_back_on(place, item) for item in result]
        return getattr(type(result), "_make", type(result))(items)
    if kind_of(result) not in Kind.ARRAY | Kind.SCALAR:
        return result
    return DeviceArray._upload(np.asarray(result), place, isinstance(result, np.generic))


def _split_like(made: DeviceArray, like: Any) -> DeviceArray:
    """The partitioner sees no connection between the two, so it would replicate the new array."""
    follows = type(like) is DeviceArray and made.shape == like.shape
    return made._copied_to(like._spec.place) if follows and any(like.sharding) else made


for _name, _method in inspect.getmembers(DeviceArray, inspect.isfunction):
    if _name.startswith("__") or not _name.startswith("_"):
        setattr(DeviceArray, _name, hiding_our_frames(_method))
