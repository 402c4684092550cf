"""What code can read besides its arguments: closure cells, defaults, globals, class attributes."""

import dis
import enum
import functools
import importlib.util
import operator
import re
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

from zymase.libraries import file_of_module, is_installed, is_our_file, is_users_code
from zymase.objects.atoms import is_immutable
from zymase.objects.attributes import is_hook
from zymase.objects.containers import Container, Items, Key, solid_base
from zymase.objects.read_only import VALUE_OF_USERS_CLASS, read_only_view
from zymase.objects.reads import Absent, Probe, Probed, Reads, Table

_GLOBAL_OPS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_NAME_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_NAME_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "attrgetter", "methodcaller"})
_TORCH_TABLES = ("_buffers", "_modules", "_parameters")  # Their keys read as attributes.
_LIST_TENSORS = frozenset({"buffers", "named_parameters", "parameters", "state_dict"})
_HIDDEN = re.compile(r"_|__.*|_i*\d*|_[iod]h").fullmatch
"""Python's own names, and those in which a notebook keeps its history."""
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_SMALL_TABLE = 64
"""Walking so many items costs less than an attempt that finds which are read."""


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that `code` names, and every word that it might use as an attribute."""
    steps = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    named = [step.argval for step in steps if step.opname in _GLOBAL_OPS]
    words = {step.argval for step in steps if step.opname not in _GLOBAL_OPS}
    words.update(_NAME_ANY_ATTRIBUTE.intersection(named))
    words.update(c for c in code.co_consts if isinstance(c, str))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_named, inner_words = names_in(constant)
            named += inner_named
            words |= inner_words
        elif isinstance(constant, tuple | frozenset):
            words.update(c for c in constant if isinstance(c, str))
    return tuple(dict.fromkeys(named)), frozenset(words)


@functools.lru_cache(maxsize=4096)
def _words_read(code: types.CodeType) -> set[str]:
    """Those of `names_in`, without the attributes that are only assigned, as in `__init__`."""
    words = set()
    for step in dis.get_instructions(code):
        given = step.argval if isinstance(step.argval, tuple | frozenset) else [step.argval]
        if isinstance(step.argval, types.CodeType):
            words |= _words_read(step.argval)
        elif step.opname != "STORE_ATTR" and step.opcode in (*dis.hasname, *dis.hasconst):
            words.update(word for word in given if isinstance(word, str))
    return words


@functools.lru_cache(maxsize=4096)
def imports_in(code: types.CodeType) -> tuple[str, ...]:
    """The modules that `code` imports, and their packages. Relative names start with dots."""
    steps = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    found = [
        "." * level.argval + name
        for level, step in zip(steps, steps[2:], strict=False)
        if step.opname == "IMPORT_NAME"
        for name in (step.argval.partition(".")[0], step.argval)
    ]
    for constant in code.co_consts:
        found += imports_in(constant) if isinstance(constant, types.CodeType) else ()
    return tuple(dict.fromkeys(found))


def names_any_global(code: types.CodeType) -> bool:
    return not _NAME_ANY_GLOBAL.isdisjoint(names_in(code)[0])


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Absent


def cells_of(function: Callable[..., object]) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


class Scope(Container):
    """Fixed names of a function, a class or a module. It is written in place, never copied."""

    by_name = True

    def __init__(self, obj: object, keys: Iterable[Key] = ()) -> None:
        self.keys = list(keys)
        self._attributes = set(vars(obj))

    def items(self, obj: object) -> Items:
        cells = cells_of(obj) if type(obj) is types.FunctionType else {}
        added = {
            Key("attr", name): vars(obj)[name]
            for name in vars(obj).keys() - self._attributes
            if not name.startswith("__") and not isinstance(vars(obj)[name], types.ModuleType)
        }
        return {key: self._get(obj, key, cells) for key in self.keys} | added

    def _get(self, obj: Any, key: Key, cells: Mapping[str, types.CellType]) -> Any:
        if key.how == "cell":
            return cell_value(cells[key.name])
        if key.how == "slot":
            return getattr(obj, key.name)
        if key.how == "import":
            return sys.modules.get(key.name, Absent)
        return (obj.__globals__ if key.how == "global" else vars(obj)).get(key.name, Absent)

    def update(self, obj: Any, changed: Items, removed: Iterable[Key] = ()) -> None:
        for key, value in {**dict.fromkeys(removed, Absent), **changed}.items():
            if key.how == "import":
                continue
            if key.how == "global" and value is Absent:
                obj.__globals__.pop(key.name, None)
            elif key.how == "global":
                obj.__globals__[key.name] = value
            else:
                owner, name = obj, key.name
                if key.how == "cell":
                    owner, name = cells_of(obj)[key.name], "cell_contents"
                if value is Absent:
                    delattr(owner, name)
                else:
                    setattr(owner, name, value)


def captures_of(function: types.FunctionType) -> Items:
    """The function's closure variables and default arguments."""
    cells = {Key("cell", name): cell_value(cell) for name, cell in cells_of(function).items()}
    return cells | {Key("slot", name): getattr(function, name) for name in _DEFAULTS}


