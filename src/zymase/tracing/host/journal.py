"""What one call of a compiled function has done on the host so far."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from zymase.errors import TraceError
from zymase.hlo import Array
from zymase.objects import Graph, Key, is_immutable
from zymase.tracing.checks import uncatchable
from zymase.tracing.host.copies import Change, Copy
from zymase.tracing.host.results import Released, is_value
from zymase.tracing.retrace import Retrace

_MOST_BYTES = 2**28
"""Of the arrays that host calls have given. Beyond it, the call cannot be started again."""


class Entry:
    """What came of one host call."""

    __slots__ = ("changes", "error", "result", "shared", "states", "written")

    def __init__(self, result: object = None, error: BaseException | None = None) -> None:
        self.result, self.error = result, error
        self.shared: Collection[int] = ()
        self.written: Mapping[int, Array] = {}
        """The operands that it changed, by position."""
        self.changes: Sequence[tuple[Change, Collection[Key]]] = ()
        """See `changes_to`."""
        self.states: Mapping[int, object] = {}
        """Those of the random generators after it."""


NOTHING = Entry()


class Journal:
    """An attempt that follows a trap gets each entry again, in the place of making its call."""

    def __init__(self) -> None:
        self.inputs: Sequence[Any] = ()
        """The values of the host program that is `owner`."""
        self.owner: object = None
        self.objects: dict[float, object] = {}
        """By handle."""
        self.latest: dict[Hashable, tuple[float, Entry]] = {}
        self.met_mutable = False
        """Whether the arguments that are being made hold an object that may change."""
        self.copies: dict[Graph, Copy] = {}
        """The containers that were made for those arguments."""
        self.managers: list[Any] = []
        """Those of the `with` statements that the program is in."""
        self.lent: list[tuple[Callable[[], Exception], Callable[[], object]]] = []
        """For each copy that a host call has kept, an error and the test of whether it is due."""
        self._listed: dict[int, tuple[list[object], int, object]] = {}
        self._log: dict[Hashable, list[Entry]] = {}
        self._unreplayed: dict[Hashable, collections.deque[Entry]] = {}
        self._handles = self._bytes = 0

    def begin(self, owner: object, inputs: Sequence[object]) -> None:
        self.owner, self.inputs, self.objects, self.latest = owner, inputs, {}, {}
        self._unreplayed = {key: collections.deque(log) for key, log in self._log.items()}

    def keep(self, x: object) -> float:
        self._handles += 1
        self.objects[self._handles] = x
        return float(self._handles)

    def noted(self, x: object) -> object:
        self.met_mutable |= not is_immutable(x)
        return x

    def object_of(self, handle: float) -> object:
        return self.noted(self.objects[handle])

    def release(self, origin: Hashable) -> None:
        """Let go of the latest result from there. A file, say, may be waiting for that to close."""
        handle, entry = self.latest.pop(origin, (0, NOTHING))
        self.objects.pop(handle, None)
        if not is_value(entry.result):
            entry.result = Released(type(entry.result))  # Each call that took it is in the log too.

    def replayed(self, key: Hashable) -> Entry | None:
        pending = self._unreplayed.get(key)
        return pending.popleft() if pending else None

    def add(self, key: Hashable, entry: Entry, size: int = 0) -> None:
        self._bytes += size
        if self._bytes <= _MOST_BYTES:
            self._log.setdefault(key, []).append(entry)
        else:
            self._log.clear()

    def append(self, number: int, items: list[object], copy: object) -> None:
        """Add an array to a list of the caller's, and remember where."""
        self._listed[number] = items, len(items), copy
        items.append(copy)

    def replace_appended(self, number: int, result: object) -> object:
        """If the function also returns that array, the list must hold the very result."""
        items, position, copy = self._listed[number]
        if position < len(items) and items[position] is copy:
            items[position] = result
        return result

    def late_change(self) -> Exception | None:
        """After the run. Another host call or a thread may have changed a copy that was kept."""
        return next((error() for error, has_changed in self.lent if has_changed()), None)

    def ended_by(self, failure: BaseException) -> BaseException:
        """What to raise for a failed run."""
        if not isinstance(failure, Retrace):
            return self.unwound(failure)
        if self._bytes > _MOST_BYTES:
            message = (
                f"the call must be traced again, but its host calls have given over {_MOST_BYTES} "
                "bytes, too many to keep for that. Make them outside the compiled function."
            )
            return self.unwound(TraceError(f"{message} The cause: {failure.error}"))
        failure.journal = self
        return failure

    def unwound(self, error: BaseException) -> BaseException:
        """Leave the open `with` statements, as `error` would have."""
        while self.managers:
            manager = self.managers.pop()
            try:
                if type(manager).__exit__(manager, type(error), error, None):
                    error = uncatchable(error, "in a traced loop or branch")
            except Exception as another:
                error = another
        return error
