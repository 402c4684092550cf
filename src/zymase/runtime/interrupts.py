"""Tells the loops of a running program about Ctrl-C.

Python's handler of a signal waits while the main thread is inside PJRT. But the interpreter at once
writes the signal's number to its *wakeup file*. For the length of a call, that file is a page of
memory which the program reads: the log of signals.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import mmap
import os
import signal
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from zymase.hlo import Array
from zymase.hlo.abi import SIGNAL_LOG
from zymase.runtime import process
from zymase.runtime.buffers import DeviceBuffer, shared, upload
from zymase.runtime.callbacks import Run, served
from zymase.runtime.device import DEVICE_ERRORS, Device


class _Log:
    def __init__(self) -> None:
        self.file = os.memfd_create("zymase signals") if hasattr(os, "memfd_create") else -1
        if self.file >= 0:
            os.ftruncate(self.file, SIGNAL_LOG.nbytes)
            os.set_blocking(self.file, False)
        self.entries = mmap.mmap(self.file, SIGNAL_LOG.nbytes)
        self.readers = 0
        """A host call of one program may run another."""

    def stop_loops(self) -> None:
        self.entries[self.entries.find(b"\0", 0)] = signal.SIGINT

    def clear(self, other_file: int) -> None:
        """The signals go on to the wakeup file that the log replaced, such as asyncio's."""
        if other_file >= 0:
            with contextlib.suppress(OSError):
                os.write(other_file, self.entries[:].rstrip(b"\0"))
        self.entries[:] = bytes(SIGNAL_LOG.nbytes)
        if self.file >= 0:
            os.lseek(self.file, 0, os.SEEK_SET)


_log = functools.cache(_Log)


def gets_signals() -> bool:
    return threading.get_ident() == process.free_thread


@functools.cache
def log(is_live: bool) -> Array:
    """A thread that gets no signals takes a log that stays empty."""
    return np.frombuffer(_log().entries if is_live else bytes(SIGNAL_LOG.nbytes), SIGNAL_LOG.dtype)


@functools.cache
def log_on(device: Device, is_live: bool) -> DeviceBuffer:
    return (shared if is_live else upload)(log(is_live), device)


def watched(run: Run, start: Iterable[list[Any]], is_served: bool) -> Iterable[list[Any]]:
    """Unpack `start`, and wait for its program. What a signal's handler raises goes into `run`.

    As in `Program.start`, no call follows outside a `try`, so Ctrl-C cannot lose the results.
    """
    log = _log()
    # The user's own handler may not raise. Then this thread must be free to run it, and see.
    handler = _signal.getsignal(_signal.SIGINT)  # `signal`'s wrapper takes microseconds.
    is_logged = log.file >= 0 and handler is signal.default_int_handler
    if is_served or not is_logged:
        start = served(run, start, log.stop_loops)
    if log.entries[0] and not log.readers:
        log.clear(-1)
    replaced, other_file = False, -1
    log.readers += 1
    try:
        if is_logged:
            (other_file,) = map(signal.set_wakeup_fd, [log.file])
            replaced = True
        (results,) = start
        while True:
            try:
                with contextlib.suppress(*DEVICE_ERRORS):  # Whoever reads the status gets it.
                    if type(status := results[-2]) is not np.ndarray:
                        status.block_until_ready()
                if replaced:
                    signal.set_wakeup_fd(other_file)
                    replaced = False
                if log.entries[0] and log.readers == 1:
                    log.clear(other_file)
                return [results]
            except BaseException as error:
                run.error = error
                log.stop_loops()
    finally:
        log.readers -= 1
        if replaced:  # Ctrl-C came out of a direct call, which has therefore ended.
            signal.set_wakeup_fd(other_file)
            if not log.readers:
                log.clear(other_file)
