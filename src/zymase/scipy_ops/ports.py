"""Declares ports: code of ours that is traced in the place of a routine of SciPy's.

A port need not validate its arguments, nor know every option. If it raises anything, the call goes
to SciPy on the host (`frontend/library_calls.py`). So it must only never give a wrong result.
"""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from zymase import frontend
from zymase.errors import UnsupportedError
from zymase.tracing import check, on_first_use, register, sizes, value_of

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)
PORTS: dict[str, Function] = {}
"""By the name of the original, as in `scipy.signal:convolve2d`."""
_pending: dict[str, list[tuple[str, bool]]] = {}


def port(module: str, *names: str, writes: bool = False) -> Callable[[_F], _F]:
    """For these attributes of `scipy.<module>`, once that is imported. A version may lack some.

    If it `writes` to an object of SciPy's, the trace would miss what a host call does. So the
    errors of such a port are final.
    """

    def decorate(function: _F) -> _F:
        PORTS.update(dict.fromkeys((f"scipy.{module}:{name}" for name in names), function))
        _pending.setdefault(f"scipy.{module}", []).extend((name, writes) for name in names)
        return function

    return decorate


def original(module: str, name: str) -> Any:
    """SciPy's own. Its module is imported, or no port of it would have been called."""
    return operator.attrgetter(name)(sys.modules[f"scipy.{module}"])


@on_first_use
def _register(_: object) -> None:
    for home in [*_pending.keys() & sys.modules.keys()]:
        if getattr(sys.modules[home].__spec__, "_initializing", False):
            continue
        for name, writes in _pending.pop(home, ()):
            try:
                function = operator.attrgetter(name)(sys.modules[home])
            except AttributeError:
                continue
            register(function, port=PORTS[f"{home}:{name}"], may_run_on_host=not writes)


def rewritten(function: _F) -> _F:
    """Let a function of ours use `if` and `while` on traced values, as the user's code may."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        return frontend.converted(function)(*args, **kwargs)  # type: ignore[arg-type]

    return call  # type: ignore[return-value]


def needs(is_met: object, what: str) -> None:
    if not is_met:
        raise UnsupportedError(f"it compiles only with {what}")


def unless(failed: Any, problem: str) -> None:
    """A run in which this happens starts again, and leaves the whole call to SciPy from then on."""
    trap = sizes.assumed(problem, lambda: UnsupportedError(problem))
    if trap is None:
        raise UnsupportedError(f"in an earlier call, {problem}")
    check(value_of(failed), trap)
