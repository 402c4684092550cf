"""What earlier attempts have shown about host calls, and what the present trace does with that."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from types import FrameType
from typing import Any, NoReturn

from zymase.errors import SourceLine, TraceError, offset_in
from zymase.hlo import Value
from zymase.libraries import is_library_file
from zymase.objects.scopes import is_rewritten
from zymase.tracing.host.results import Expectation, Fixed, Level, Parts, Raised
from zymase.tracing.retrace import Retrace, RolledLoops
from zymase.tracing.trace import Buffer, TraceLocal, Work

Stack = Hashable
"""The user's frames at a host call. They are the same in every trace of a function."""
Key = tuple[Stack, Level, int | None]
"""With the count of earlier calls from that stack. None stands for the one that was seen last."""
Site = tuple[str, SourceLine | None]
"""The name of a function, and the user's line that calls it."""
_MOST_GUESSES = 8
_SMALL = 2**16
_CAPTURE = "zymase.jitting.capture"


class Suspended(BaseException):
    """Ends a path at a trap: the code after it can be traced only once the trap has reported."""


@dataclasses.dataclass(frozen=True)
class Knowledge:
    levels: Mapping[Stack, Level] = dataclasses.field(default_factory=dict)
    expected: Mapping[Key, Expectation] = dataclasses.field(default_factory=dict)
    on_host: frozenset[int] = frozenset()
    """The ids of the caller's lists that the function appends to."""
    in_trace: frozenset[int] = frozenset()
    """Those among them that it uses in other ways too, and that must be traced after all."""
    untraceable: Mapping[Site, str] = dataclasses.field(default_factory=dict)
    """The calls of libraries' functions that we have tried to trace in vain, and why."""
    packages_on_host: Mapping[Site, str] = dataclasses.field(default_factory=dict)
    """Likewise for installed packages, whose calls may have effects."""
    conceded: Mapping[Hashable, str] = dataclasses.field(default_factory=dict)
    """The decisions that Python makes as a last resort, each with the error that it avoids."""
    exact: Mapping[Hashable, str] = dataclasses.field(default_factory=dict)
    """The origins of the lengths that cannot stay variable, each with what needs its value."""
    capacities: Mapping[Stack, int] = dataclasses.field(default_factory=dict)
    """For the lengths that have no bound, and for recursions: the most that has been needed."""
    growing: Mapping[Stack, Any] = dataclasses.field(default_factory=dict)
    """The places that make lists whose lengths are traced, each with the form of their items."""
    plain_lists: bool = False
    """Whether such a list has led to an error."""
    merges_shapes: bool = False
    """Whether an array may have another shape on each path through a region."""

    def replace(self, **fields: Any) -> Knowledge:
        return dataclasses.replace(self, **fields)

    def needing(self, stacks: Collection[Stack], level: Level) -> Knowledge:
        higher = {stack: level for stack in stacks if self.levels.get(stack, 0) < level}
        return self.replace(levels={**self.levels, **higher})

    def conceding(self, decision: Hashable, error: BaseException) -> Knowledge:
        reason = " ".join(str(error).partition("\n  at ")[0].split("\n"))
        reason = reason if isinstance(error, TraceError) else f"{type(error).__name__}: {reason}"
        return self.replace(conceded={**self.conceded, decision: reason})

    def having_seen(self, seen: Mapping[Key, Expectation]) -> Knowledge:
        """After a run whose host calls gave these, of which the last was a trap."""
        (stack, level, _), last = [*seen.items()][-1]
        guess: dict[Key, Expectation] = {}
        if type(last.result) is not Raised:
            guess[stack, level, None] = last
        return self.needing([stack], level).replace(expected={**self.expected, **guess, **seen})

    @property
    def lasting(self) -> Knowledge:
        """The part that holds for later calls, which have other objects."""
        return self.replace(on_host=frozenset(), in_trace=frozenset())


@dataclasses.dataclass(eq=False)
class Origin:
    """One place in a trace at which a host call gives a result, and how that is used."""

    name: str
    line: SourceLine | None
    key: Key
    takes_data: bool
    """Whether an argument is computed on the device, or comes from a host call that takes one."""
    runs_once: bool
    is_inspected: bool = False
    """Whether the code does more with the result than hand it on."""
    is_handed_on: bool = False
    is_dropped: bool = False
    """Whether the code let go of the result."""
    on_first_use: Callable[[], None] | None = None

    def use(self) -> None:
        notify, self.on_first_use = self.on_first_use, None
        if notify:
            notify()

    def may_lack(self, level: Level) -> bool:
        """Whether knowing so much about the result might mend an error."""
        is_held = not (self.is_handed_on or self.is_dropped)
        if level is Level.TYPE:  # Code that inspects it asks for the type by itself.
            return is_held and not self.is_inspected and self.name != "text"
        changes = self.takes_data and level is Level.VALUE
        return (is_held or self.is_inspected) and self.runs_once and not changes


