"""The user's functions that rewritten code does not call itself.

Python calls properties and special methods, and libraries call what they are handed. Those that we
can foresee have converted code for the length of a trace, so that we see their effects. If a trace
fails inside another one, it is tried again while that function has converted code too.
"""

import contextlib
import dis
import functools
import gc
import inspect
import threading
import traceback
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager

from zymase.errors import TraceError
from zymase.frontend.rewrite.source import converted_code, is_converted
from zymase.libraries import is_installed, is_traced_file, is_traced_library, is_users_code
from zymase.objects import Graph

_SEEN = ("__call__", "__init__", "__format__", "__repr__", "__str__")
"""Rewritten code calls the first two itself. The others run on the host if they need to."""
_TRIPWIRE, _HOOK = "<zymase tripwire>", "_zy_hook"
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_lock = threading.Lock()
_users: Counter[types.FunctionType] = Counter()
_originals: dict[types.FunctionType, types.CodeType] = {}


def called_unseen(graph: Graph) -> frozenset[types.FunctionType]:
    """The functions that Python or a library's decorator would call, and that make calls too."""
    found = []
    for node in graph.nodes:
        if type(node.obj) is types.FunctionType and node.parent and node.key:
            holder, name = node.parent.obj, str(node.key.name)
            is_special = isinstance(holder, type) and name.startswith("__") and name not in _SEEN
            is_wrapped = type(holder) is types.FunctionType and not _is_users(holder)
            if is_special or is_wrapped or isinstance(holder, property | functools.cached_property):
                found.append(node.obj)
    return frozenset(
        f
        for f in found
        if _is_users(f) and _makes_calls(f.__code__) and converted_code(f) is not f.__code__
    )


def _is_users(function: types.FunctionType) -> bool:
    """An installed package's function has a tripwire instead, until it is known to run."""
    file = function.__code__.co_filename
    return is_users_code(file) and not is_installed(file)


@functools.lru_cache(maxsize=4096)
def _makes_calls(code: types.CodeType) -> bool:
    return any(step.opname.startswith(("CALL", "FORMAT")) for step in dis.get_instructions(code))


def functions_to_blame(error: BaseException) -> frozenset[types.FunctionType]:
    """Those in which a traced value was refused, and that could be converted."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    # A library's C code refuses a stand-in with an error of its own.
    is_refused = any(isinstance(link, TraceError) for link in chain)
    may_be_at_fault = is_traced_file if is_refused else is_traced_library
    if not is_refused and not isinstance(error, TypeError):
        return frozenset()
    codes = [
        frame.f_code
        for link in chain
        for frame, _ in traceback.walk_tb(link.__traceback__)
        if not is_converted(frame.f_code) and may_be_at_fault(frame.f_code.co_filename)
    ]
    referrers = gc.get_referrers(*codes) if codes else ()
    functions = [x for x in referrers if type(x) is types.FunctionType]
    return frozenset(f for f in functions if converted_code(f) is not f.__code__)


def converting(functions: Collection[types.FunctionType]) -> AbstractContextManager[None]:
    """Other threads may run the converted code meanwhile: outside a trace it means the same."""
    return _swapping(functions, converted_code)


def tripwires(
    functions: Collection[types.FunctionType],
    callee: Callable[[types.FunctionType], Callable[..., object]],
) -> AbstractContextManager[None]:
    """Have each hand its calls to `callee`. That costs far less than converting them all."""

    def code_for(function: types.FunctionType) -> types.CodeType:
        code = _tripwire(function.__code__)
        constants = (
            functools.partial(callee, function) if x == _HOOK else x for x in code.co_consts
        )
        return code.replace(co_consts=tuple(constants))

    usual = [f for f in functions if not f.__code__.co_flags & _ASYNCHRONOUS]
    return _swapping([f for f in usual if f.__code__.co_filename != _TRIPWIRE], code_for)


def without_tripwire(function: types.FunctionType) -> types.FunctionType:
    """`function`, or a copy of it that has its own code."""
    if function.__code__.co_filename != _TRIPWIRE:
        return function
    code, name = _originals[function], function.__name__
    new = types.FunctionType(
        code, function.__globals__, name, function.__defaults__, function.__closure__
    )
    new.__kwdefaults__, new.__dict__ = function.__kwdefaults__, vars(function)
    return new


@functools.lru_cache(maxsize=4096)
def _tripwire(like: types.CodeType) -> types.CodeType:
    """Code with the same parameters and free variables, which only passes its arguments on."""
    names, count, flags = iter(like.co_varnames), like.co_argcount, like.co_flags
    positional = [next(names) for _ in range(count)]
    named = [next(names) for _ in range(like.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if flags & inspect.CO_VARARGS else []
    others = [f"**{next(names)}"] if flags & inspect.CO_VARKEYWORDS else []
    parameters = [*positional, *(rest or ["*"] * bool(named)), *named, *others]
    if like.co_posonlyargcount:
        parameters.insert(like.co_posonlyargcount, "/")
    given = ", ".join([*positional, *rest, *(f"{name}={name}" for name in named), *others])
    call = f"{_HOOK!r}.__call__()({given})"
    free = ", ".join(("_zy_none", *like.co_freevars))
    lines = [
        f"def _zy_scope({free}):",
        f" def _zy_function({', '.join(parameters)}):",
        f"  if False: {', '.join(('None', *like.co_freevars))}",
        f"  return (yield from {call})" if flags & inspect.CO_GENERATOR else f"  return {call}",
    ]
    code = compile("\n".join(lines), _TRIPWIRE, "exec")
    for _ in range(2):
        code = next(x for x in code.co_consts if isinstance(x, types.CodeType))
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)


@contextlib.contextmanager
def _swapping(
    functions: Collection[types.FunctionType],
    code_for: Callable[[types.FunctionType], types.CodeType],
) -> Iterator[None]:
    counted = []
    try:
        with _lock:
            for function in functions:
                _originals.setdefault(function, function.__code__)
                _users[function] += 1
                counted.append(function)
                function.__code__ = code_for(function)
        yield
    finally:
        with _lock:
            for function in counted:
                _users[function] -= 1
                if not _users[function]:
                    del _users[function]
                    original, now = _originals.pop(function), function.__code__
                    is_ours = is_converted(now) or now.co_filename == _TRIPWIRE
                    function.__code__ = original if is_ours else now  # It may have replaced itself.
