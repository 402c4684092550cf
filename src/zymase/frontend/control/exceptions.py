"""`try` and `with` in traced code, which must never swallow an error that tracing has caused."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from zymase import tracing
from zymase.errors import Error, with_line_as_note
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import regions
from zymase.tracing.host import Suspended

_OURS = (Error, tracing.Retrace, Suspended)
_ONLY_SETTINGS = (np.errstate, contextlib.nullcontext, warnings.catch_warnings)


@intrinsic
@contextlib.contextmanager
def catching(caught: Callable[[], object]) -> Iterator[None]:
    handlers = _handlers().enclosing
    handlers.append(caught)
    try:
        yield
    finally:
        handlers.remove(caught)  # Not always the last: a generator may have stopped in a `try`.


@intrinsic
@contextlib.contextmanager
def cleaning_up(on_host: bool = False) -> Iterator[None]:
    """Goes round the body of a `with`, and of a `try` that has a `finally`."""
    handlers = _handlers()
    handlers.cleanups += 1
    handlers.on_host += on_host
    try:
        yield
    finally:
        handlers.cleanups -= 1
        handlers.on_host -= on_host


def _handlers() -> tracing.Handlers:
    handlers = tracing.Handlers.current()
    handlers.check = regions.handled_check
    return handlers


@intrinsic
def managed(manager: Any) -> Any:
    """Goes round each item of a `with`, whose `__exit__` may be a handler."""
    kind = type(manager)
    is_manager = hasattr(kind, "__enter__") and hasattr(kind, "__exit__")
    if tracing.active_trace() is None or not is_manager or kind in _ONLY_SETTINGS:
        return manager
    if kind is contextlib.suppress:
        return _Managed(manager, catching(lambda: manager._exceptions))
    return _Managed(manager, cleaning_up(on_host=kind is tracing.HostObject))


class _Managed:
    def __init__(self, manager: Any, scope: contextlib.AbstractContextManager[None]) -> None:
        self._manager, self._scope = manager, scope

    def __enter__(self) -> Any:
        entered = self._manager.__enter__()
        self._scope.__enter__()
        return entered

    def __exit__(self, *exception: object) -> Any:
        self._scope.__exit__(None, None, None)
        return self._manager.__exit__(*exception)


@intrinsic
def if_ours() -> Any:
    """For an `except` clause: matches the exception in flight only if tracing caused it."""
    error, trace = sys.exception(), tracing.active_trace()
    ours = trace is not None and error is not None and isinstance(tracing.explained(error), _OURS)
    if trace is not None and error is not None and not ours:
        with_line_as_note(error)
    return BaseException if ours else ()


_noted: ContextVar[BaseException | None] = ContextVar("zymase.frontend.noted", default=None)


@intrinsic
@contextlib.contextmanager
def noting() -> Iterator[None]:
    """Goes just inside what could drop an exception: a `with`, or a `finally`."""
    try:
        yield
    except if_ours() as error:
        _noted.set(error)
        raise


@intrinsic
@contextlib.contextmanager
def reraising() -> Iterator[None]:
    """Goes just outside it, so that an error of tracing always gets through."""
    outer = _noted.get()
    _noted.set(None)
    try:
        yield
    except (Exception, SystemExit, Suspended):
        if _noted.get() is None:
            raise
    finally:
        dropped = _noted.get()
        _noted.set(outer)
    if dropped is not None:
        raise dropped
