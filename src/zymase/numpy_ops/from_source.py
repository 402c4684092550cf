"""NumPy's functions that need no code of ours, since their own source can be traced.

These only call other NumPy functions, and decide nothing by an array's values. But no protocol
reports a call of `asarray`, or a call on a list of traced values. So we run a copy of the function
whose globals send such calls through the dispatcher.
"""

import functools
import inspect
import operator
import sys
from types import FunctionType, ModuleType

import numpy as np

from zymase.tracing import Function, implements, leave_out, traced_call

_NAMES = """
    angle astype atleast_1d atleast_2d atleast_3d copy diff dsplit dstack flip
    fliplr flipud hsplit isreal logspace matrix_transpose meshgrid outer polyadd polyder
    polyint polysub polyval rollaxis rot90 sort_complex trapezoid unstack vsplit
    fft.fftshift fft.hfft fft.ifftshift fft.ihfft
    linalg.cross linalg.diagonal linalg.matmul linalg.matrix_norm linalg.matrix_transpose
    linalg.multi_dot linalg.outer linalg.svdvals linalg.tensorinv linalg.trace linalg.vecdot
"""
_ROUTED = (np.array, np.asarray, np.asanyarray, np.broadcast, np.indices, np.matmul, np.vecdot)
"""Besides the functions that look for `__array_function__`."""


class _RoutedModule:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        return _routed(getattr(self._module, name))


def _routed(x: object) -> object:
    if callable(x) and (type(x) is type(np.sum) or x in _ROUTED):
        return functools.partial(traced_call, x)
    return _RoutedModule(x) if isinstance(x, ModuleType) else x


@functools.cache
def _routed_globals(module: ModuleType) -> dict[str, object]:
    return {name: x if name.startswith("__") else _routed(x) for name, x in vars(module).items()}


@functools.cache
def routed_copy(function: Function) -> Function:
    source = inspect.unwrap(function)
    names = _routed_globals(sys.modules[source.__globals__["__name__"]])
    copy = FunctionType(source.__code__, names, None, source.__defaults__, source.__closure__)
    copy.__kwdefaults__ = source.__kwdefaults__
    return copy


FUNCTIONS = operator.attrgetter(*_NAMES.split())(np)
for _function in FUNCTIONS:
    implements(_function)(routed_copy(_function))
for _function in (np.apply_over_axes, np.fromfunction):
    implements(_function, calls_back=True)(routed_copy(_function))
for _old, _new in ("in1d", "isin"), ("trapz", "trapezoid"):
    if _old in vars(np):  # Before NumPy 2.4.
        leave_out(f"it is deprecated. Use np.{_new}.", vars(np)[_old])
if hasattr(np, "top_k"):  # Since NumPy 2.6.
    implements(np.top_k)(routed_copy(np.top_k))
if hasattr(np, "row_stack"):  # Before NumPy 2.5.
    implements(np.row_stack)(routed_copy(np.vstack))
