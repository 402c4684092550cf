"""Exceptions, and the line of the user's code that they point to."""

import contextlib
import functools
import linecache
import opcode
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import NamedTuple, ParamSpec, TypeVar

from zymase.libraries import is_library_file, is_our_file

_P = ParamSpec("_P")
_T = TypeVar("_T")
_E = TypeVar("_E", bound=BaseException)


class Error(Exception):
    """Base class of the errors that zymase raises where NumPy would raise none."""


class TraceError(Error):
    """The function does something that a trace cannot record faithfully."""


class UnsupportedError(Error):
    """A function, keyword, dtype or op has no implementation or no rule."""


class ModuleError(Error):
    """A StableHLO module is invalid, or a compiler stage failed on it."""


class ArgumentError(TraceError, TypeError, ValueError):
    """A transform was given, or got back, a value of the wrong structure, shape or dtype."""


class HostCallWarning(UserWarning):
    """A call that takes traced values runs in Python, because it cannot be compiled."""


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {text}" if text else "")


class DerivativeLine(SourceLine):
    """The line of an op that a derivative rule has emitted for it."""


def offset_in(frame: FrameType) -> int:
    """Where the frame's instruction starts. A specialised one may point past its inline cache."""
    offset, code = frame.f_lasti, frame.f_code.co_code
    while offset > 0 and code[offset] == opcode.opmap["CACHE"]:
        offset -= 2
    return offset


def user_line() -> SourceLine | None:
    """The innermost line on the stack that the user wrote."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not is_library_file(file):
            return SourceLine(file, frame.f_lineno or 0)
        frame = frame.f_back
    return None


def located(error: _E, line: SourceLine | None = None) -> _E:
    """Add `line` (by default the user's current line) to the error's message, once."""
    line = line or user_line()
    if line is None or hasattr(error, "source_line"):
        return error
    vars(error)["source_line"] = line
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{error.args[0]}\n  at {line}",)
    else:
        error.add_note(f"  at {line}")
    return error


def with_line_as_note(error: BaseException) -> None:
    """Take out of the message what `located` put there, since the user's handler may read it."""
    suffix = f"\n  at {vars(error).get('source_line')}"
    if len(error.args) == 1 and type(text := error.args[0]) is str and text.endswith(suffix):
        error.args = (text.removesuffix(suffix),)
        error.add_note(suffix[1:])


def line_of(error: BaseException) -> SourceLine | None:
    """The innermost line of the user's in the error's traceback."""
    lines = [SourceLine(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    return next((line for line in reversed(lines) if not is_library_file(line.file)), None)


def hide_our_frames(error: BaseException) -> None:
    """Leave only the frames of the user and of other libraries in the tracebacks.

    An error that we did not raise on purpose keeps them all, since it is a fault of ours.
    """
    steps, last = [], error.__traceback__
    while last is not None:
        steps.append(last)
        last = last.tb_next
    files = [step.tb_frame.f_code.co_filename for step in steps]
    is_meant = isinstance(error, Error | OSError) or hasattr(error, "source_line")
    is_fault = isinstance(error, AssertionError) or not is_meant
    if os.environ.get("ZYMASE_TRACEBACK") == "full" or (
        files and is_our_file(files[-1]) and is_fault
    ):
        return
    for step, file in zip(reversed(steps), reversed(files), strict=True):
        if not is_our_file(file) and file != contextlib.__file__:
            last = TracebackType(last, step.tb_frame, step.tb_lasti, step.tb_lineno)
    error.__traceback__ = last
    if error.__cause__ and any(map(is_our_file, files)):
        hide_our_frames(error.__cause__)


def hiding_our_frames(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorates a function that users call."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise  # A bare `raise` adds no frame.

    return wrapper
