"""How other threads cope while the globals and cells that a trace names hold stand-ins."""

import contextlib
import gc
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from zymase import tracing
from zymase.errors import TraceError, located
from zymase.objects import Graph

LOCK = threading.RLock()
"""Held while the user's own objects hold stand-ins, which no other thread's walk may see."""
_SECONDS_UNTIL_DEADLOCK = 20.0
_tracing_thread: int | None = None
_looking = threading.Lock()


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    global _tracing_thread
    with LOCK:
        outer, _tracing_thread = _tracing_thread, threading.get_ident()
        try:
            yield
        finally:
            _tracing_thread = outer


def _is_waiting(thread: int) -> bool:
    """Python 3.11 deadlocks if it collects garbage while it lists the threads' frames."""
    with _looking:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            frame = sys._current_frames().get(thread)
        finally:
            if was_enabled:
                gc.enable()
    return frame is None or frame.f_globals.get("__name__") == "threading"


def _wait_for_other_trace() -> None:
    """Raise if the thread that is tracing waits for others so long that it must be for this one."""
    last_moved = time.monotonic()
    while (thread := _tracing_thread) is not None and thread != threading.get_ident():
        if not _is_waiting(thread):
            last_moved = time.monotonic()
        elif time.monotonic() - last_moved > _SECONDS_UNTIL_DEADLOCK:
            problem = "a function that is being traced waits for this thread, which must trace too"
            raise located(TraceError(f"{problem}. Use threads outside compiled functions."))
        time.sleep(0.002)


def note_original(stand_in: object, original: object) -> None:
    if isinstance(stand_in, tracing.TracedArray):
        stand_in._original = original


def with_originals(root: object) -> Any:
    """`root` without the stand-ins that the caller picked up while another thread was tracing."""
    _wait_for_other_trace()
    with LOCK:
        graph = Graph(root, lambda x: tracing.original_of(x) is not x)
    if not graph.leaves:
        return root
    copied = graph.ancestors(graph.leaves)
    kept = (node for node in graph.nodes if node.kind or node not in copied)
    return graph.rebuild_nodes({node: tracing.original_of(node.obj) for node in kept})[graph.root]
