"""Whose code is whose: the user's, or a library's and then what we know about that library."""

import enum
import functools
import inspect
import os
import pathlib
import random
import sys
import sysconfig
import threading
import types


class Trait(enum.Flag):
    """A library has no trait unless `LIBRARIES` says so."""

    NATIVE = enum.auto()
    """Its C code needs real arrays, so it gets NumPy's own functions during a trace.

    We do not trace its source. Unless it is also `PURE`, each call of it is a host call.
    """
    HOLDS_PLAIN_ARRAYS = enum.auto()
    """Its objects hand their arrays to C code, so no stand-in may replace one."""
    DISPATCHED = enum.auto()
    """Calls of its functions go through the registry, which may have an implementation."""
    PURE = enum.auto()
    """Its calls give the same every time and do nothing else, apart from those in `_EFFECTS`."""
    STRUCTURAL = enum.auto()
    """It only holds or passes on what it is given, so it takes stand-ins as they are."""
    TRACED = enum.auto()
    """It is plain NumPy code, so its source is traced when it is given traced values."""


_NUMERICAL = Trait.NATIVE | Trait.HOLDS_PLAIN_ARRAYS | Trait.DISPATCHED | Trait.PURE
_STRUCTURAL_MODULES = """
    abc argparse bisect builtins collections collections_abc configparser contextlib contextvars
    copy dataclasses enum frozen_importlib frozen_importlib_external functools graphlib heapq
    importlib inspect itertools numbers operator sys types typing weakref weakrefset
    zymase
"""
_PURE_MODULES = """
    array ast base64 binascii calendar cmath colorsys datetime decimal difflib fractions json
    keyword math ntpath pathlib posixpath pprint re reprlib string struct textwrap unicodedata
    zoneinfo
"""
_NATIVE_PACKAGES = """
    click h5py httpx jax jaxlib loguru matplotlib mlflow numba pandas PIL pytest _pytest requests
    rich structlog tensorboard tensorboardX torch tqdm urllib3 wandb xarray
"""
LIBRARIES: dict[str, Trait] = {
    "numpy": _NUMERICAL,
    "numpy.polynomial": _NUMERICAL | Trait.TRACED,
    "scipy": _NUMERICAL | Trait.TRACED,
    "scipy.sparse": _NUMERICAL,
    "scipy.sparse.linalg._interface": _NUMERICAL | Trait.TRACED,
    "statistics": Trait.PURE | Trait.TRACED,
    **dict.fromkeys(("random", "uarray"), Trait.DISPATCHED | Trait.PURE),
    **dict.fromkeys(("ml_dtypes", "opt_einsum", "sympy"), Trait.NATIVE | Trait.PURE),
    **dict.fromkeys(("scipy.datasets", "scipy.io", "scipy.stats._qmc"), Trait.NATIVE),
    **dict.fromkeys(_STRUCTURAL_MODULES.split(), Trait.PURE | Trait.STRUCTURAL),
    **dict.fromkeys(_PURE_MODULES.split(), Trait.PURE),
    **dict.fromkeys(_NATIVE_PACKAGES.split(), Trait.NATIVE),
}

_EFFECTS = {
    "builtins": "breakpoint input print",
    "configparser": "read read_file write",
    "contextlib": "chdir redirect_stderr redirect_stdout",
    "datetime": "now today utcnow",
    "importlib": "reload",
    "json": "dump load",
    "numpy": """dump fromfile fromregex genfromtxt get_printoptions load loadtxt memmap open_memmap
        printoptions save savetxt savez savez_compressed set_printoptions tofile""",
    "pprint": "pp pprint",
    "scipy": "load_npz rvs save_npz",
    "sys": "getrecursionlimit getswitchinterval setrecursionlimit setswitchinterval",
}
"""By package, the callables of a pure one that are not."""
_PURE_ON_PATHS = {
    *dir(pathlib.PurePath),
    *["basename", "dirname", "join", "normpath", "split", "splitext"],
}
"""Whatever else takes a path may look at the disk."""
_PURE_CLASSES = (BaseException, enum.Enum, tuple, dict, type, types.ModuleType, threading.local)

STREAMS = ("stdin", "stdout", "stderr")
_IMMUTABLE_TYPE = 1 << 8

_OUR_FILES = (os.path.dirname(__file__) + os.sep, "<zymase")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


def has_trait(module: object, trait: Trait) -> bool:
    """Whether the module of this name has it. `_heapq`, the C half of `heapq`, counts as that."""
    return trait in _traits(str(module).lstrip("_"))


@functools.cache
def _traits(module: str) -> Trait:
    if module in LIBRARIES or not module:
        return LIBRARIES.get(module, Trait(0))
    return _traits(module.rpartition(".")[0])


def is_our_file(file: str) -> bool:
    return file.startswith(_OUR_FILES)


