"""A trace in progress, and the buffers whose current values it tracks."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from zymase import hlo, padding
from zymase.errors import SourceLine, TraceError, located
from zymase.hlo import Array, DType, Value
from zymase.objects import Key, Scopes
from zymase.tracing.host_program import HostProgram, Slot
from zymase.tracing.layout import Layout

_current: ContextVar[Trace | None] = ContextVar("zymase.trace", default=None)
is_differentiating: ContextVar[bool] = ContextVar("zymase.is_differentiating", default=False)
"""Whether the code that is being traced will be differentiated."""
active_trace = _current.get
_MOST_PADDED_BYTES = 2**25
TOO_LARGE = "an array that is too large at its bound"
"""As the cause of `NeedsExactSize`, it asks only for a capacity."""


def current_trace() -> Trace:
    trace = _current.get()
    assert trace is not None, "no trace is active"
    return trace


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Code in here runs as it would in another thread."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


class TraceLocal:
    """State that one part of the tracer keeps while a call is traced. Inner traces share it."""

    _opaque_to_walks = True

    @classmethod
    def current(cls) -> Self:
        """Made on first use. Outside a trace it is a new one, which is soon forgotten."""
        trace = _current.get()
        made: dict[type, Self] = {} if trace is None else trace._locals
        if cls not in made:
            made[cls] = cls()
        return made[cls]


class Work(TraceLocal):
    """How much XLA will have to compile. It decides which loops are worth rolling."""

    calls = 0.0
    """The NumPy calls that have been traced, and other work in that unit."""
    largest = 0
    """The size of the largest array so far."""

    def __init__(self) -> None:
        self.loose: set[hlo.Symbol] = set()
        """The symbols whose bounds may be far above their values, as that of a mask's count is."""

    def note_array(self, size: int, itemsize: int) -> None:
        most = hlo.dims.estimate(size)
        is_swollen = most > 8 * self.largest and most * itemsize > _MOST_PADDED_BYTES
        if is_swollen and (loose := self.loose & hlo.dims.symbols_in(size)):
            raise hlo.NeedsExactSize(*loose, cause=TOO_LARGE)
        self.largest = max(self.largest, most)


class Caller(TraceLocal):
    """The objects of the call that is being traced, as the plain function would see them."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Checks may keep this object, and must not keep the call's objects with it."""
        self.package: str | None = None
        """The compiled function's package, which is the user's even if it is installed."""
        self.scopes: Callable[[], Scopes] = Scopes
        """Makes the scopes for a walk inside the trace."""
        self.visible: set[int] = set()
        """The ids of the objects that the caller can see."""
        self.buffers: Container[Buffer] = ()
        """Those of the caller's arrays."""
        self.original: Callable[[object], object] = lambda x: None
        """The caller's container or array that this is, or is the stand-in or the copy of."""
        self.given_for: Callable[[object], object] = lambda x: None
        """The reverse of `original`."""
        self.edited: Callable[[object], tuple[dict[Key, Any], list[Key]]] = lambda x: ({}, [])
        """The items that the trace has set and removed in one of the caller's containers."""
        self.as_input: Callable[[Any], Slot] = NotImplemented
        """The slot in which each run finds that `original`."""
        self.identify: Callable[[object], int] = id
        """`id`, which for a stand-in or a copy gives that of the caller's object."""


class State(NamedTuple):
    """What a buffer holds: a traced value, contents that are known while tracing, or both."""

    value: Value | None
    known: Array | None = None
    poison: str | None = None
    """Why it holds neither: an array that it may or may not alias has been written."""


