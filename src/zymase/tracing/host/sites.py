"""A host call in the running program."""

from __future__ import annotations

import ast
import functools
import gc
import types
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from zymase.errors import TraceError, located, user_line
from zymase.hlo import Array
from zymase.hlo.abi import HostCall
from zymase.libraries import has_effects
from zymase.objects import (
    Graph,
    Key,
    Kind,
    generator_state,
    is_immutable,
    same_atom,
    set_generator_state,
)
from zymase.tracing.host import results
from zymase.tracing.host.copies import Change, Copy, Part, Shared, changes_to
from zymase.tracing.host.journal import NOTHING, Entry, Journal
from zymase.tracing.host.knowledge import Origin, users_frames
from zymase.tracing.host.objects import Thaw
from zymase.tracing.host.results import Expectation, Level, Raised
from zymase.tracing.retrace import Retrace

_MOST_CHANGES = 1000
Caller = Callable[[Callable[..., object], Sequence[object], Mapping[str, object]], object]


class Site(HostCall):
    """Makes the call, or finds it in the journal, and traps unless it comes out as expected."""

    def __init__(self, origin: Origin, thaw: Thaw, method: str | None) -> None:
        self.name, self._origin, self._thaw, self._method = origin.name, origin, thaw, method
        self._name = origin.name.rpartition(".")[2]  # A later trace may know the owner's class.
        self._from_the_users_line = _caller()
        self.expected: Expectation | None = Expectation(None)
        """None for a trap that always fires."""
        self.is_sink = False
        """Whether it only shows its arguments. It gives None, and changes none of them."""
        self.may_be_pure = False
        self.arrays: Sequence[int] = ()
        """The operands that it could write to or keep."""
        self.written_later: Sequence[int] = ()
        self.used_later: Sequence[int] = ()
        self.structures: Sequence[Graph] = ()
        """The arguments whose containers it could change."""
        self.shared: Sequence[Shared] = ()
        self.generators: Sequence[int] = ()
        """The inputs that it might draw from, and that a new attempt puts back."""
        self.handled: tuple[Any, ...] = ()
        """The exceptions for which the traced code has more to do."""
        self.releases: list[Origin] = []
        self.polymorphic: Callable[[BaseException], BaseException] = lambda error: error

    def __call__(self, journal: Journal, operands: Sequence[Array]) -> Sequence[Array | float]:
        entry = self._entry(journal, operands)
        found = self._results(journal, entry, operands)
        for origin in self.releases:
            journal.release(origin)
        return found

    def _entry(self, journal: Journal, operands: Sequence[Array]) -> Entry:
        key, journal.met_mutable, journal.copies = (self._origin.line, self._name), False, {}
        copies = list(map(np.array, operands))  # XLA's memory is valid only during the callback.
        call = self._thaw(journal, iter(copies))
        entry = None
        if self.may_be_pure and not journal.met_mutable and self._is_pure(call[0]):
            entry = self._make(journal, call, copies, operands)
            if entry.error is not None or (results.is_value(entry.result) and not entry.shared):
                return entry
        if logged := journal.replayed(key):
            for number, state in logged.states.items():
                set_generator_state(journal.inputs[number], state)
            return logged
        entry = entry or self._make(journal, call, copies, operands)
        size = getattr(entry.result, "nbytes", 0) if type(entry.result) is np.ndarray else 0
        journal.add(key, entry, size + sum(x.nbytes for x in entry.written.values()))
        return entry

    def _is_pure(self, function: object) -> bool:
        return self._method is None or not has_effects(getattr(function, self._method, len))

    def _make(
        self, journal: Journal, call: list[Any], copies: list[Array], operands: Sequence[Array]
    ) -> Entry:
        """Empties `call` and `copies`, to see what the callee holds on to."""
        finish = self._watch(journal) if self.structures or self.shared else tuple
        held: list[object] = []
        try:
            function = call[0] if self._method is None else getattr(call[0], self._method)
            held.append(self._from_the_users_line(function, call[1], call[2]))
        except Exception as error:
            return Entry(error=error)
        if self.is_sink:
            return NOTHING
        changes, written, kept, lent = finish(), {}, [], []
        is_in_place = self._origin.key[1] >= Level.IN_PLACE  # It may give a view of its argument.
        for i in self.arrays:
            if copies[i].shape != operands[i].shape:
                raise self._error("changes the shape of an array")
            if copies[i].tobytes() != operands[i].tobytes():
                written[i] = np.array(copies[i])
            if is_in_place or i in self.written_later:
                kept.append(weakref.ref(copies[i]))
            elif i in self.used_later:
                lent.append(weakref.ref(copies[i]))
        del function, finish
        for holder in call, copies, journal.copies:
            holder.clear()
        if kept and _are_alive(kept):
            raise self._error("keeps an array that the compiled code writes to afterwards")
        for reference in lent:
            if (array := reference()) is not None:
                differs = functools.partial(_differs, array, np.array(array))
                journal.lent.append((self._changed_later, differs))
        shared = () if is_immutable(held[0]) else set(results.shared_parts(held))
        entry = Entry(held[0])
        entry.shared, entry.written, entry.changes = shared, written, changes
        if self.generators:
            entry.states = {i: generator_state(journal.inputs[i]) for i in self.generators}
        return entry

    def _watch(self, journal: Journal) -> Callable[[], Sequence[tuple[Change, Collection[Key]]]]:
        """Before the call. What it returns gives the call's changes to containers afterwards."""
        watched = [journal.copies[graph] for graph in self.structures]
        variables = [(variable.name, variable.watcher(journal.inputs)) for variable in self.shared]
        references = list(map(Copy.references, watched))

        def finish() -> Sequence[tuple[Change, Collection[Key]]]:
            for name in (name for name, has_changed in variables if has_changed()):
                problem = f"changes `{name}`, which the compiled code uses too"
                raise self._error(problem, "Return the new value from there instead.")
            if list(map(Copy.references, watched)) != references:
                gc.collect(1)  # As in `_are_alive`.
            journal.lent += [
                (self._changed_later, copy.watcher())
                for copy, count in zip(watched, references, strict=True)
                if copy.references() > count
            ]
            changes = changes_to(watched)
            if sum(len(keys) for _, keys in changes) > _MOST_CHANGES:
                raise self._error(
                    f"sets over {_MOST_CHANGES} items of data that the compiled code holds"
                )
            return changes

        return finish

    def _changed_later(self) -> TraceError:
        return self._error("keeps data of the compiled code, which is changed behind its back")

    def _error(self, problem: str, advice: str = "Give it a copy.") -> TraceError:
        message = f"{self.name} runs on the host, and {problem}. {advice}"
        return located(TraceError(message), self._origin.line)

    def _results(
        self, journal: Journal, entry: Entry, operands: Sequence[Array]
    ) -> list[Array | float]:
        origin, expected, x = self._origin, self.expected, entry.result
        if expected and not (expected.writes or expected.changes or entry.written or entry.changes):
            usual = expected.result  # Most calls give just what the last gave.
            if self.is_sink and entry.error is None and usual is None:
                return []
            if type(x) is np.ndarray and type(usual) is results.Data:
                (tensor, kind), is_alone = usual.leaf, not (usual.is_shared or entry.shared)
                if is_alone and kind is Kind.ARRAY and tensor[:2] == (x.shape, x.dtype):
                    return [x]
        level, found = origin.key[1], list[Array | float]()
        spec: results.Spec | None = None
        if entry.error is not None:
            if not isinstance(entry.error, self.handled):
                vars(entry.error).setdefault("source_line", origin.line)  # The traceback has it.
                raise entry.error
            spec = Raised(entry.error)
        elif self.is_sink:
            pass
        elif level or (expected and type(expected.result) is results.Data):
            spec = results.described(entry.result, level, entry.shared, found, journal.keep)
        elif origin.is_inspected and results.is_compiled(entry.result, entry.shared):
            level = Level.TYPE
            spec = results.described(entry.result, level, entry.shared, found, journal.keep)
        else:
            found.append(journal.keep(entry.result))
        if found and (spec is None or type(spec) is results.Opaque):
            journal.latest[origin] = (float(found[0]), entry)
        writes = expected.writes if expected else ()
        changes = self._changes(journal, entry, found) if entry.changes else ()
        seen = Expectation(spec, tuple(sorted({*writes, *entry.written})), changes)
        if seen != expected:
            raise self._trap((origin.key[0], level, origin.key[2]), seen)
        return found + [entry.written.get(i, operands[i]) for i in writes]

    def _changes(
        self, journal: Journal, entry: Entry, found: list[Array | float]
    ) -> tuple[Change, ...]:
        """An item that an earlier call has set counts as set, or a shuffle would never settle."""
        level = max(self._origin.key[1], Level.TYPE)
        earlier = (
            {x.container: dict(x.items) for x in self.expected.changes} if self.expected else {}
        )

        def described(x: object) -> object:
            return x if type(x) is Part else results.described(x, level, (), found, journal.keep)

        return tuple(
            change._replace(
                items=tuple(
                    (key, described(x))
                    for key, x in change.items
                    if key in keys or key in earlier.get(change.container, ())
                )
            )
            for change, keys in entry.changes
        )

    def _trap(self, key: object, seen: Expectation) -> Retrace:
        message = (
            f"{self.name} runs on the host, and gives results of different kinds in one traced "
            "loop. Give them one class, shape and dtype, or keep that loop outside."
        )
        error = located(TraceError(message), self._origin.line)
        return Retrace(None, error, key=key, seen=seen, polymorphic=self.polymorphic)


