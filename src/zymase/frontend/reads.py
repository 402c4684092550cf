"""Rewritten code reports what it reads beyond the reach of the walk that came before it.

The walk follows the names in the user's code. It cannot know which functions of an installed
package will run, which items of a large table will be read, or what a cached function will give.
So the first attempt runs without stand-ins for those, and notes them. Each is snapshotted as it is
met, and put back afterwards. If there was anything new, that attempt is dropped, and the next walk
covers it. A value that cannot change needs no second attempt: a guard on it is enough.
"""

import builtins
import contextlib
import decimal
import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

import numpy as np

from zymase import tracing
from zymase.errors import TraceError, located
from zymase.frontend.indirect_calls import converting, tripwires
from zymase.frontend.rewrite.intrinsics import INTRINSICS, intrinsic
from zymase.libraries import STREAMS, Trait, has_trait
from zymase.objects import (
    Absent,
    Graph,
    Kind,
    Node,
    Probe,
    Reads,
    Scope,
    Scopes,
    Table,
    Transaction,
    is_immutable,
    kind_of,
)
from zymase.tracing import (
    Caller,
    HostNumber,
    HostObject,
    Retrace,
    RolledLoops,
    TracedScalar,
    TraceLocal,
    host,
    regions,
)
from zymase.tracing.host.knowledge import HostCalls, stack_here

Callee = Callable[[types.FunctionType], Callable[..., object]]
CACHED = type(functools.cache(len))
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Since Python 3.15.
_MOST_ROUNDS = 30
_EARLY_RESTARTS = 4
"""So many cached functions may each end an attempt, in order to run on the caller's own objects."""
_STAND_INS = Kind.TRACED | Kind.TRACED_GENERATOR | Kind.HOST


