"""Numba's two sides: each kernel's own source on one thread, and loops with `prange` on all.

Numba refuses the source of some kernels. Those are written again in `numba_loops`, so that it
races on every kernel.
"""

import functools
import sys
import types
from collections.abc import Callable

import numba

from benchmarks.kernels import numba_loops, numba_threads
from benchmarks.kernels.registry import Kernel


def serial(kernel: Kernel) -> Callable:
    is_refused = hasattr(numba_loops, kernel.name)
    return _jitted(numba_loops.__name__ if is_refused else kernel.function.__module__)[kernel.name]


def parallel(kernel: Kernel) -> Callable | None:
    """None where the steps depend on each other, are too short to share, or are BLAS's."""
    function = getattr(numba_threads, kernel.name, None) or getattr(numba_loops, kernel.name, None)
    if function and "prange" in _names_reached(function):
        return _jitted(function.__module__, is_parallel=True)[kernel.name]
    return None


def _names_reached(function: types.FunctionType) -> set[str]:
    names = set(function.__code__.co_names)
    helpers = (function.__globals__.get(name) for name in names)
    return names.union(*(_names_reached(f) for f in helpers if isinstance(f, types.FunctionType)))


@functools.cache
def _jitted(module: str, is_parallel: bool = False) -> dict:
    """A copy of the module's names in which every kernel and helper is under `njit`."""
    names = dict(vars(sys.modules[module]))
    for key, f in list(names.items()):
        if isinstance(f, types.FunctionType) and f.__module__.startswith(__package__):
            copy = types.FunctionType(f.__code__, names, key, f.__defaults__)
            is_threaded = is_parallel and "prange" in f.__code__.co_names
            # Without `reassoc`, Numba does not vectorise a sum.
            flags = {"reassoc", "contract", "nsz"} if is_threaded else False
            names[key] = numba.njit(copy, parallel=is_threaded, fastmath=flags, error_model="numpy")
    return names
