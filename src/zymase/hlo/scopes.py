"""State that lasts for a `with` block, such as the clock of the compiler's stages."""

import contextlib
import gc
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")
_seconds: ContextVar[dict[str, float] | None] = ContextVar("zymase.hlo.seconds", default=None)
_OBJECTS_A_COLLECTION = 200_003


@contextlib.contextmanager
def scoped(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Inside, `variable` holds `value`."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def timing() -> Iterator[dict[str, float]]:
    """Gather the seconds of the stages that run inside, by name and in the order of their start."""
    with scoped(_seconds, seconds := dict[str, float]()):
        yield seconds


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    """Count the time inside for `name`, apart from what inner stages count."""
    seconds = _seconds.get()
    if seconds is None:
        yield
        return
    seconds.setdefault(name, 0.0)
    start = time.perf_counter() - sum(seconds.values())
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - sum(seconds.values()) - start


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Compiling makes many objects that last, and the garbage collector keeps walking them all."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS_A_COLLECTION:  # An outer block or another thread has raised it.
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_A_COLLECTION:  # Else the traced code has set its own.
            gc.set_threshold(usual)