class Reader(TraceLocal):
    """The reads of one attempt."""

    def __init__(self) -> None:
        self.scopes: Scopes | None = None
        """Those of the call's walk. None while nothing is being recorded."""
        self.constants: dict[Probe, object] = {}
        """The probes that gave values which cannot change."""
        self.keys: dict[int, set[Hashable] | None] = {}
        """By the id of a table, the keys that were looked up. None stands for all."""
        self.functions: dict[types.CodeType, types.FunctionType] = {}
        self._probes: dict[Probe, None] = {}
        self._attributes: set[str] = set()
        self._tables: dict[int, Node] = {}
        self._watched: dict[int, object] = {}
        self._scoped: list[Node] = []
        self._undo = contextlib.ExitStack()
        self._is_behind = False
        self.float_errors: object = None
        """NumPy's settings outside the call."""
        self._tripped: Callee = lambda function: function

    @contextlib.contextmanager
    def recording(self, graph: Graph, scopes: Scopes, tripped: Callee) -> Iterator[None]:
        """Raises `Retrace` at the end if the walk fell short."""
        self.scopes, self._tripped, self.float_errors = scopes, tripped, _float_errors()
        try:
            with self._undo:
                self._cover(graph, scopes)
                self._undo.callback(self._keep_lazy_imports, graph)
                yield
        except (Exception, SystemExit, host.Suspended):
            if self._is_behind:
                self.restart()
            raise
        else:
            if self._is_behind:
                self.restart()
        finally:
            self.scopes = None
            self._watched, self._tables, self._scoped = {}, {}, []

    def _keep_lazy_imports(self, graph: Graph) -> None:
        """One that has been resolved stays so, and the next walk goes into what it gave."""
        for node in graph.nodes if _LAZY_IMPORT else ():
            if type(node.obj) is _LAZY_IMPORT and node.parent and node.key:
                now = node.parent.items(node.parent.obj).get(node.key)
                self._is_behind |= now is not node.obj
                node.obj = now

    def restart(self) -> NoReturn:
        assert self.scopes is not None
        old = self.scopes.reads
        if old.rounds > _MOST_ROUNDS:
            problem = "the function reads other outer objects each time that it is traced"
            raise located(TraceError(f"{problem}. Pass what it needs as arguments."))
        keys = dict(old.keys)
        for number, read in self.keys.items():
            before = keys.get(number, ())
            keys[number] = None if read is None or before is None else {*before, *read}
        new = Reads(
            {**old.functions, **self.functions},
            (*old.probes, *self._probes),
            old.attributes | self._attributes,
            keys,
            old.rounds + 1,
        )
        raise Retrace(RolledLoops.current().plan, reads=new, groups=()) from None

    def _cover(self, graph: Graph, scopes: Scopes) -> None:
        for node in graph.nodes:
            if node in graph.tables:
                self._tables.setdefault(id(node.obj), node)
            elif isinstance(node.container, Scope) and type(node.obj) is not types.FunctionType:
                self._scoped.append(node)  # Other code may name more of its attributes.
            elif node.is_mutable or node.has_identity:
                self._watched[id(node.obj)] = node.obj
        unbound = (
            n.key.name for n in graph.nodes if n.obj is Absent and n.key and n.key.how == "global"
        )
        for name in unbound:
            if not callable(vars(builtins).get(name, len)):  # Someone has put data there.
                self.probed(Probe(name, getattr, builtins, name, Absent))
        for x in (node.obj for node in graph.nodes):
            if x is decimal or x is decimal.Decimal or type(x) is decimal.Decimal:
                self.probed(Probe("decimal.getcontext()", _decimal_context))
            elif type(x) is property and type(x.fget) is CACHED:  # Python would call it unseen.
                self._undo.callback(_set_getter, x, x.fget)
                _set_getter(x, functools.partial(_get_cached, x.fget))
        self._undo.enter_context(converting(scopes.reporting))
        self._undo.enter_context(tripwires(scopes.unfollowed, self._tripped))

    def _watch(self, root: object, reads: Reads | None = None) -> None:
        """Snapshot what the walk has missed, before the code can change it."""
        assert self.scopes is not None
        self._is_behind = True
        scopes = self.scopes.anew(reads or Reads(attributes=frozenset(self._attributes)))
        scopes.words |= self.scopes.words

        def is_known(x: object) -> bool:
            return id(x) in self._watched or kind_of(x) in _STAND_INS | Kind.FOREIGN

        graph = Graph(root, is_known, scopes=scopes)
        self.scopes.tables |= scopes.tables
        self._undo.callback(Transaction(graph).roll_back)
        self._cover(graph, scopes)

    def note_call(self, function: types.FunctionType) -> None:
        code = function.__code__
        if self.scopes is None or code in self.functions or self.scopes.has_followed(code):
            return
        self.functions[code] = function
        self._watched.pop(id(function), None)
        self._watch(function, Reads({code: function}))

    def note_attribute(self, name: str) -> None:
        if self.scopes is None or name in self.scopes.words or name in self._attributes:
            return
        self._attributes.add(name)
        for node in list(self._scoped):
            if name in vars(node.obj) and all(key.name != name for key in node.children):
                self._watch(node.obj)

    def note_key(self, table: Any, key: object) -> None:
        """`Absent` stands for all the keys."""
        number, view = id(table), self._tables[id(table)].container
        if (read := self.keys.setdefault(number, set())) is None or key in read:
            return
        if key is Absent:
            self.keys[number] = None
        else:
            read.add(key)
        if type(view) is Table and key is Absent:
            self._watch(table)
        elif type(view) is Table and key not in view.keys:
            for item in Table([key]).items(table).values():
                self._is_behind = True
                if not is_immutable(item):
                    self._watch(item)

    def is_table(self, x: object) -> bool:
        return id(x) in self._tables

    def has(self, probe: Probe) -> bool:
        return self.scopes is None or probe in self.scopes.probed or probe in self.constants

    def probed(self, probe: Probe, runs_users_code: bool = False) -> object:
        """What `probe` gives, or the stand-in for that. `Absent` if it raises."""
        if self.scopes is None:
            return probe.read()
        for known in (self.scopes.probed, self.constants):
            if probe in known:
                return known[probe]
        if runs_users_code and self.scopes.reads.rounds < _EARLY_RESTARTS:
            self._probes[probe] = None
            self.restart()
        with tracing.untraced():
            value = probe.read()
        if is_immutable(value) and self.scopes.container_of(value) is None:
            self.constants[probe] = value
        elif probe not in self._probes:
            self._probes[probe] = None
            self._watch(value)
        return value