@functools.cache
def is_library_file(file: str) -> bool:
    """Whether `file` belongs to zymase, Python, or a library that calls us for the user."""
    if is_our_file(file) or file.startswith("<frozen "):
        return True
    parts = file.split(os.sep)
    for index, part in enumerate(parts[:-1]):
        if part in _INSTALL_FOLDERS:
            return Trait.NATIVE in _traits(parts[index + 1])
        folder = os.sep.join(parts[: index + 1])  # As after `pip install --target`.
        if has_trait(part, Trait.NATIVE) and folder in getattr(
            sys.modules.get(part), "__path__", ()
        ):
            return True
    return file.startswith(_STANDARD_LIBRARY)


@functools.cache
def is_traced_library(file: str) -> bool:
    """Whether it is a library's, and yet is traced when it gets traced values."""
    names = (name for name, module in [*sys.modules.items()] if _file_of(module) == file)
    return is_library_file(file) and any(has_trait(name, Trait.TRACED) for name in names)


def _file_of(module: object) -> object:
    return vars(module).get("__file__") if isinstance(module, types.ModuleType) else None


def file_of_module(name: str) -> str | None:
    """If it has put another object in its place in `sys.modules`, the file of its package."""
    module = sys.modules.get(name)
    if module is None or isinstance(module, types.ModuleType):
        return getattr(module, "__file__", None)
    return file_of_module(name.rpartition(".")[0]) or f"<{name}>"


def is_traced_file(file: str) -> bool:
    """Whether its code must find that stand-ins behave as what they stand for."""
    return not is_library_file(file) or is_traced_library(file)


def is_users_code(file: str | None, module: object = None) -> bool:
    """Whether we trace it. That goes for an installed package too, unless `LIBRARIES` has it."""
    return module not in sys.builtin_module_names if file is None else not is_library_file(file)


@functools.cache
def is_installed(file: str | None) -> bool:
    """Whether it is in a package that we trace, but that the user probably did not write."""
    parts = () if file is None or is_library_file(file) else file.split(os.sep)
    return any(part in _INSTALL_FOLDERS for part in parts)


@functools.lru_cache(maxsize=4096)
def _is_foreign_module(module: str) -> bool:
    """Whether it is a library's that we neither trace nor know to be pure."""
    if has_trait(module, Trait.PURE):
        return False
    file = file_of_module(module)
    if file is None:
        return module in sys.builtin_module_names or has_trait(module, Trait.NATIVE)
    return is_library_file(file) or file.endswith((".so", ".pyd"))


def is_foreign_class(cls: type) -> bool:
    """Whether its instances have a state that only their library can see, as a file has."""
    if cls is random.SystemRandom or cls.__name__ == "ShapeDtypeStruct":  # JAX's is a constant.
        return cls is random.SystemRandom
    module = str(cls.__module__)
    is_in_c = bool(cls.__flags__ & _IMMUTABLE_TYPE)
    is_foreign = _is_foreign_module(module) or (is_in_c and not has_trait(module, Trait.PURE))
    return is_foreign and not issubclass(cls, _PURE_CLASSES) and "cython" not in cls.__name__


def home_of(function: object) -> str:
    """The module whose code runs when `function` is called."""
    if type(function) is types.MethodType:
        return home_of(function.__func__)
    if type(function) is types.FunctionType:  # Its `__module__` may be that of what it wraps.
        return str(function.__globals__.get("__name__"))
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        return str(next((base for base in cls.__mro__ if name in vars(base)), cls).__module__)
    is_named = (
        isinstance(function, type | types.BuiltinFunctionType)
        or "cython" in type(function).__name__
    )
    return str((function if is_named else type(function)).__module__)


@functools.lru_cache(maxsize=1024)
def _takes_a_seed(function: types.FunctionType) -> bool:
    parameters = inspect.signature(function).parameters
    seeds = (parameters.get(name) for name in ("random_state", "rng", "seed"))
    return any(seed and type(seed.default) is not tuple for seed in seeds)  # `iqr`'s is a range.


def has_effects(function: object) -> bool:
    """Whether each call must be made, since it may do or give something else than the last."""
    if isinstance(function, type) and issubclass(function, _PURE_CLASSES):
        return False
    if is_foreign_class(type(getattr(function, "__self__", function))):
        return True
    if type(function).__name__ == "fortran":  # f2py's routines claim to be built in.
        return True
    home, name = home_of(function), getattr(function, "__name__", None)
    package = home.lstrip("_").partition(".")[0]
    if package in ("ntpath", "pathlib", "posixpath") and not isinstance(function, type):
        return name not in _PURE_ON_PATHS
    if package == "scipy" and type(function) is types.FunctionType and _takes_a_seed(function):
        return True
    if has_trait(home, Trait.PURE):
        named = str(getattr(function, "__module__", None)).partition(".")[0]  # For a decorated one.
        return any(name in _EFFECTS.get(each, "").split() for each in (package, named))
    is_in_c = type(function) is types.BuiltinFunctionType or "cython" in type(function).__name__
    return (
        is_in_c
        or _is_foreign_module(home)
        or (isinstance(function, type) and is_foreign_class(function))
    )
