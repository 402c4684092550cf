"""`np.errstate(divide="raise")` and its kin, as checks at run time."""

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FrameType

import ml_dtypes
import numpy as np

from zymase import hlo
from zymase.errors import user_line
from zymase.hlo import Value
from zymase.hlo.abi import FloatError
from zymase.libraries import is_library_file
from zymase.tracing import check
from zymase.tracing.checks import FloatErrors

_POLES_AWAY_FROM_ZERO = (np.log1p, np.arctanh)
_MAY_UNDERFLOW = (np.multiply, np.divide, np.square, np.reciprocal, np.power, np.exp, np.exp2)
_IMPLEMENTATIONS = (
    "zymase.numpy_ops.",
    "zymase.scipy_ops.",
    "zymase.nn.windows",
    "zymase.random.bits",
)


error_state: Callable[[], object] = getattr(
    getattr(sys.modules["numpy._core.umath"], "_extobj_contextvar", None), "get", object
)
"""Gives the same object for as long as NumPy's settings stay. It is far faster than `np.geterr`."""


def raised_float_errors() -> list[str]:
    return [kind for kind, action in np.geterr().items() if action == "raise"]


def check_float_errors(
    ufunc: np.ufunc, operands: Sequence[Value], result: Value, mask: Value | None
) -> None:
    """Fail where NumPy would raise FloatingPointError."""
    raised, state = raised_float_errors(), FloatErrors.current()
    if ignored := {*state.raised} - {*raised}:
        state.ignored[user_line()] = ignored
    floats = [x for x in operands if hlo.is_float(x.dtype)]
    if not (raised and floats and hlo.is_float(result.dtype) and _is_users_own_call()):
        return
    infinite = ~hlo.is_finite(result) & ~hlo.is_nan(result)
    infinite &= ~_any(~hlo.is_finite(x) for x in floats)
    at_pole = _any(hlo.eq(x, 0) for x in floats) | (ufunc in _POLES_AWAY_FROM_ZERO)
    cases = {
        "divide": ("divide by zero", infinite & at_pole),
        "over": ("overflow", infinite & ~at_pole),
        "invalid": ("invalid value", hlo.is_nan(result) & ~_any(map(hlo.is_nan, floats))),
    }
    if ufunc in _MAY_UNDERFLOW:
        is_exact = _any(~hlo.is_finite(x) | hlo.eq(x, 0) for x in floats)
        is_tiny = hlo.abs_(result) < float(ml_dtypes.finfo(result.dtype).tiny)
        cases["under"] = ("underflow", is_tiny & ~is_exact)
    steps = [] if state.step is None else [hlo.full(result.shape, state.step, hlo.INDEX)]
    for kind, (what, failed) in cases.items():
        if kind in raised:
            error = FloatError(what, ufunc.__name__, len(floats), bool(steps))
            check(failed if mask is None else failed & mask, error, *floats, *steps)


def _any(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def _is_users_own_call() -> bool:
    """Our implementations of other functions compute NaNs that they then leave out."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        if str(frame.f_globals.get("__name__")).startswith(_IMPLEMENTATIONS):
            return False
        frame = frame.f_back
    return True