class _Lookups:
    """Stands before `[key]` and `.get`, and after `in`."""

    _opaque_to_walks = True

    def __init__(self, table: Any) -> None:
        self.table = table

    def note(self, key: Any) -> None:
        table, reader = self.table, Reader.current()
        if type(table) is dict and type(key) is HostNumber:
            key = tracing.static(key)
        if table is sys.modules:
            reader.probed(Probe(f"sys.modules[{key!r}]", table.get, key, Absent))
        elif type(table) is dict:
            reader.note_key(table, key if is_immutable(key) else Absent)
        elif is_immutable(key) and hasattr(key, "__index__"):
            index = operator.index(key)
            reader.note_key(table, index)
            if -len(table) <= index < 0:
                reader.note_key(table, index + len(table))
        else:
            reader.note_key(table, Absent)

    def __getitem__(self, key: object) -> Any:
        return self._looked_up(key, lambda: INTRINSICS.indexable(self.table)[key])

    def get(self, key: object, default: object = None, /) -> Any:
        return self._looked_up(key, lambda: self.table.get(key, default))

    def _looked_up(self, key: object, look_up: Callable[[], object]) -> object:
        """A key that is refused reads nothing. Its loop may then run in Python, with real keys."""
        try:
            found = look_up()
        except (LookupError, TypeError) as error:
            if not isinstance(error, TraceError):
                self.note(key)
            raise
        self.note(key)
        return found


@intrinsic
def table(x: object) -> object:
    if type(x) not in (dict, list) or tracing.active_trace() is None:
        return x
    return _Lookups(x) if x is sys.modules or Reader.current().is_table(x) else x


@intrinsic
def in_table(item: object, x: Any) -> Any:
    if type(x) is _Lookups:
        x.note(item if type(x.table) is dict else slice(None))
    return INTRINSICS.in_(item, x.table if type(x) is _Lookups else x)


@intrinsic
def attribute(value: object, owner: object, name: str) -> object:
    """What stands for `value`, which was read as `owner.name`. No walk enters a library."""
    if owner is sys and name in STREAMS and tracing.active_trace():
        return host.call(getattr, (sys, name), name=f"sys.{name}", is_removable=True)
    if issubclass(type(owner), types.ModuleType) and not callable(value):
        is_data = issubclass(type(value), list | dict | set) and value is not sys.modules
        if is_data or (is_immutable(value) and not issubclass(type(value), types.ModuleType)):
            _note_setting(owner, name, is_data)
    return host.hosted(value)


class _System:
    """Stands before the dot in `sys.stdout = ...`."""

    def __setattr__(self, name: str, value: object) -> None:
        host.call(setattr, (sys, name, value), name=f"sys.{name}")


@intrinsic
def stream_owner(x: object) -> object:
    return _System() if x is sys and tracing.active_trace() else x


def _note_setting(module: Any, name: str, is_data: bool) -> None:
    reader, home = Reader.current(), module.__name__
    has_constants = has_trait(home, Trait.PURE) and not has_trait(home, Trait.STRUCTURAL)
    is_walked = Scopes.is_users_module(module) and name in vars(
        module
    )  # Or `__getattr__` gives it.
    if not is_walked and (is_data or not has_constants):  # Not for `np.pi`.
        reader.probed(Probe(f"{home}.{name}", getattr, module, name, Absent))


