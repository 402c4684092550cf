"""Lets a child process read foreign input first.

MLIR's bytecode reader and some of StableHLO's verifiers crash or hang on damaged input, in too
many ways to list. So bytecode is only ever read in the child, which turns it into text, and text
is parsed here only after the child has survived it. One child serves the whole process.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading

from zymase.errors import Error, ModuleError
from zymase.hlo import standalone


class _Child:
    def __init__(self) -> None:
        self.parent = os.getpid()
        self.process = subprocess.Popen(
            [sys.executable, "-P", standalone.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        atexit.register(self.stop)
        assert self.process.stdout is not None
        standalone.receive(self.process.stdout)

    def is_usable(self) -> bool:
        return self.parent == os.getpid() and self.process.poll() is None

    def ask(self, data: bytes) -> bytes:
        assert self.process.stdin is not None and self.process.stdout is not None
        try:
            standalone.send(self.process.stdin, data)
            return standalone.receive(self.process.stdout)
        except BaseException:  # After an interrupt too: its next reply would be the wrong one.
            self.stop()
            raise

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self.parent == os.getpid():
            with contextlib.suppress(OSError), self.process:
                self.process.kill()


_child: _Child | None = None
_lock = threading.Lock()


def _ask(data: bytes) -> bytes | None:
    """The child's reply, or None if it dies."""
    global _child
    try:
        if _child is None or not _child.is_usable():
            _child = _Child()
    except (OSError, EOFError) as error:
        message = f"reading a module needs a child process, but {sys.executable} did not start"
        raise Error(message) from error
    try:
        return _child.ask(data)
    except (OSError, EOFError):
        return None


def screen(data: bytes, name: str) -> bytes:
    """Raise unless MLIR can safely be given `data`. For bytecode, returns it as text."""
    with _lock:
        # A child that has served for long may die of something other than this input.
        is_used = _child is not None and _child.is_usable()
        reply = _ask(data) or (_ask(data) if is_used else None)
    reply = reply or standalone.REFUSED + b"it is so malformed that MLIR crashes or hangs on it"
    if reply.startswith(standalone.REFUSED):
        reason = reply[1:2000].decode(errors="replace")
        raise ModuleError(f"{name} cannot be read: {reason}. Export it again.")
    return reply[1:]
