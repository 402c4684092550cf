"""Starts the programs of meshes one at a time.

Devices that get two programs in different orders wait for each other forever. XLA:CPU also runs out
of threads when many are queued, and in both cases it aborts the process.
"""

import contextlib
import operator
import threading
from collections.abc import Iterable
from typing import Any

from zymase.runtime.buffers import DeviceBuffer
from zymase.runtime.device import DEVICE_ERRORS

_lock = threading.Lock()
_last: list[DeviceBuffer] = []
"""A result of the latest program on a mesh of CPUs."""


def run_serially(start: Iterable[list[Any]], on_cpu: bool) -> Iterable[list[Any]]:
    """Unpack `start`. As in `Program.start`, no call follows, so Ctrl-C cannot lose the results."""
    acquire, release = (map(operator.call, [step]) for step in (_lock.acquire, _lock.release))
    held: object = False
    try:
        (held,) = acquire
        for buffer in _last:
            with contextlib.suppress(*DEVICE_ERRORS):  # Whoever reads it gets the error.
                buffer.block_until_ready()
        (results,) = start
        _last[:] = results[:1] if on_cpu else []
    finally:
        if held:
            (_,) = release
    return [results]
