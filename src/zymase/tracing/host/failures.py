"""Exceptions that the traced code raises, and that must wait until the program gets there."""

from __future__ import annotations

import dis
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from zymase import hlo
from zymase.errors import Error, line_of, located
from zymase.hlo import Array
from zymase.hlo.abi import HostCall
from zymase.libraries import is_traced_file
from zymase.tracing.checks import Handlers, uncatchable
from zymase.tracing.diagnosis import explained
from zymase.tracing.host.arguments import Freezer
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls

_OF_PYTHON = (
    *(IndexError, KeyError, NameError, UnboundLocalError),
    *(OverflowError, ZeroDivisionError, SystemExit),
)


def is_the_programs_own(error: BaseException, is_branch: bool = False) -> bool:
    """Whether Python would raise it too. Other exceptions may come from tracing, and stop it."""
    if is_branch and type(error) in _OF_PYTHON:
        return explained(error) is error
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, Error):
        return False
    code = last.tb_frame.f_code
    raises = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raises and is_traced_file(code.co_filename)


def raise_at_run_time(
    error: BaseException,
    keeps_traceback: bool = False,
    divert: Callable[[BaseException], BaseException] = lambda error: error,
) -> None:
    """Emit what raises a copy of `error`, with real values in the place of the traced ones."""
    freezer, line = Freezer(), line_of(error)
    thaw, dtypes = freezer.add(error), [x.dtype for x in freezer.operands]
    frames = error.__traceback__ if keeps_traceback else None
    cause = error.__cause__ if keeps_traceback else None
    traceback.clear_frames(error.__traceback__)
    error.__traceback__ = None

    def made(journal: Journal, arrays: Sequence[Array]) -> BaseException:
        new: BaseException = thaw(journal, iter(arrays))
        vars(new)["source_line"] = line
        if not keeps_traceback:  # The message stays the user's own, so the line goes into a note.
            new.add_note(f"  at {line}")
        if cause is not None:
            new.__cause__ = cause
        return divert(new.with_traceback(frames))

    values = [x._read() for x in freezer.operands]
    are_numbers = all(not x.shape and not hlo.is_complex(x.dtype) for x in values)
    with hlo.at_line(line):
        if are_numbers and not freezer.needs_journal:
            # A check costs less than a callback, which would keep XLA from optimising its loop.
            details = [hlo.convert(x, float if hlo.is_float(x.dtype) else int) for x in values]
            hlo.check(
                hlo.constant(True),
                lambda *found: made(
                    Journal(), [np.array(x).astype(t) for x, t in zip(found, dtypes, strict=True)]
                ),
                *details,
            )
        else:
            hlo.callback(_Raise(made), values, [])


class _Raise(HostCall):
    name = "raise"
    on_any_thread, is_shown = True, False

    def __init__(self, made: Callable[[Journal, Sequence[Array]], BaseException]) -> None:
        self._made = made

    def __call__(self, journal: Journal, operands: Sequence[Array]) -> NoReturn:
        raise self._made(journal, list(map(np.array, operands)))


def raise_from_inner_trace(error: BaseException) -> None:
    """Have the program raise `error`, which then goes on through the trace without its values."""
    if isinstance(error, Handlers.current().caught()):
        raise located(uncatchable(error, "with traced values inside a transform"), line_of(error))
    frames = error.__traceback__
    raise_at_run_time(error)
    error.args, error.__traceback__ = (), frames
    calls = HostCalls.current()
    calls.has_effects, calls.emitted = True, calls.emitted + 1
