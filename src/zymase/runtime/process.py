"""When PJRT must not be entered: in a forked child, and while Python exits.

A child has none of its parent's threads, so XLA would wait for them forever. And Python ends a
daemon thread by unwinding its stack, which aborts the process if jaxlib is on that stack.
"""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from jax._src import xla_bridge

from zymase.errors import Error, located

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SECONDS_TO_LEAVE = 10

free_thread: int | None = threading.main_thread().ident
"""The one that may enter without `admitted`."""
_is_forked = _is_exiting = False
_inside: list[threading.Thread] = []
_left = threading.Condition()
_compilers = ThreadPoolExecutor(thread_name_prefix="zymase compiles")
_compiling: set[Future[object]] = set()


def is_admitted() -> bool:
    return threading.current_thread() in _inside and not _is_forked


@contextlib.contextmanager
def admitted(needs_threads: bool = True) -> Iterator[None]:
    if _is_forked and needs_threads:
        raise located(
            Error(
                "this process was forked from one that had used a device, and XLA cannot run in "
                'it. Start workers with multiprocessing.get_context("spawn"), or fork them before '
                "the first compiled call."
            )
        )
    thread = threading.current_thread()
    with _left:
        if _is_exiting and thread.daemon and thread not in _inside:
            raise SystemExit  # It ends a thread in silence.
        _inside.append(thread)
    try:
        yield
    finally:
        with _left:
            _inside.remove(thread)
            _left.notify_all()


def guarded(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorates a function that enters PJRT."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if threading.get_ident() == free_thread:
            return function(*args, **kwargs)
        with admitted():
            return function(*args, **kwargs)

    return wrapper


def interruptible(compile_: Callable[[], _T]) -> _T:
    """After Ctrl-C it goes on in the background, and Python waits for it before it exits.

    Some versions of jaxlib do not heed Ctrl-C, and the others leave a thread that crashes at exit.
    """
    if threading.get_ident() != free_thread or not threading.main_thread().is_alive():
        return compile_()
    future: Future[_T] = _compilers.submit(compile_)
    _compiling.add(future)  # type: ignore[arg-type]
    future.add_done_callback(_compiling.discard)
    return future.result()


def _after_fork() -> None:
    global free_thread, _is_forked, _left
    _is_forked = _is_forked or xla_bridge.backends_are_initialized()
    free_thread, _left = None if _is_forked else threading.get_ident(), threading.Condition()
    _inside.clear()
    _compiling.clear()


def _before_exit() -> None:
    global _is_exiting
    if _compiling:  # Another Ctrl-C has ended the wait for it.
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    with _left:
        _is_exiting, threads = True, set(_inside)
        _left.wait_for(lambda: not _inside, _SECONDS_TO_LEAVE)
    for thread in threads:
        thread.join(0.1)  # It may still be freeing its results.


atexit.register(_before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
