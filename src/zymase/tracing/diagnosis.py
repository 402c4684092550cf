"""Errors that Python or NumPy raise only because the code is traced, and what to say instead."""

import re

from zymase.errors import TraceError, UnsupportedError, line_of, located
from zymase.objects import Kind, kind_of
from zymase.tracing.trace import TraceLocal

PLAIN_DESTINATION = (
    "cannot write traced values into a plain NumPy array that the trace did not see being made. "
    "Copy it first, as in `a = np.array(a)`, or pass it as an argument."
)


class Deletions(TraceLocal):
    """The variables on which the paths through a region disagreed."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        """By name, why each was deleted."""
        self.why_none = ""
        """The disagreement that the latest `Maybe` stands for."""


def explained(error: BaseException) -> BaseException:
    """An error of ours that says why, if tracing has caused `error`. Otherwise `error` itself."""
    if isinstance(error.__cause__, TraceError) and "setting an array element" in str(error):
        return located(TraceError(PLAIN_DESTINATION), line_of(error))
    if isinstance(error, AttributeError) and _only_stand_in_lacks(error.obj, error.name):
        message = f"a traced value has no `.{error.name}`. Use that outside the function."
        return located(UnsupportedError(message), line_of(error))
    named = re.search(r"'(\w+)'", str(error)) if isinstance(error, NameError) else None
    if reason := named and Deletions.current().reasons.get(named[1]):
        return located(TraceError(reason), line_of(error)).with_traceback(error.__traceback__)
    return error


def _only_stand_in_lacks(x: object, name: str | None) -> bool:
    return kind_of(x) in Kind.TRACED and hasattr(x.__class__, name or "")