def by_computed_name(function: Callable[..., object], /, *args: Any) -> Any:
    """Call `getattr` or one of its kin."""
    if len(args) > 1 and type(args[1]) is HostObject and type(args[0]) is not HostObject:
        args = (args[0], host.real_text(args[1]), *args[2:])
    if len(args) > 1 and type(args[1]) is str:
        Reader.current().note_attribute(args[1])
        if issubclass(type(args[0]), types.ModuleType):
            attribute(vars(args[0]).get(args[1]), *args[:2])
    return function(*args)


def _import_module(name: str, package: str | None = None) -> object:
    if type(name) is not str:
        return host.effect(importlib.import_module, (name, package), {})
    module = importlib.import_module(name, package)
    _Lookups(sys.modules).note(module.__name__)
    return module


def _import(*args: Any, **kwargs: Any) -> object:
    module = __import__(*args, **kwargs)
    _Lookups(sys.modules).note(module.__name__)
    return module


def _float_errors() -> object:
    return tuple(np.geterr().values())


def _geterr() -> object:
    reader = Reader.current()
    reader.constants[Probe("np.geterr()", _float_errors)] = reader.float_errors
    return np.geterr()


def _seterr(*args: Any, **kwargs: Any) -> object:
    """It holds for the rest of the trace, and for the caller."""
    if not tracing.current_trace().runs_once:
        problem = "np.seterr cannot be called under a traced condition or in a traced loop"
        regions.leave_to_python(located(TraceError(f"{problem}. Use np.errstate.")))
    before = _geterr()
    np.seterr(*args, **kwargs)
    host.call(np.seterr, args, kwargs, is_sink=True)
    return before


def _datetime64(*args: Any) -> object:
    if args and type(args[0]) is str and args[0].lower() in ("now", "today"):
        return host.effect(np.datetime64, args, {})
    return (
        host.call(np.datetime64, args, is_pure=True)
        if host.needs_the_run(args)
        else np.datetime64(*args)
    )


def _decimal_context() -> tuple[object, ...]:
    context = decimal.getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax


tracing.register(importlib.import_module, replacement=_import_module)
tracing.register(np.geterr, replacement=_geterr)
tracing.register(np.datetime64, replacement=_datetime64)
tracing.register(np.seterr, replacement=_seterr)
tracing.register(__import__, replacement=_import)


def cached_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a `functools.cache` function. It runs outside the trace, so it caches real data."""
    caller = Caller.current()

    def real(x: Any) -> object:
        if type(x) is tuple:
            return tuple(map(real, x))
        if type(x) is HostObject:
            return x._concrete("an argument of a cached function")
        if isinstance(x, TracedScalar):
            return tracing.static(x)
        if kind_of(x) not in _STAND_INS and (original := caller.original(x)) is not None:
            caller.identify(x)
            return original
        is_value = _hashes_by_value(x) and not host.holds_live_value(x)
        if is_value or is_immutable(x) or id(x) in caller.visible:
            return x
        raise LookupError  # It is new, so that no cache can have it.

    try:
        given, named = [*map(real, args)], {name: real(x) for name, x in kwargs.items()}
    except LookupError:
        return function(*args, **kwargs)
    probe = Probe(f"{function.__name__}(...)", function, *given, **named)
    calls, name = HostCalls.current(), f"the cached {function.__name__}"
    is_certain = tracing.current_trace().runs_once or Reader.current().has(probe)
    if calls.will_run and not is_certain and stack_here(name) not in calls.knowledge.levels:
        # Its first run may have effects, so that waits for the program to come this way.
        host.call(lambda: bool([probe.read()]), name=name, level=host.Level.DISCRETE)
    value = Reader.current().probed(probe, runs_users_code=True)
    return function(*args, **kwargs) if value is Absent else value


def _get_cached(function: Any, owner: object) -> object:
    return cached_call(function, owner) if tracing.active_trace() else function(owner)


def _set_getter(member: property, getter: Callable[[Any], object]) -> None:
    property.__init__(member, getter, member.fset, member.fdel, member.__doc__)


def _hashes_by_value(x: object) -> bool:
    method: object = type(x).__hash__
    return method is not None and method is not object.__hash__