class Cells(Container):
    """Some captures of a function that sits in data. A copy of the data gets its own function."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys = list(keys)

    def items(self, obj: Any) -> Items:
        return {key: value for key, value in captures_of(obj).items() if key in self._keys}

    def create(self, like: Any, items: Items) -> Any:
        cells = [
            types.CellType() if Key("cell", name) in self._keys else cell
            for name, cell in cells_of(like).items()
        ]
        new = types.FunctionType(
            like.__code__, like.__globals__, like.__name__, like.__defaults__, tuple(cells)
        )
        new.__kwdefaults__ = like.__kwdefaults__
        vars(new).update(vars(like))
        return new

    def update(self, obj: Any, changed: Items, removed: Iterable[Key] = ()) -> None:
        for key, value in changed.items():
            if key.how == "cell":
                cells_of(obj)[key.name].cell_contents = value
            else:
                setattr(obj, key.name, value)


class Scopes:
    """Decides which names matter to the code that a walk has met so far.

    The user's functions are followed wherever they are named, and an installed package's only if
    `reads` says that they run. A library's globals are taken not to change.

    Args:
        only_indexed: gives the variables that a function only indexes, and reports the keys of.
    """

    def __init__(
        self,
        reads: Reads | None = None,
        only_indexed: Callable[[types.FunctionType], Collection[str]] = lambda function: (),
    ) -> None:
        self.reads, self._only_indexed = reads or Reads(), only_indexed
        self.words = set(self.reads.attributes)
        """Attributes of classes and modules matter only if some code met so far names them."""
        self.probed = Probed()
        self.unfollowed: list[types.FunctionType] = []
        """The installed packages' functions that the walk met, and that are not known to run."""
        self.reporting: set[types.FunctionType] = set()
        """The functions that must run converted, however they are called, to report their reads."""
        self.tables: dict[int, Container] = {}
        """By id, the large lists and dicts of which the walk covers only some items."""
        self._code: set[types.CodeType] = set()
        self._is_inner = False

    def anew(self, reads: Reads) -> "Scopes":
        return Scopes(reads, self._only_indexed)

    def inner(self) -> "Scopes":
        """For a walk inside the trace, which need cover no more than this one did."""
        new = Scopes(self.reads)
        new.probed, new.tables, new._is_inner = self.probed, self.tables, True
        return new

    def has_followed(self, code: types.CodeType) -> bool:
        return code in self._code or is_rewritten(code)

    def add_root(self) -> bool:
        """Add to `probed` a function that runs, and that the walk has not come to, if any."""
        for code, function in () if self._is_inner else self.reads.functions.items():
            if code not in self._code:
                self._code.add(code)
                self.probed[Probe(function.__name__, _itself, function)] = function
                return True
        return False

    def is_table(self, owner: Any, key: Key, value: object) -> bool:
        """Whether `owner` only looks items up in `value`, which it has under that key."""
        if type(value) not in (dict, list) or key.how not in ("cell", "global"):
            return False
        if type(owner) is not types.FunctionType or self.reads.keys.get(id(value), ()) is None:
            return False
        is_followed = owner.__code__ in self._code and not names_any_global(owner.__code__)
        if is_followed and value and key.name in self._only_indexed(owner):
            self.reporting.add(owner)
            return True
        return False

    def view_of_table(self, table: Sized) -> Container | None:
        if len(table) > _SMALL_TABLE:
            self.tables[id(table)] = Table(self.reads.keys.get(id(table)) or ())
        return self.tables.get(id(table))

    def partial_view(self, obj: object) -> Container | None:
        return self.tables.get(id(obj)) if self._is_inner else None

    @staticmethod
    def is_users_class(cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        if solid_base(cls) is cls:  # It is written in C.
            return False
        if cls.__module__ in ("types", "abc", "builtins"):  # Also made by `type()` or `exec`.
            return getattr(module, cls.__name__, None) is not cls
        return is_users_code(file_of_module(cls.__module__), cls.__module__)

    @staticmethod
    def is_users_function(function: types.FunctionType) -> bool:
        return is_users_code(function.__code__.co_filename)

    @staticmethod
    def is_users_module(module: types.ModuleType) -> bool:
        return is_users_code(vars(module).get("__file__"), vars(module).get("__name__"))

    def container_of(self, obj: Any) -> Container | None:
        kind = type(obj)
        if kind is types.FunctionType:
            return self._of_function(obj)
        if issubclass(kind, types.ModuleType):
            return Scope(obj) if self.is_users_module(obj) else None
        if issubclass(kind, type):
            links = ["__bases__", *["__class__"] * self.is_users_class(kind)]
            return Scope(obj, (Key("slot", n) for n in links)) if self.is_users_class(obj) else None
        if issubclass(kind, enum.Enum | int | float | complex | str) and self.is_users_class(kind):
            return VALUE_OF_USERS_CLASS
        if kind in (operator.attrgetter, operator.methodcaller):
            self.words.add("attrgetter")
        return read_only_view(obj)

    def _of_function(self, function: types.FunctionType) -> Container | None:
        code = function.__code__
        keys = [Key("cell", name) for name in code.co_freevars]
        is_followed = self.is_users_function(function)
        if is_installed(code.co_filename) and not is_rewritten(code):
            is_followed = code in self.reads.functions
            (self.reporting.add if is_followed else self.unfollowed.append)(function)
        if not is_followed and _is_fixed(function):
            return None
        if is_followed:
            named, words = names_in(code)
            self.words |= words
            self._code.update(_with_nested(code))
            if names_any_global(code):
                others = (n for n in function.__globals__ if n.isidentifier() and not _HIDDEN(n))
                named = tuple(dict.fromkeys((*named, *others)))
            keys += [Key("global", name) for name in named]
            keys += [Key("import", name) for name in self._users_imports(function)]
            keys += [Key("slot", name) for name in _DEFAULTS if getattr(function, name)]
            keys += [Key("attr", name) for name in vars(function) if not name.startswith("__")]
        return Scope(function, keys)

    def _users_imports(self, function: types.FunctionType) -> Iterator[str]:
        package = function.__globals__.get("__package__")
        for name in imports_in(function.__code__):
            try:
                absolute = importlib.util.resolve_name(name, package)
                top = absolute.partition(".")[0]
                spec = None if top in sys.modules else importlib.util.find_spec(top)
            except ImportError:  # The function will meet that itself.
                continue
            file = spec.origin if spec else getattr(sys.modules.get(top), "__file__", None)
            if is_users_code(file, top):
                yield absolute

    def new_keys(self, obj: object, scope: Scope) -> list[Key]:
        """The attributes of a class or a module that have come to matter."""
        if isinstance(obj, types.FunctionType):
            return []
        known = {key.name for key in scope.keys if key.how == "attr"}
        home = sys.modules.get(obj.__module__) if isinstance(obj, type) else obj
        is_package = is_installed(getattr(home, "__file__", None))
        listing = _NAME_ANY_ATTRIBUTE & self.words
        lists_all = bool(listing - {"getattr"})
        # Rewritten code reports the name that it gives `getattr`. The user's may lack its source.
        lists_public = bool(listing) and not is_package
        inherited = _words_of_libraries(obj) if isinstance(obj, type) else ()

        def matters(name: str, value: object) -> bool:
            if name.startswith("__") and name.endswith("__"):  # Python calls these unnamed.
                is_method = isinstance(obj, type) and isinstance(value, types.FunctionType)
                is_method &= not name.startswith("__annotate")  # It holds the whole class.
                return (is_method and not is_hook(value)) or (
                    name in self.words and is_immutable(value)
                )
            is_listed = (lists_all and not _HIDDEN(name)) or (lists_public and name[:1] != "_")
            if is_listed and is_package:  # Its settings, but not the rest of the package.
                is_listed = is_immutable(value) and not isinstance(value, type | types.ModuleType)
            return is_listed or name in self.words or name in inherited

        attributes = list(vars(obj).items())
        return [
            Key("attr", name) for name, x in attributes if name not in known and matters(name, x)
        ]

    @property
    def bypasses_attributes(self) -> bool:
        """Whether some code uses `object.__setattr__` or its kin, which no class can observe."""
        written = (x for x in self._code if x.co_filename != "<string>" or x.co_name[:2] != "__")
        return any({"__getattribute__", "__setattr__"} & names_in(code)[1] for code in written)

    def is_read(self, attribute: str) -> bool:
        """Whether code that is no special method, such as a dataclass's `__eq__`, reads it."""
        usual = (x for x in self._code if x.co_name == "__call__" or x.co_name[:2] != "__")
        return any(attribute in _words_read(code) for code in usual)

    def may_read(self, key: Key, parent_key: Key | None) -> bool:
        """False for a public attribute that no code reads. `parent_key` leads to its container."""
        is_attribute = key.how == "attr" or (
            parent_key is not None and parent_key.name in _TORCH_TABLES
        )
        if not is_attribute or str(key.name).startswith("_"):
            return True
        words = {key.name, *_NAME_ANY_ATTRIBUTE, *_LIST_TENSORS}
        return any(not words.isdisjoint(_words_read(code)) for code in self._code)


def _itself(x: object) -> object:
    return x


def is_rewritten(code: types.CodeType) -> bool:
    """The front end leaves its module of intrinsics as the last constant."""
    return bool(code.co_consts) and type(code.co_consts[-1]) is types.ModuleType


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _with_nested(constant) if isinstance(constant, types.CodeType) else ()


def _is_fixed(function: types.FunctionType) -> bool:
    """Whether a function that is not followed is defined once, and holds nothing of the user's."""
    code = function.__code__
    if "<" not in code.co_qualname:
        return True
    home = sys.modules.get(function.__module__)  # It may be a decorator's wrapper.
    is_ours = is_our_file(getattr(home, "__file__", None) or "")
    return is_ours and vars(home).get(function.__name__) is function


def _words_of_libraries(cls: type) -> set[str]:
    """The attributes that the methods which `cls` inherits from a library may read."""
    bases = (base for base in cls.__mro__[1:] if not Scopes.is_users_class(base))
    return {word for base in bases for word in _words_of_methods(base)}


@functools.lru_cache(maxsize=256)
def _words_of_methods(cls: Any) -> frozenset[str]:
    if cls.__module__ in ("abc", "builtins", "enum", "typing"):
        return frozenset()
    members = (getattr(x, "fget", None) or getattr(x, "__func__", x) for x in vars(cls).values())
    codes = (x.__code__ for x in members if type(x) is types.FunctionType)
    return frozenset().union(*(names_in(code)[1] for code in codes))
