"""Runs each direct call with every buffer between pages that end the process when touched."""

import contextlib
import ctypes
import itertools
import mmap
from unittest import mock

import numpy as np

from zymase.backends.cpu.codegen import memory
from zymase.runtime.native import library

PAGE = mmap.PAGESIZE
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def _protect(address, nbytes, access=0):
    assert _mprotect(address, nbytes, access) == 0


def fenced(contents, side="end", is_writable=True):
    """A copy of its bytes that touches a guard on this side. An "odd" one is off by a byte."""
    room = _pages(contents.nbytes + 1)
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    start = PAGE + (side != "start") * (room - contents.nbytes - (side == "odd"))
    copy = whole[start : start + contents.nbytes]
    copy[:] = contents.reshape(-1).view(np.uint8)
    _protect(whole.ctypes.data, PAGE)
    _protect(whole.ctypes.data + PAGE + room, PAGE)
    if not is_writable:
        _protect(whole.ctypes.data + PAGE, room, mmap.PROT_READ)
    return copy


@contextlib.contextmanager
def guard_pages():
    """Gives a list that grows with each such call."""
    calls, gaps, turns = [], [], itertools.cycle([True, True, False])

    def spaced(sizes, _):
        offsets, end, is_at_end = {}, 0, next(turns)
        gaps.clear()  # The last call is for the whole scratch. Others are for a thread's part.
        for buffer, size in sizes.items():
            own = buffer.nbytes if size == memory._spacing(buffer) else size
            offsets[buffer] = end + is_at_end * (_pages(size) - own)
            gaps.append(end + _pages(size))
            end = gaps[-1] + PAGE
        return offsets

    class Library(library.Library):
        def __init__(self, source, code):
            super().__init__(source, code)
            self.source, self.gaps, self.call = source, [*gaps], self.guarded_call

        def guarded_call(self, arrays):
            _, log, status, *buffers = arrays
            calls.append(self)
            for side in "start", "odd", "end":
                own = {id(x): fenced(x, side) for x in (status, *buffers)}
                # All ones are NaN, so a read of what was never written is likely to show.
                size = max(self.gaps, default=0) + PAGE
                scratch = fenced(np.full(size, 255, np.uint8), "start")
                for gap in self.gaps:
                    _protect(scratch.ctypes.data + gap, PAGE)
                table = np.array([own[id(x)].ctypes.data for x in buffers])
                constants = fenced(self.source.constants, side.replace("odd", "end"), False)
                given = table, scratch, constants, own[id(status)], log, self.record
                _KERNEL(int(self.directory[2]))(*(x.ctypes.data for x in given))
            for x in status, *buffers:
                if x.tobytes() != own[id(x)].tobytes():
                    x.reshape(-1).view(np.uint8)[:] = own[id(x)]
            return 1

    with (
        mock.patch.multiple(memory, _packed=spaced, _TINY=1),
        mock.patch.multiple(library, Library=Library, _recent=type(library._recent)()),
    ):
        yield calls