class HostCalls(TraceLocal):
    def __init__(self) -> None:
        self.knowledge = Knowledge()
        self.is_strict = False
        self.will_run = True
        """False for a module that leaves us. No trap could report from there."""
        self.ran_now = False
        """Whether a call was therefore made while tracing."""
        self.counts: Counter[Stack] = Counter()
        self.origins: list[Origin] = []
        self.assumed: dict[Key, Expectation | None] = {}
        self.warnings: dict[tuple[str, SourceLine | None], str] = {}
        self.has_effects = self.has_traps = False
        self.has_guesses = False
        """Whether the trace took a path that only the run can confirm."""
        self.emitted = self._confirmed_size = 0
        self.has_objects = False
        self.library_depth = 0
        """Above 0 while a library's source is traced. No pure call in there goes to the host."""
        self.library_sites: set[Site] = set()
        self.results: dict[Value, Origin] = {}
        """The numbers and arrays that host calls have given."""
        self.appended: weakref.WeakSet[Buffer] = weakref.WeakSet()
        """Those of the arrays of which the caller's lists have got copies."""
        self.listed: list[object] = []
        """Those among them that `Journal.append` adds, by number."""
        self.constants: list[object] = []
        """Those that some path hands on in the place of a host object. See `handle_of`."""
        self.latest: tuple[object, list[Origin]] | None = None
        """The trace of the latest callback, and the results that this may let go of."""
        self.finishers: list[Callable[[Collection[object]], None]] = []
        """Each is called when the function has returned, with the buffers that the caller gets."""

    def origin(self, name: str, line: SourceLine | None, takes_data: bool, once: bool) -> Origin:
        stack = stack_here(name)
        self.counts[stack] += 1
        key = (stack, self.knowledge.levels.get(stack, Level.NOTHING), self.counts[stack])
        self.origins.append(Origin(name, line, key, takes_data, once))
        return self.origins[-1]

    def expectation(self, key: Key, usual: Expectation | None, steers: bool) -> Expectation | None:
        """What this very call gave, or else the last one from its stack, or else what is `usual`.

        If the result `steers` Python, a loop that trusted the guess might never end, or its arrays
        might outgrow the memory. So there is none far beyond what a run has confirmed.
        """
        (stack, level, count), expected = key, self.knowledge.expected
        largest = Work.current().largest
        if key in expected or not self._confirmed_size:
            self._confirmed_size = max(largest, _SMALL)
        if key in expected:
            return expected[key]
        guess = expected.get((stack, level, None)) or usual
        steers |= guess is not None and type(guess.result) in (Fixed, Parts)
        if steers and largest > 4 * self._confirmed_size:
            return None
        if steers and count is not None and count > _MOST_GUESSES:
            seen = (n or 0 for other, _, n in expected if other == stack)
            if count > 2 * max(seen, default=0):
                return None
        return guess

    def retrace(self, knowledge: Knowledge) -> NoReturn:
        raise Retrace(RolledLoops.current().plan, host=knowledge)

    def more_cautious(self) -> Knowledge:
        """After an error that may come from knowing too little about some result."""
        for level in (Level.TYPE, Level.DISCRETE, Level.VALUE):
            stacks = [origin.key[0] for origin in self.origins if origin.may_lack(level)]
            if (knowledge := self.knowledge.needing(stacks, level)) != self.knowledge:
                return knowledge
        return self.knowledge


def stack_here(name: str) -> Stack:
    frames = users_frames(with_rewritten=True)
    return name, *((f.f_code.co_filename, f.f_lineno, offset_in(f)) for f in frames)


def users_frames(with_rewritten: bool = False) -> list[FrameType]:
    """Those inside the call that is being traced, the innermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__package__") != _CAPTURE:
        code = frame.f_code
        if not is_library_file(code.co_filename) or (with_rewritten and is_rewritten(code)):
            frames.append(frame)
        frame = frame.f_back
    return frames
