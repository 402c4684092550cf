"""Holds Ctrl-C back while the user's objects and NumPy's modules are being swapped and restored."""

from __future__ import annotations

import contextvars
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")


class Shield:
    """Inside `with`, Ctrl-C takes effect only during `exposed`, or else at the end."""

    def __enter__(self) -> Shield:
        self._is_exposed = False
        self._pending: list[FrameType | None] = []
        self._handler: Any = signal.getsignal(signal.SIGINT)
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self)
        return self

    def __exit__(self, *exception: object) -> None:
        if threading.current_thread() is threading.main_thread():
            installed: object = signal.getsignal(signal.SIGINT)
            if self is installed:
                signal.signal(signal.SIGINT, self._handler)
            self._is_exposed = True  # The traced code may have installed a handler that calls us.
            self._deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._pending = [frame]
        if self._is_exposed:
            self._deliver()

    def _deliver(self) -> None:
        if self._pending:
            self._handler(signal.SIGINT, self._pending.pop())

    def exposed(self, run: Callable[[], _T]) -> _T:
        """Whatever context variables an interrupt leaves set are those of a copy."""
        try:
            self._is_exposed = True
            self._deliver()
            return contextvars.copy_context().run(run)
        finally:
            self._is_exposed = False