class Buffer:
    """The memory that an array and its views share."""

    __slots__ = (
        "__weakref__",
        "aliases",
        "borrowers",
        "compared",
        "dtype",
        "fix_layout",
        "layout",
        "layout_doubt",
        "line",
        "observed",
        "state",
        "trace",
        "uses",
        "version",
    )

    def __init__(self, state: State, dtype: DType, layout: Layout) -> None:
        self.trace = current_trace()
        self.state = state
        self.version = 0
        """How often the state has been replaced."""
        self.uses = 0
        """It grows whenever code looks at the contents."""
        self.borrowers: Sequence[weakref.ref[object]] = ()
        """Libraries' objects that hold the known contents, and would miss a traced write."""
        self.dtype = dtype
        self.layout = layout
        self.line: SourceLine | None = self.trace.builder.line
        self.observed = False
        """Whether the trace used the known contents, and so holds only while they stay the same."""
        self.compared = False
        """Whether the trace asked what shares this memory. Overlap then matters as for a write."""
        self.aliases: weakref.WeakKeyDictionary[Buffer, str] | None = None
        """Buffers that are this one on some paths through a branch or a loop, and why."""
        self.fix_layout: Callable[[], None] | None = None
        """If `layout` holds on only some paths, what to call before relying on it."""
        self.layout_doubt: str | None = None
        """Or, if nothing can fix it, the error for code that does rely on it."""
        self.trace.own(self)
        if layout.shape:
            Work.current().note_array(math.prod(layout.shape), dtype.itemsize)

    @property
    def is_scratch(self) -> bool:
        """Whether NumPy may write the known contents directly: nothing else accounts for them."""
        is_ours = self.trace is _current.get() or self.trace.ended
        return self.state.value is None and is_ours and not self.aliases

    def read(self) -> Value:
        value, known, poison = self.state
        self.uses += 1
        if poison is not None:
            raise located(TraceError(poison))
        trace = _current.get()
        if trace is not self.trace:
            if trace is not None and trace.is_within(self.trace):
                trace.outer_reads.add(self)
            elif known is not None and trace is not None:
                value = None
            else:
                raise self.leak_error()
        return hlo.constant(known) if value is None else value

    def write(self, value: Value) -> None:
        trace = _current.get()
        if trace is None or not trace.is_within(self.trace):
            raise self.leak_error()
        for borrower in (x for reference in self.borrowers if (x := reference()) is not None):
            problem = f"a {type(borrower).__name__} keeps this array, and would miss the write"
            raise located(TraceError(f"{problem}. Give it a copy, or make it afterwards."))
        self.need_layout()  # It has decided which arrays are views.
        self.replace(State(value))
        for other, reason in list(self.aliases.items()) if self.aliases else ():
            if trace.is_within(other.trace):
                other.replace(State(None, poison=reason))

    def replace(self, state: State) -> None:
        """Set the state, which is no write: no other buffer is poisoned."""
        trace = current_trace()
        if trace is not self.trace:
            trace.outer_writes.setdefault(self, self.state)
        self.state = state
        self.version += 1

    def need_layout(self) -> None:
        if self.fix_layout is not None:
            self.fix_layout()

    def may_alias(self, other: Buffer) -> bool:
        return other is self or (self.aliases is not None and other in self.aliases)

    def link(self, other: Buffer, reason: str) -> None:
        for a, b in ((self, other), (other, self)):
            if a.aliases is None:
                a.aliases = weakref.WeakKeyDictionary()
            a.aliases[b] = reason

    def leak_error(self) -> TraceError:
        origin = f" (made at {self.line})" if self.line else ""
        if self.trace.ended:
            problem = "leaked out of its trace, which has ended"
            advice = "Return it from the function instead of storing it on the side."
        else:
            problem = "was used outside its trace, by another thread or a callback"
            advice = "Use it only in the code that the traced function itself runs."
        return located(TraceError(f"a traced value{origin} {problem}. {advice}"))


class Lanes(NamedTuple):
    """The lanes of a `vmap`."""

    number: Value
    """Of the lane that is being traced, as a uint64."""
    total: int
    counters: set[Buffer]
    """Outer buffers that every lane may advance. The lane that gets furthest leaves its value."""


