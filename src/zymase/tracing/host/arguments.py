"""Freezes the arguments of a host call, so that the running program can make real ones."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from zymase import hlo
from zymase.errors import TraceError, located
from zymase.hlo import Array
from zymase.libraries import STREAMS, is_foreign_class, is_users_code
from zymase.objects import Absent, Graph, Kind, Scope, is_immutable, kind_of, names_in
from zymase.tracing.arrays.array import TracedArray, is_unknown
from zymase.tracing.arrays.mixed import TAGS, MixedScalar, Variant
from zymase.tracing.arrays.operands import new_array
from zymase.tracing.host.copies import (
    Copy,
    Shared,
    Write,
    attributes_of,
    shared_variables,
    with_written,
)
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls, users_frames
from zymase.tracing.host.objects import HostObject, Thaw
from zymase.tracing.leaves import LeafType
from zymase.tracing.text import TextMarkers
from zymase.tracing.trace import Caller, current_trace

_STAND_INS = Kind.TRACED | Kind.TRACED_GENERATOR | Kind.HOST
_MOST_ITEMS = 100_000
_AS_KIND: dict[Kind, Callable[[Array], object]] = {
    Kind.ARRAY: lambda array: array,
    Kind.SCALAR: lambda array: array[()],
    Kind.NUMBER: lambda array: array.item(),
}


def _is_leaf(x: object) -> bool:
    if issubclass(type(x), BaseException):
        return holds_live_value(x)
    return kind_of(x) in _STAND_INS | Kind.FOREIGN | Kind.FOREIGN_ARRAY or TextMarkers.are_in(x)


def _live_parts(x: object) -> list[Any]:
    if type(x) in (str, int, float):
        return [x] * TextMarkers.are_in(x)
    graph = Graph(
        (x.args, vars(x), x.__cause__) if isinstance(x, BaseException) else x,
        _is_leaf,
        escapes=True,
    )
    return [leaf.obj for leaf in graph.leaves if not _is_constant(leaf.obj)]


def _is_constant(x: object) -> bool:
    if kind_of(x) in Kind.FOREIGN | Kind.FOREIGN_ARRAY:
        return not is_foreign_class(type(x))
    return type(x) is TracedArray and x._contents() is not None and x._buffer.state.value is None


def holds_live_value(x: object) -> bool:
    """Whether some part of `x` may be different on the next call."""
    return bool(_live_parts(x))


def needs_the_run(x: object) -> bool:
    """Whether some part of `x` is not known while tracing, not even with a guard on it."""
    return any(not isinstance(part, TracedArray) or is_unknown(part) for part in _live_parts(x))


class Freezer:
    """Freezes several objects, whose thaws then take the values of `operands` in turn."""

    def __init__(self) -> None:
        self.operands: list[TracedArray] = []
        self.arrays: dict[int, TracedArray] = {}
        """By the position of its operand, each array that the host could write to or keep."""
        self.host_objects: list[HostObject] = []
        self.structures: dict[Graph, list[object]] = {}
        """Those that the host could change, each with the object of every node."""
        self.shared: list[Shared] = []
        self.writes: list[Write] = []
        self._shown: set[int] = set()
        self.needs_journal = False
        self.takes_data = False
        """Whether the device computes any of the values."""
        self.depends_on_data = False
        """Also by way of a host object."""
        self.may_change = False
        """Whether they hold code, or objects with a state of their own."""

    def with_writes(self, thaw: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        """`thaw` gives a callee first. After this, that runs with the `writes` in place."""
        if not self.writes:
            return thaw
        writes = []
        for write in self.writes:  # It grows meanwhile.
            writes.append((write._replace(values=()), self.all_of(write.values)))

        def thawed(journal: Journal, arrays: Iterator[Array]) -> list[Any]:
            function, *rest = thaw(journal, arrays)
            made = [write._replace(values=values(journal, arrays)) for write, values in writes]
            return [functools.partial(with_written, made, journal.inputs, function), *rest]

        return thawed

    def all_of(self, items: Sequence[object]) -> Callable[[Journal, Iterator[Array]], list[Any]]:
        thaws = list(map(self.add, items))
        return lambda journal, arrays: [thaw(journal, arrays) for thaw in thaws]

    def add(self, x: Any) -> Thaw:
        if type(x) is HostObject:
            return self._host_object(x)
        if TextMarkers.are_in(x):
            return self._marked_text(x)
        if isinstance(x, TracedArray):
            return self._mixed(x) if type(x) is MixedScalar else self._array(x)
        if kind_of(x) in _STAND_INS:
            function, *parts = x._for_the_host()
            thaw = self.all_of(parts)
            self.needs_journal = True
            return lambda journal, arrays: function(journal, *thaw(journal, arrays))
        if isinstance(x, BaseException):
            return self._exception(x) if holds_live_value(x) else lambda *_: copied_error(x)
        if kind_of(x) is Kind.FOREIGN and not is_foreign_class(type(x)):
            return self._iterator(x)
        for name in STREAMS:
            if x is getattr(sys, name) and x is not None:  # It may be redirected by then.
                self.may_change = True
                return functools.partial(lambda stream, *_: getattr(sys, stream), name)
        graph = Graph(x, _is_leaf, escapes=True, is_new=_is_new)
        if functions := [n for n in graph.nodes if type(n.obj) is types.FunctionType]:
            scoped = Graph(x, Kind.TRACED, scopes=Caller.current().scopes())
            copied = [node.obj for node in functions if node.container]
            self.shared += shared_variables(scoped, users_frames(), copied)
            self.show_writes(scoped, {id(node.obj) for node in graph.nodes if not node.is_atom})
        if graph.root.container is None:
            self.may_change |= not is_immutable(x)
            return lambda journal, arrays: x
        return self._structure(graph)

    def show_writes(self, scoped: Graph, copied: Collection[int] = ()) -> None:
        """Have the caller's objects in `scoped` hold, during the call, what the trace has written.

        They get that for good only once the run has succeeded.
        """
        caller = Caller.current()
        for node in scoped.nodes if HostCalls.current().will_run else ():
            x, is_scope = node.obj, isinstance(node.container, Scope)
            if (id(x) in copied and not is_scope) or id(x) in self._shown:
                continue
            if type(x) is TracedArray and caller.original(x) is not None and x._buffer.version:
                edit: Any = None, ([], []), [x.copy()]
            elif node.is_mutable and any(found := caller.edited(x)):
                edit = node.container, (list(found[0]), found[1]), list(found[0].values())
            else:
                continue
            self._shown.add(id(x))
            self.writes.append(Write(caller.as_input(x).number, *edit))
            self.needs_journal = self.may_change = True

    def _structure(self, graph: Graph) -> Thaw:
        others = (node.obj for node in graph.nodes if node.kind is None)
        self.may_change |= not all(type(x) in (list, dict) or is_immutable(x) for x in others)
        thaw = self.all_of([leaf.obj for leaf in graph.leaves])
        is_mutable = any(node.is_mutable for node in graph.nodes)
        if is_mutable:
            self.structures[graph] = [node.obj for node in graph.nodes]
        for leaf in graph.leaves:
            leaf.obj = None

        def rebuilt(journal: Journal, arrays: Iterator[Array]) -> object:
            made = graph.rebuild_nodes(dict(zip(graph.leaves, thaw(journal, arrays), strict=True)))
            if is_mutable:
                journal.copies[graph] = Copy(graph, made)
            return made[graph.root]

        return rebuilt

    def _array(self, x: TracedArray) -> Thaw:
        if type(x) is TracedArray and x._writeable:
            self.arrays[len(self.operands)] = x
        self.takes_data |= x._contents() is None and not x._is_on_host
        self.depends_on_data |= self.takes_data
        if hlo.dims.is_variable(x.shape):
            padded = hlo.resize(x._read(), [hlo.dims.capacity(n) for n in x.shape])
            lengths = hlo.concatenate([hlo.full((1,), n, hlo.INDEX) for n in x.shape], 0)
            self.operands += map(new_array, (padded, lengths))
            return lambda _, arrays: next(arrays)[tuple(map(slice, next(arrays)))]
        self.operands.append(new_array(x._read()))
        as_kind = _AS_KIND[LeafType.of(x).kind]
        return lambda journal, arrays: as_kind(next(arrays))

    def _mixed(self, x: MixedScalar) -> Thaw:
        tags = [TAGS[cls] for cls in x._union.classes]
        thaw = self.all_of([*(Variant(x, cls) for cls in x._union.classes), x._tag])

        def taken(journal: Journal, arrays: Iterator[Array]) -> object:
            *variants, tag = thaw(journal, arrays)
            return variants[tags.index(tag)]

        return taken

    def _host_object(self, x: HostObject) -> Thaw:
        operands, thaw, sources = x._frozen
        if any(not current_trace().is_within(operand._buffer.trace) for operand in operands):
            problem = f"{x._described()} is used after the loop or transform in which it was made"
            raise located(TraceError(f"{problem}. Use it there, or return numbers instead."))
        HostCalls.current().latest = None  # That callback comes too early to let go of `x`.
        if x._on_first_use:
            x._on_first_use()
            x._on_first_use = None
        for origin in x._origins:
            self.depends_on_data |= origin.takes_data
            origin.is_handed_on = True
            origin.use()
        self.host_objects.append(x)
        if type(x._original) is types.GeneratorType and x._original.gi_frame:
            self._share_with(x._original.gi_frame)
        self.operands += operands
        self.may_change |= x._original is not Absent
        self.needs_journal |= sources is None or bool(sources)
        return thaw

    def _share_with(self, frame: types.FrameType) -> None:
        """A generator of the caller's may hold objects that the traced code has too."""
        caller, code = Caller.current(), frame.f_code
        held = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
        reached = Graph(held, lambda x: caller.given_for(x) is not None)
        given = [caller.given_for(leaf.obj) for leaf in reached.leaves]
        self.show_writes(graph := Graph(given, Kind.TRACED | Kind.HOST))
        words = {word for each in users_frames() for word in names_in(each.f_code)[1]}
        for node in graph.nodes:
            if node.is_mutable and caller.original(node.obj) is not None:
                names = {key.name for key in node.children if key.how == "attr"} & words
                self.shared += attributes_of(caller.as_input(node.obj).number, names)

    def _iterator(self, x: Iterator[object]) -> Thaw:
        """One that the traced code has made. Each run needs its own."""
        items = list(itertools.islice(x, _MOST_ITEMS + 1))
        if len(items) > _MOST_ITEMS:
            message = f"a host call cannot take an iterator of over {_MOST_ITEMS} items."
            raise located(TraceError(f"{message} Make it outside the function, and pass it in."))
        thaw = self.all_of(items)
        return lambda journal, arrays: iter(thaw(journal, arrays))

    def _marked_text(self, text: str) -> Thaw:
        parts = TextMarkers.current().split(text)
        thaw = self.all_of([part if type(part) is str else part[0] for part in parts])
        writers = [str if type(part) is str else part[1] for part in parts]
        return lambda journal, arrays: "".join(
            write(x) for write, x in zip(writers, thaw(journal, arrays), strict=True)
        )

    def _exception(self, error: BaseException) -> Thaw:
        given = error.__reduce__()[1] if isinstance(error, OSError) else error.args  # Has the file.
        thaw, kind = self.all_of([given, dict(vars(error)), error.__cause__]), type(error)

        def rebuilt(journal: Journal, arrays: Iterator[Array]) -> BaseException:
            args, attributes, cause = thaw(journal, arrays)
            new = kind.__new__(kind, *args)
            new.args = new.args or args
            if cause is not None:
                new.__cause__ = cause
            vars(new).update(attributes)
            if isinstance(new, SystemExit) and len(args) == 1:
                (new.code,) = args
            return new

        return rebuilt


def _is_new(function: types.FunctionType) -> bool:
    """Whether the traced code has made it, so that each call must have its own variables."""
    file = function.__code__.co_filename
    return is_users_code(file) and id(function) not in Caller.current().visible


def copied_error(error: BaseException) -> BaseException:
    """Without its traceback, and without running an `__init__` of the user's."""
    kind = type(error)
    if kind.__init__.__class__ is BaseException.__init__.__class__:
        new = copy.copy(error)
    else:
        new = kind.__new__(kind, *error.args)
        new.args = error.args
    vars(new).update(
        {name: copy.copy(x) if name == "__notes__" else x for name, x in vars(error).items()}
    )
    if error.__cause__ is not None:
        new.__cause__ = copied_error(error.__cause__)
    return new
