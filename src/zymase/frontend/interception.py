"""Sees the calls that no protocol reports, such as `np.zeros(3)` and `np.mean([a, b])`.

While any trace is active, NumPy's modules have a subclass. It hands out forwarding callables, but
only to the user's code and only in a thread that is tracing.
"""

import builtins
import contextlib
import dis
import functools
import gc
import itertools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import numpy.fft  # NumPy would import it on first use, which may be in a trace.

from zymase.errors import offset_in
from zymase.libraries import Trait, has_trait, is_library_file
from zymase.tracing import host, register, route_of, traced_call
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.methods import stand_ins
from zymase.tracing.trace import active_trace

_MODULES = [
    *(f"numpy{name}" for name in ("", ".fft", ".lib.stride_tricks", ".linalg", ".random")),
    *("random", "scipy.fft", "scipy.linalg", "scipy.special"),
    *("logging", "os", "posixpath", "time", "warnings"),
]
_CAPTURE = "zymase.jitting.capture"
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_UFUNC_METHODS = frozenset({"reduce", "accumulate", "reduceat", "outer", "at"})


class _Forwarder:
    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return traced_call(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _UFUNC_METHODS and isinstance(self.__wrapped__, np.ufunc):
            return functools.partial(traced_call, getattr(np.ufunc, name), self.__wrapped__)
        return getattr(self.__wrapped__, name)


def unforwarded(function: object) -> Any:
    """NumPy's own function, for what tracing code gets in its place."""
    return function.__wrapped__ if type(function) is _Forwarder else function


class _Grid:
    """`np.mgrid`, `np.r_` and their kin, which are indexed and not called."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: object) -> Any:
        return traced_call(type(self._original).__getitem__, self._original, key)


for _grid in (np.mgrid, np.ogrid, np.r_, np.c_):
    register(_grid, indexable=_Grid(_grid))


@functools.lru_cache(maxsize=1024)
def _loads(code: CodeType) -> dict[tuple[int, str], bool]:
    """Where `code` loads which attribute, and whether only to call it or a ufunc method on it."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]

    def start(instruction: dis.Instruction) -> Any:
        where = instruction.positions
        return where and (where.lineno, where.col_offset)

    calls = {start(i) for i in instructions if i.opname.startswith("CALL")}
    return {
        (load.offset, load.argval): start(load) in calls
        and (following.opname not in _LOADS or following.argval in _UFUNC_METHODS)
        for load, following in itertools.pairwise(instructions)
        if load.opname in _LOADS
    }


@functools.cache
def _gets_originals(file: str, module: str | None) -> bool:
    """Whether this is a library's code, and not the plain NumPy code that we trace."""
    return is_library_file(file) and not has_trait(module, Trait.TRACED)


def _holds_traced_values(frame: FrameType) -> bool:
    return any(
        x._contents() is None
        for x in stand_ins(frame.f_locals.values())
        if isinstance(x, TracedArray)
    )


_interruptions: dict[int, CodeType] = {}
"""The code of signal handlers and of the garbage collector's callbacks, which may run anywhere."""


def _note_interruptions() -> None:
    handlers: list[Any] = [*gc.callbacks, *map(signal.getsignal, range(1, signal.NSIG))]
    functions = (x.func if type(x) is functools.partial else x for x in handlers)
    codes = (x.__code__ for x in functions if type(x) in (FunctionType, MethodType))
    _interruptions.clear()
    _interruptions.update((id(code), code) for code in codes)


def is_aside(frame: FrameType | None) -> bool:
    """Whether it runs for an import or an interruption, which is no part of the traced function."""
    while frame is not None and frame.f_globals.get("__package__") != _CAPTURE:
        if (
            frame.f_code.co_filename.startswith("<frozen importlib")
            or id(frame.f_code) in _interruptions
        ):
            return True
        frame = frame.f_back
    return False


class _InterceptedModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        original = ModuleType.__getattribute__(self, name)
        if active_trace() is None:
            return original
        frame = sys._getframe(1)
        file = frame.f_code.co_filename
        if _gets_originals(file, frame.f_globals.get("__name__")) or name.startswith("_"):
            return original
        if is_library_file(file) and not _holds_traced_values(frame):
            return original
        # C code has no frame, so one that is not loading this name did not ask for it.
        is_callee = _loads(frame.f_code).get((offset_in(frame), name))
        if is_callee is None or is_aside(frame):
            return original
        if indexable := route_of(original).indexable:
            return indexable
        # One that is stored or compared (`dtype=np.float32`, `f is np.add`) must be the original.
        return _Forwarder(original) if is_callee and callable(original) else host.hosted(original)


def _seen_without_source(original: Callable[..., object]) -> Callable[..., object]:
    """For a built-in with an effect, which code without source would call while tracing."""

    @functools.wraps(original)
    def forward(*args: object, **kwargs: object) -> object:
        frame = sys._getframe(1)
        if active_trace() is None or is_library_file(frame.f_code.co_filename) or is_aside(frame):
            return original(*args, **kwargs)
        return host.effect(original, args, kwargs)

    register(forward, replacement=lambda *args, **kwargs: host.effect(original, args, kwargs))
    return forward


_BUILTINS = {
    name: (f := vars(builtins)[name], _seen_without_source(f)) for name in ("open", "print")
}


def _swap_builtins(old: int, new: int) -> None:
    for name, pair in _BUILTINS.items():
        if vars(builtins)[name] is pair[old]:  # Else a test has patched it.
            vars(builtins)[name] = pair[new]


_lock = threading.Lock()
_traces = 0


def _imported() -> Iterator[ModuleType]:
    return filter(None, map(sys.modules.get, _MODULES))


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    global _traces
    with _lock:
        if not _traces:
            _note_interruptions()
        _traces += 1
        for module in _imported():
            module.__class__ = _InterceptedModule
        _swap_builtins(0, 1)
    try:
        yield
    finally:
        with _lock:
            _traces -= 1
            for module in _imported() if _traces == 0 else ():
                module.__class__ = ModuleType
            if _traces == 0:
                _swap_builtins(1, 0)