class Trace:
    """Records the NumPy calls made inside `with` into a function.

    A trace opened inside another one is a closure over it. It leaves the outer buffers as it
    found them, and reports its writes for the caller to apply. `runs_once` is False for code
    that may run any number of times: a branch or a loop's body. `batched` is for `vmap`.
    """

    def __init__(self, *, runs_once: bool = True, batched: bool = False) -> None:
        self.parent = parent = _current.get()
        self.root: Trace = parent.root if parent else self
        self.builder = hlo.Builder(closure=parent is not None)
        self.host: HostProgram = parent.host if parent else HostProgram(self.builder)
        self.runs_once: bool = runs_once and (parent is None or parent.runs_once)
        self.batched: bool = batched or (parent is not None and parent.batched)
        self.checks: bool = parent is None or parent.checks
        self.lanes: Lanes | None = None
        """Set in the trace that `vmap` itself opens."""
        self.outer_reads: set[Buffer] = set()
        self.outer_writes: dict[Buffer, State] = {}
        """The state of each written outer buffer before the first write."""
        self.final_states: dict[Buffer, State] = {}
        """The state in which the trace left each of them."""
        self._locals: dict[type, Any] = parent._locals if parent else {}
        self.stays_open = False
        """Whether the trace can be entered again after `with`, until `end`."""
        self.ended = False
        self._owned: list[weakref.ref[Buffer]] = []
        self.sizes: dict[hlo.Symbol, Buffer] = {}
        """The symbols that it has defined, each with the number that it stands for."""
        self.memo: dict[Hashable, Any] = {}
        """What holds in this trace and in those inside it."""

    def __enter__(self) -> Trace:
        self.builder.__enter__()
        self._token = _current.set(self)
        for buffer, state in self.final_states.items():
            buffer.state = state
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        self.builder.__exit__()
        for buffer, state in self.outer_writes.items():
            self.final_states[buffer], buffer.state = buffer.state, state
        if self.parent is not None:
            self.parent.outer_reads |= self.outer_reads
        if not self.stays_open:
            self.end()

    def end(self) -> None:
        self.ended, self.memo = True, {}
        for buffer in self.live_buffers():
            buffer.state = buffer.state._replace(value=None)  # Lets the module be freed.
            buffer.fix_layout = None

    def is_within(self, outer: Trace) -> bool:
        trace: Trace | None = self
        while trace is not None and trace is not outer:
            trace = trace.parent
        return trace is outer

    def knows(self, *lengths: object) -> bool:
        """Whether the variable ones among these lengths mean anything here."""
        unknown = [x for x in hlo.dims.symbols_in(lengths) - self.sizes.keys() if not x.is_named]
        return not unknown or (self.parent is not None and self.parent.knows(unknown))

    def lane_numbers(self) -> list[Value]:
        """Of each `vmap` that this trace is in."""
        outer = self.parent.lane_numbers() if self.parent and self.batched else []
        return [*outer, self.lanes.number] if self.lanes else outer

    def lanes_sharing(self, counter: Buffer) -> list[Lanes]:
        """Let the lanes of each `vmap` inside the buffer's trace advance it. Innermost first."""
        if self is counter.trace or self.parent is None:
            return []
        if self.lanes is not None:
            self.lanes.counters.add(counter)
        return [*filter(None, [self.lanes]), *self.parent.lanes_sharing(counter)]

    def own(self, buffer: Buffer) -> None:
        buffer.trace = self
        self._owned.append(weakref.ref(buffer))

    def live_buffers(self) -> list[Buffer]:
        """This trace's buffers that something still refers to."""
        return [b for ref in self._owned if (b := ref()) is not None and b.trace is self]

    def function(self, results: Sequence[Value], is_final: bool = False) -> hlo.Function:
        """What has been recorded, without this trace's symbols. See `padding.padded`."""
        sizes = {symbol: self.builder.local(x.read()) for symbol, x in self.sizes.items()}
        function = self.builder.finish(results)
        return padding.padded(function, sizes, is_final) if sizes else function

    def finish(self, results: Sequence[Value]) -> Closure:
        """End an inner trace. What it leaves behind in buffers follows `results` as results."""
        own = hlo.dims.symbols_in([x.shape for x in results]) & self.sizes.keys()
        hlo.dims.require_exact(*own, cause="a transform of a function that returns it")
        live = self.live_buffers()
        traced = [buffer for buffer in live if buffer.state.value is not None]
        poisoned = {b: b.state for b in self.outer_writes if b.state.poison}
        written = [buffer for buffer in self.outer_writes if buffer not in poisoned]
        left_behind = [buffer.read() for buffer in written + traced]
        function = self.function([*results, *left_behind])
        known = [buffer for buffer in live if buffer.state.value is None]
        return Closure(function, written, traced, known, poisoned, self.sizes)


class Closure(NamedTuple):
    """A finished inner trace. `function.captures` are the outer values that it reads."""

    function: hlo.Function
    written: list[Buffer]
    traced: list[Buffer]
    known: list[Buffer]
    poisoned: dict[Buffer, State]
    sizes: dict[hlo.Symbol, Buffer]

    def commit(self, left_behind: Sequence[Value | None]) -> None:
        """Apply the writes, and hand the inner arrays that are still in use to the current trace.

        `left_behind` are the function's extra results as computed in the current trace. An
        inner array given None counts as leaked.
        """
        trace, count = current_trace(), len(self.written)
        for buffer, value in zip(self.written, left_behind[:count], strict=True):
            buffer.replace(State(value))
        for buffer, state in self.poisoned.items():
            buffer.replace(state)
        values = dict(zip(self.traced, left_behind[count:], strict=True))
        trace.sizes |= {symbol: x for symbol, x in self.sizes.items() if values[x] is not None}
        for buffer, value in values.items():
            if value is not None and trace.knows(shape := buffer.layout.shape):
                buffer.state = State(
                    hlo.resize(value, shape) if hlo.dims.is_variable(shape) else value
                )
                trace.own(buffer)
        for buffer in self.known:
            trace.own(buffer)
