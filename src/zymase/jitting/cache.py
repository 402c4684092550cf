"""A function with a cache of specialisations: finds the one that holds, or traces a new one."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from typing import Any

from zymase import frontend, hlo, tracing
from zymase.errors import HostCallWarning, SourceLine, TraceError, hide_our_frames, user_line
from zymase.jitting import buckets
from zymase.jitting.attempts import Attempts
from zymase.jitting.capture import threads
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.plans import Plan, Planner
from zymase.jitting.capture.recording import Recording, record
from zymase.jitting.capture.variable import Axes
from zymase.jitting.history import History
from zymase.jitting.options import DEFAULTS, Options, applied
from zymase.jitting.specialization import Specialization
from zymase.objects import Node
from zymase.runtime import process
from zymase.tracing import Retrace, active_trace
from zymase.tracing.host import Knowledge
from zymase.tracing.regions import is_recursion
from zymase.tracing.retrace import without_retry

_KEPT_TRACES = 256
_TRACES_BEFORE_WARNING = 10


class TraceCache:
    """Inside another trace, the function is simply traced too."""

    def __init__(
        self, function: Callable[..., object], options: Options = DEFAULTS, warns: bool = False
    ) -> None:
        self._function, self._options, self._warns = function, options, warns
        self._specializations: tuple[Specialization, ...] = ()
        """Those of exact shapes, and then the buckets. Of each, the latest used comes first."""
        self._latest: Specialization | None = None
        self._buckets = buckets.Buckets()
        self._history = History()
        self._unrolled: frozenset[SourceLine] = frozenset()
        self._counting = threading.Lock()
        self._knowledge, self._is_served = Knowledge(), False
        self._warned: set[tuple[str, SourceLine | None]] = set()
        self._hits = self._misses = self._traces = self._compiles = 0

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if active_trace() is not None:
            with contextlib.nullcontext() if self._options == DEFAULTS else applied(self._options):
                return frontend.callee(self._function)(*args, **kwargs)
        try:
            if get_ident() != process.free_thread and not process.is_admitted():
                with process.admitted():
                    return TraceCache.__call__(self, *args, **kwargs)
            root, known = (args, kwargs, self._function), self._specializations
            for found in known:
                if (objects := found.match(root)) is not None:
                    if found.capacities:
                        found, objects = self._in_bucket(args, kwargs, found, objects)
                        break
                    self._hits += 1
                    if found is not self._latest:
                        self._put_first(found)
                    break
            else:
                found, objects = self._specialization_for(args, kwargs)
            try:
                return found.run(objects)
            except Retrace as retrace:
                stopped = retrace
            return self._resume(args, kwargs, found, stopped)
        except Exception as error:
            hide_our_frames(error)
            raise

    def _in_bucket(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        found: Specialization,
        objects: list[Any],
    ) -> tuple[Specialization, list[Any]]:
        """For a call that this bucket holds: it, a better one, or a program of exact shapes."""
        if buckets.are_off.get() or self._buckets.is_steady(found.lengths(objects)):
            return self._specialize(args, kwargs, is_exact=True)
        root, volume = (args, kwargs, self._function), math.prod(found.capacities)
        smaller = [x for x in self._specializations if 0 < math.prod(x.capacities or [0]) < volume]
        for other in sorted(smaller, key=lambda x: math.prod(x.capacities)):
            if (matched := other.match(root)) is not None:
                found, objects = other, matched
                break
        nanoseconds, lengths = found.program.nanoseconds, found.lengths(objects)
        if not self._buckets.suits(found.variable_axes, nanoseconds, lengths):
            return self._specialize(args, kwargs)
        self._hits += 1
        if found is not self._latest:
            self._put_first(found)
        return found, objects

    def _resume(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        found: Specialization,
        stop: Retrace,
    ) -> Any:
        """Start a call again with what its run has shown, as often as it takes."""
        attempts = Attempts(self._unrolled)
        root = (args, kwargs, self._function)
        while True:
            try:
                attempts.learn(stop, found)
                self._is_served |= attempts.is_served
                # Python will do what a rolled loop could not, or learn what was guessed.
                if attempts.unrolled > self._unrolled or {"guessed", "capacities"} & {
                    *stop.learned
                }:
                    with self._counting:
                        self._unrolled |= attempts.unrolled
                        self._specializations = tuple(
                            x for x in self._specializations if x is not found
                        )
                candidates = filter(attempts.may_try, (found, *self._specializations))
                matches = ((x, x.match(root)) for x in candidates)
                found, objects = next(
                    (pair for pair in matches if pair[1] is not None), None
                ) or self._specialize(args, kwargs, attempts, is_exact=not found.capacities)
            except Exception as error:
                raise attempts.failure(error) from error.__cause__
            found.program.is_served |= self._is_served
            try:
                result = found.run(objects, attempts.journal)
            except Retrace as retrace:
                stop = retrace
                continue
            except TraceError:
                if attempts.avoided is None:
                    raise
                raise without_retry(attempts.avoided) from None  # The loop is too long for that.
            if attempts.avoided is None:
                self._knowledge = found.knowledge
            if found in self._specializations:
                self._put_first(found)
            return result

    def _specialization_for(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[Specialization, list[Any]]:
        """One that holds, or a new one. Another thread's trace may have hidden the former."""
        args, kwargs = threads.with_originals((args, kwargs))
        with threads.LOCK:
            for found in self._specializations:
                if (objects := found.match((args, kwargs, self._function))) is not None:
                    return found, objects
        return self._specialize(args, kwargs)

    def _put_first(self, latest: Specialization) -> None:
        with self._counting:
            others = [other for other in self._specializations if other is not latest]
            kept = (latest, *others[: _KEPT_TRACES - 1])
            self._specializations = tuple(sorted(kept, key=lambda x: bool(x.capacities)))
            self._latest = latest

    def _specialize(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        attempts: Attempts | None = None,
        is_exact: bool = False,
        named: Callable[[Call], Mapping[Node, Axes]] = lambda call: {},
    ) -> tuple[Specialization, list[Any]]:
        walk = functools.partial(Call, self._function, args, kwargs)
        first = Plan(
            unrolled=self._unrolled, host=attempts.knowledge if attempts else self._knowledge
        )
        planner, dynamic = Planner(first, self._history.compare), self._options.dynamic
        if not (is_exact or dynamic is False or buckets.are_off.get()):
            planner.bucket = self._buckets.capacity
            planner.variable_axes = lambda call: self._history.variable_axes(
                call, bool(dynamic), named(call)
            )

        def attempt(plan: Plan) -> tuple[Recording, Specialization]:
            with record(walk, plan, planner, self._options) as recording:
                try:
                    return recording, Specialization(recording)
                except TraceError as error:  # A result may be unreadable after a rolled loop.
                    raise tracing.RolledLoops.current().blame(error) from error.__cause__

        with (
            hlo.rare_collections(),
            hlo.timing() as seconds,
            hlo.timed("tracing"),
            _room_for(first.host),
        ):
            recording, new = tracing.retrying(attempt, planner.first, planner.fall_back)
            new.compile(recording, seconds)
        self._history.note_traced(new.observed)
        new.program.is_served |= self._is_served
        self._buckets.nanoseconds = new.program.nanoseconds
        self._knowledge = self._knowledge.replace(exact=new.knowledge.exact)
        if attempts or is_exact:
            self._history.reason = attempts.reason if attempts else "its shapes kept coming back"
        is_miss = attempts is None and not (is_exact or new.capacities)
        with self._counting:
            self._traces += 1
            self._misses += is_miss
            self._compiles += self._history.is_new(new.program)
        if recording.is_reusable and not (attempts and attempts.avoided):
            self._put_first(new)
        for (name, line), message in new.warnings.items():
            if (name, line) not in self._warned:
                warnings.warn_explicit(message, HostCallWarning, *(line or ("<unknown>", 0)))
                self._warned.add((name, line))
        if self._warns and is_miss and self._misses == _TRACES_BEFORE_WARNING:
            message = f"{self!r} has been traced {self._traces} times, now because"
            message += (
                f" {self._history.reason}. {self._history.advice(new.knowledge.exact, dynamic)}"
            )
            warnings.warn_explicit(message, RuntimeWarning, *(user_line() or ("<unknown>", 0)))
        objects = new.with_host_values(recording.call.objects)
        recording.forget_objects()
        return new, objects


def _room_for(knowledge: Knowledge) -> contextlib.AbstractContextManager[None]:
    """Each level of a traced recursion takes many of Python's frames."""
    is_deep = any(map(is_recursion, knowledge.capacities))
    return frontend.deep_recursion() if is_deep else contextlib.nullcontext()
