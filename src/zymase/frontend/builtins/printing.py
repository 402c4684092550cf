"""`warnings.warn` in traced code. `print` is a host call like any other."""

import sys
import traceback
import warnings
from typing import Any

from zymase import tracing
from zymase.errors import SourceLine
from zymase.libraries import is_our_file
from zymase.tracing import host


def _warn(message: object, category: Any = None, stacklevel: int = 1, **options: object) -> None:
    """The line to blame is found now, since the user's frames are gone when the program runs."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    outer = (frame for frame in frames if not is_our_file(frame.f_code.co_filename))
    # A function that we have split into blocks has several frames, and the first has its line.
    starts, is_start = [], True
    for frame in outer:
        starts += [frame] * is_start
        is_start = not frame.f_code.co_name.startswith("_zy")
    frame = starts[min(max(stacklevel, 1), len(starts)) - 1]
    warn = _Warner(SourceLine(frame.f_code.co_filename, frame.f_lineno), frame.f_globals)
    host.call(warn, [message, category], name="warnings.warn", is_sink=True)


class _Warner:
    _opaque_to_walks = True

    def __init__(self, line: SourceLine, names: dict[str, Any]) -> None:
        self._line, self._names = line, names

    def __call__(self, message: Any, category: Any) -> None:
        category = type(message) if isinstance(message, Warning) else category or UserWarning
        module, registry = (
            self._names.get("__name__"),
            self._names.setdefault("__warningregistry__", {}),
        )
        warnings.warn_explicit(message, category, *self._line, module, registry)


tracing.register(warnings.warn, replacement=_warn)
