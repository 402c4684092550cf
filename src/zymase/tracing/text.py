"""Text that code which we cannot rewrite makes of a traced value.

Such code must get a real string, so it gets a numbered marker. A host call that takes the string
puts the real text in the marker's place.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from zymase.errors import SourceLine, TraceError, located
from zymase.libraries import is_library_file
from zymase.tracing.trace import TraceLocal, active_trace

_MARKER = re.compile("\U000f0000(\\d+)\U000f0001")  # In characters that are for private use.
_FORMATTERS = ("__str__", "__repr__", "__format__", "_format")


class TextMarkers(TraceLocal):
    def __init__(self) -> None:
        self._marked: list[tuple[object, Callable[[object], str]]] = []
        self._unfilled: dict[int, SourceLine] = {}

    @classmethod
    def of(cls, x: object, write: Callable[[Any], str], description: str) -> str:
        """What stands for `write(x)`. A library, or an error of ours, gets the description."""
        frame = sys._getframe(1)
        while (
            frame.f_back
            and frame.f_code.co_name in _FORMATTERS
            and is_library_file(frame.f_code.co_filename)
        ):
            frame = frame.f_back
        if active_trace() is None or is_library_file(frame.f_code.co_filename):
            return description
        self = cls.current()
        if write is not repr:  # A debugger asks for that.
            self._unfilled[len(self._marked)] = SourceLine(frame.f_code.co_filename, frame.f_lineno)
        self._marked.append((x, write))
        return f"\U000f0000{len(self._marked) - 1}\U000f0001"

    @staticmethod
    def are_in(x: object) -> bool:
        return type(x) is str and _MARKER.search(x) is not None

    def split(self, text: str) -> list[Any]:
        """Plain text and (value, writer) pairs, alternating."""
        parts = _MARKER.split(text)
        for number in parts[1::2]:
            self._unfilled.pop(int(number), None)
        return [self._marked[int(part)] if i % 2 else part for i, part in enumerate(parts)]

    def refuse_unfilled(self) -> None:
        """The code has done something else with a marker, and would have with the real text too."""
        for line in self._unfilled.values():
            message = (
                "this code makes text of a traced value, and does more with it than print it. "
                "That needs the function's source: put it into a file or a notebook."
            )
            raise located(TraceError(message), line)