class Once(HostCall):
    """A call that the user has asked for with `callback`, which also gives the result's type."""

    name = "zymase.callback"

    def __init__(self, thaw: Thaw, arrays_of: Callable[[object], list[Array]]) -> None:
        self._thaw, self._arrays_of, self._key = thaw, arrays_of, (user_line(), self.name)

    def __call__(self, journal: Journal, operands: Sequence[Array]) -> Any:
        if entry := journal.replayed(self._key):
            return entry.result or ()
        function, *args = self._thaw(journal, map(np.array, operands))
        journal.copies.clear()
        arrays = self._arrays_of(function(*args))
        journal.add(self._key, Entry(arrays) if arrays else NOTHING, sum(x.nbytes for x in arrays))
        return arrays


def _are_alive(references: Sequence[weakref.ref[Array]]) -> bool:
    for generation in 1, 2:  # A cycle that the callee has left behind does not count.
        if any(reference() is not None for reference in references):
            gc.collect(generation)
    return any(reference() is not None for reference in references)


def _differs(array: Array, before: Array) -> bool:
    return not same_atom(array, before)


def _caller() -> Caller:
    """Makes a call as if from the user's line, which is where logs and tracebacks then point."""
    frames = users_frames()
    if not frames:
        return lambda function, args, kwargs: function(*args, **kwargs)
    names = (frame.f_code.co_name for frame in frames)
    name = next((name for name in names if not name.startswith("_zy")), "<module>")
    code = _code_at(frames[0].f_code.co_filename, frames[0].f_lineno, name)
    return types.FunctionType(code, frames[0].f_globals)


@functools.lru_cache(maxsize=1024)
def _code_at(file: str, line: int, name: str) -> types.CodeType:
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    code: types.CodeType = eval(compile(tree, file, "eval")).__code__
    return code.replace(co_name=name, co_qualname=name)
