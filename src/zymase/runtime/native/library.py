"""A program's kernels, loaded. They are called from XLA, or straight from Python."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import marshal
import string
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from importlib import resources
from typing import Any

import jax
import numpy as np

from zymase import hlo
from zymase.hlo import Array
from zymase.hlo.abi import ALIGNMENT, HANDLER, KernelSource, Processor
from zymase.runtime import disk_cache
from zymase.runtime.executable import Origin
from zymase.runtime.native import compiler
from zymase.runtime.process import interruptible

FFI_OFFSETS = {
    **{"FRAME_EXTENSION": 8, "FRAME_API": 16, "FRAME_ARG_COUNT": 56, "FRAME_ARGS": 72},
    **{"FRAME_RESULTS": 112, "BUFFER_DATA": 24, "EXTENSION_TYPE": 8, "EXTENSION_METADATA": 24},
    **{"METADATA_MAJOR": 24, "API_ERROR_CREATE": 48},
}
"""In bytes, in the structures of `xla/ffi/api/c_api.h`."""
_KEPT_SCRATCH = 1 << 29
_KEPT_LIBRARIES = 256
_SPINS = 10_000
"""About 0.2 ms, after which an idle thread sleeps."""

# XLA's threads flush subnormal numbers to zero, and NumPy's do not.
_X86 = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
declare void @llvm.x86.sse2.pause()
define internal void @keep_subnormals(ptr %saved) {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %saved)
  %old = load i32, ptr %saved
  %new = and i32 %old, -32833
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
define internal void @restore(ptr %saved) {
  call void @llvm.x86.sse.ldmxcsr(ptr %saved)
  ret void
}
"""
_ARM = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
declare void @llvm.aarch64.hint(i32)
define internal void @keep_subnormals(ptr %saved) {
  %old = call i64 @llvm.aarch64.get.fpcr()
  store i64 %old, ptr %saved
  %new = and i64 %old, -16777217
  call void @llvm.aarch64.set.fpcr(i64 %new)
  ret void
}
define internal void @restore(ptr %saved) {
  %old = load i64, ptr %saved
  call void @llvm.aarch64.set.fpcr(i64 %old)
  ret void
}
"""
_FEW_CORES = 4
"""With more, moving every thread would cost more than the loss of one core does."""
_NO_AFFINITY = """
define internal void @enrol(i64 %thread) { ret void }
define internal void @keep_apart() { ret void }
"""


def _template(name: str) -> string.Template:
    return string.Template(resources.files(__package__).joinpath(name).read_text("utf-8"))


def support_text(processor: Processor) -> str:
    is_x86 = processor.triple.startswith("x86")
    affinity = _template("affinity.ll").substitute(
        THREADS=processor.cores, GETTID=186 if is_x86 else 178
    )
    has_few_cores = sys.platform == "linux" and processor.cores <= _FEW_CORES
    return _template("support.ll").substitute(
        FFI_OFFSETS,
        AFFINITY=affinity if has_few_cores else _NO_AFFINITY,
        FLOAT_STATE=_X86 if is_x86 else _ARM,
        PAUSE="call void @llvm." + ("x86.sse2.pause()" if is_x86 else "aarch64.hint(i32 1)"),
        SPINS=_SPINS * (1 if is_x86 else 30),
        THREADS=processor.cores,
        KEPT_BYTES=_KEPT_SCRATCH,
        HUGE_PAGES=14 if sys.platform == "linux" else 0,
        AFTER_HEADER=object.__basicsize__,
        ITEMS=tuple.__basicsize__,
    )


def _code(text: str, processor: Processor) -> tuple[list[bytes], Origin]:
    level = compiler.optimisation_level()
    key = repr(("objects", text, processor, compiler.version(), level)).encode()
    with hlo.timed("disk cache"):
        if saved := disk_cache.read(key):
            return marshal.loads(saved), "disk"
    with hlo.timed("LLVM compilation"):
        code = interruptible(functools.partial(compiler.machine_code, text, processor))
    with hlo.timed("disk cache"):
        disk_cache.write(key, marshal.dumps(code))
    return code, "compiled"


class _Support:
    """There is one, and it is never freed: its threads run until the process ends."""

    def __init__(self, processor: Processor) -> None:
        def python(name: str, *types: Any) -> Any:
            return ctypes.PYFUNCTYPE(ctypes.c_void_p, *types)((name, ctypes.pythonapi))

        pointer, locking = ctypes.c_void_p, ("PyThread_acquire_lock", "PyThread_release_lock")
        imports = {name: ctypes.cast(python(name), pointer).value or 0 for name in locking}
        exports = ["slots", *(f"zymase_{x}" for x in ("worker", "parallel", "call", "handler"))]
        self.symbols = compiler.linked(
            _code(support_text(processor), processor)[0], imports, exports
        )
        self.symbols.detach()
        self.call: Callable[[tuple[Array, ...]], int] = ctypes.CFUNCTYPE(
            ctypes.c_int32, ctypes.py_object
        )(self.symbols["zymase_call"])
        handler = ctypes.CFUNCTYPE(pointer, pointer)(self.symbols["zymase_handler"])
        jax.ffi.register_ffi_target(HANDLER, jax.ffi.pycapsule(handler), platform="cpu")
        slots = (pointer * 16 * processor.cores).from_address(self.symbols["slots"])
        for thread in range(1, processor.cores):
            slots[thread][2] = lock = python("PyThread_allocate_lock")()
            python(locking[0], pointer, ctypes.c_int)(lock, 1)
            python("PyThread_start_new_thread", pointer, pointer)(
                self.symbols["zymase_worker"], thread
            )


_lock = threading.RLock()
_support = functools.cache(_Support)
_recent: OrderedDict[bytes, Library] = OrderedDict()


class _Owner:
    """Whatever holds the directory, as a running program does, thereby holds what it points to."""

    def __init__(self, words: list[int], *held: object) -> None:
        memory = np.zeros(len(words) + ALIGNMENT // 8, np.int64)
        directory = memory[-memory.ctypes.data % ALIGNMENT // 8 :][: len(words)]
        directory[:] = words
        self._held, self.__array_interface__ = (directory, *held), directory.__array_interface__


class Library:
    def __init__(self, source: KernelSource, code: list[bytes]) -> None:
        host = compiler.host_processor()
        assert host is not None
        with _lock:
            support = _support(host)
        names = [f"kernel{kernel.number}" for kernel in source.kernels]
        symbols = compiler.linked(
            code, {"zymase_parallel": support.symbols["zymase_parallel"]}, names
        )
        places = source.instruments.places if source.instruments else 1
        self.record = np.zeros((host.cores, places), np.int64)
        """What a profiled kernel adds to: see `abi.Instruments`."""
        self.record[0, 0] = places
        words = [source.constants.ctypes.data, self.record.ctypes.data]
        for name, kernel in zip(names, source.kernels, strict=True):
            words += [symbols[name], kernel.scratch]
        self.directory = np.asarray(_Owner(words, symbols, source.constants, self.record))
        self.call = support.call


def load_library(source: KernelSource, processor: Processor) -> tuple[Library, Origin]:
    digest = hashlib.sha256(
        repr((source.text, processor, [x.scratch for x in source.kernels])).encode()
    )
    digest.update(source.constants.data)
    with _lock:
        if (key := digest.digest()) in _recent:
            _recent.move_to_end(key)
            return _recent[key], "memory"
    code, origin = _code(source.text, processor)
    library = Library(source, code)
    with _lock:
        _recent[key] = library
        if len(_recent) > _KEPT_LIBRARIES:
            _recent.popitem(last=False)
    return library, origin
