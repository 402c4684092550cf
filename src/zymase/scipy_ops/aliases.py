"""Compiled functions of other packages that mean what one of NumPy's means."""

import functools
import sys

import numpy as np

from zymase.tracing import on_first_use, register, route_of, traced_call

_BOTTLENECK = "median nanargmax nanargmin nanmax nanmean nanmedian nanmin nanstd nansum nanvar"


def _reduced(name: str, a: object, axis: int | None = None, *, ddof: int = 0) -> object:
    options = {"ddof": ddof} if name in ("nanstd", "nanvar") else {}
    return traced_call(getattr(np, name), a, axis, **options)


@on_first_use
def _register(_: object) -> None:
    for name in _BOTTLENECK.split() if (module := sys.modules.get("bottleneck.reduce")) else ():
        if not route_of(function := getattr(module, name)).port:
            register(function, port=functools.partial(_reduced, name))
