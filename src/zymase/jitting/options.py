"""The keywords of `compile`, which also hold where the function is traced into another."""

import contextlib
import operator
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from zymase import hlo, tracing
from zymase.errors import Error, located
from zymase.passes import derivatives
from zymase.runtime import Device, Grid, find_device
from zymase.tracing.host import HostCalls

# In a module, DEFAULT means that nobody chose. A GPU treats HIGH alike.
_PRECISIONS = {None: None, "default": "HIGH", "high": "HIGH", "highest": "HIGHEST"}


class Options(NamedTuple):
    device: Device | Grid | str | None = None
    checks: bool = True
    precision: str | None = None
    tape_bytes: int | None = None
    autotune: bool = False
    strict: bool = False
    dynamic: bool | None = None
    is_profiled: bool = False


DEFAULTS = Options()
_met: ContextVar[list[Options]] = ContextVar("zymase.options")


@contextlib.contextmanager
def collecting() -> Iterator[list[Options]]:
    """Gather the options of the functions that one trace runs, the outermost first."""
    token = _met.set([])
    try:
        with derivatives.remembering_budgets():
            yield _met.get()
    finally:
        _met.reset(token)


@contextlib.contextmanager
def applied(options: Options) -> Iterator[None]:
    """Trace the code inside with these options."""
    trace, met = tracing.current_trace(), _met.get([])
    met.append(options)
    if options.device is not None:
        combined(met)  # A conflict is best reported here, at the inner call.
    tape_bytes = None if options.tape_bytes is None else operator.index(options.tape_bytes)
    outer_checks, trace.checks = trace.checks, trace.checks and options.checks
    calls = HostCalls.current()
    outer_strict, calls.is_strict = calls.is_strict, calls.is_strict or options.strict
    try:
        with derivatives.tape_budget(tape_bytes), hlo.precision(_PRECISIONS[options.precision]):
            yield
    finally:
        trace.checks, calls.is_strict = outer_checks, outer_strict


def combined(met: list[Options]) -> Options:
    """The options of the one executable that these functions become."""
    chosen = (find_device(options.device) for options in met if options.device is not None)
    first = next(chosen, None)
    others = [device for device in chosen if device != first]
    if others:
        raise located(
            Error(
                f"a function compiled for {others[0]} is called inside one for {first}, and they "
                "become one executable. Call it outside, or leave out one `device=`."
            )
        )
    return met[0]._replace(device=first, autotune=any(options.autotune for options in met))
