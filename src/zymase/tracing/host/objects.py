"""`HostObject`: the stand-in for an object that only the running call has."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from zymase.errors import TraceError, located
from zymase.hlo import Array, Value
from zymase.libraries import is_our_file
from zymase.objects import Absent, Kind
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.operands import wrap
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls, Origin
from zymase.tracing.host.results import Level
from zymase.tracing.host_program import Slot
from zymase.tracing.trace import Trace, active_trace, current_trace

Thaw = Callable[[Journal, Iterator[Array]], Any]


class Frozen(NamedTuple):
    """An object as it is at one point of the trace."""

    operands: Sequence[TracedArray]
    """Private copies of its traced parts."""
    thaw: Thaw
    """Makes the real object from the values of those. It holds nothing of the trace."""
    sources: Sequence[object] | None = None
    """For text that is put off, the host objects that it needs. They must live as long as it."""

    @property
    def is_handle(self) -> bool:
        return self.sources is None and len(self.operands) == 1


class HostObject:
    """What it can do is in `protocols`: mostly, make another host call."""

    __slots__ = (
        *("__weakref__", "_cls", "_frozen", "_items", "_origins", "_original"),
        *("_learned", "_on_first_use", "_state", "_trace"),
    )
    _zymase_kind = Kind.HOST
    _opaque_to_walks = True
    __array_ufunc__ = None  # So that an array's operator leaves the work to ours.

    def __init__(
        self,
        frozen: Frozen,
        cls: type | None = None,
        origins: Sequence[Origin] = (),
        original: object = Absent,
    ) -> None:
        HostCalls.current().has_objects = True
        self._frozen, self._cls, self._origins = frozen, cls, origins
        self._original: Any = original
        """The object itself, if it was there before the call. Only the host may use it."""
        self._on_first_use: Callable[[], None] | None = None
        self._learned: str | None = None
        """The text that it is, if the rest of the trace holds only for that."""
        self._items: Any = None
        """For a progress bar, what it runs over."""
        self._state: TracedArray | None = None
        """The result of the last call that gave it traced floats. A derivative depends on that."""
        self._trace: Trace | None = None
        """Set while only this stand-in refers to the real object, which then goes when it does."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def _of_handle(cls, handle: Value, kind: type | None, origins: Sequence[Origin]) -> HostObject:
        constants = HostCalls.current().constants

        def thaw(journal: Journal, arrays: Iterator[Array]) -> object:
            number = float(next(arrays))
            return constants[~int(number)] if number < 0 else journal.object_of(number)

        return cls(Frozen([wrap(handle)], thaw), kind, origins)

    @classmethod
    def _of_input(cls, original: object, as_input: Callable[[], Slot]) -> HostObject:
        """One of the call's objects. The trace holds for any other of its class."""
        program, reference = current_trace().host, _reference_to(original)
        numbers: list[int] = []

        def thaw(journal: Journal, _: object) -> object:
            if journal.owner is program:
                return journal.noted(journal.inputs[numbers[0]])
            if (found := reference()) is None:  # A pullback, say, runs in a later call.
                raise TraceError("this code uses an object that is gone. Keep that alive.")
            return journal.noted(found)

        self = cls(Frozen((), thaw), type(original), (), original)
        self._on_first_use = lambda: numbers.append(as_input().number)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Our own code tests what kind of object it has, which must not count as a use."""
        return HostObject if is_our_file(sys._getframe(1).f_code.co_filename) else self._class()

    def _class(self) -> type:
        self._need_if_unknown()
        if self._cls is None:
            message = (
                f"the class of {self._described()} depends on a traced condition. Keep a flag."
            )
            raise located(TraceError(message))
        return self._cls

    def _inspect(self, only_asks: bool = False) -> None:
        """Note that the code does more with it than hand it on.

        If it `only_asks` for a length or a truth, the host can answer whatever the object is.
        """
        calls = HostCalls.current()
        number = id(self._original) if self._cls in (list, deque) else None
        if number and number in calls.knowledge.on_host - calls.knowledge.in_trace:
            in_trace = calls.knowledge.in_trace | {number}
            calls.retrace(calls.knowledge.replace(in_trace=in_trace))
        for origin in self._origins:
            origin.is_inspected |= not only_asks
            origin.use()

    def _need(self, level: Level = Level.TYPE) -> None:
        """Trace again, to learn that much about it. Returns if there is no more to learn."""
        if active_trace() is None:
            return
        self._inspect()
        calls = HostCalls.current()
        if level > Level.TYPE or self._cls is None:
            knowledge = calls.knowledge.needing([origin.key[0] for origin in self._origins], level)
            if knowledge != calls.knowledge:
                calls.retrace(knowledge)

    def _need_if_unknown(self) -> None:
        if self._cls is None:
            self._need()

    def _concrete(self, use: str) -> Any:
        """The real object, for a `use` that cannot wait until the program runs."""
        if active_trace() is None and self._original is not Absent:
            return self._original
        self._need(Level.DISCRETE)
        message = (
            f"{self._described()} cannot be used as {use}: it exists only while the compiled "
            "function runs. Make it outside the function, and pass it in."
        )
        raise located(TraceError(message))

    def _described(self) -> str:
        kind = "the result" if self._cls is None else f"the {self._cls.__name__}"
        return f"{kind} of {self._origins[0].name}" if self._origins else kind

    def __del__(self) -> None:
        for origin in self._origins if self._frozen.sources is not None or self._trace else ():
            origin.is_dropped = sys.exception() is None  # Unwinding frames does not count.
        trace = self._trace
        if trace is None or trace is not active_trace() or trace.batched:
            return
        calls = HostCalls.current()
        if calls.latest is not None and calls.latest[0] is trace and not calls.has_traps:
            calls.latest[1].append(self._origins[0])


JOURNAL = HostObject(Frozen((), lambda journal, _: journal.noted(journal)), object)
"""Stands for that of the running call."""


def _reference_to(x: object) -> Callable[[], object]:
    """A weak one if possible, so that a trace keeps no file open."""
    try:
        return weakref.ref(x)
    except TypeError:
        return lambda: x
