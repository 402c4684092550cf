"""Makes the code generator write for other processors, or take its rarer paths on small arrays."""

import contextlib
import functools
from unittest import mock

import jax
import pytest

from zymase.backends.cpu.blocking import choice, emission, stages
from zymase.backends.cpu.codegen import lowering, memory, schedule, scope
from zymase.backends.cpu.codegen.llvm import kernel, nests, tiles
from zymase.backends.cpu.codegen.loops import vectorising
from zymase.backends.cpu.codegen.ops import products, reductions
from zymase.backends.cpu.codegen.rewrites import layouts
from zymase.runtime import native
from zymase.runtime.native import compiler, library

HOST = native.host_processor()
X86 = {64: ("skylake-avx512", 32), 32: ("haswell", 16), 16: ("x86-64-v2", 16)}
"""By the bytes of a vector: LLVM's name, which implies the features, and the registers."""
WIDTHS = [n for n in X86 if HOST and n <= HOST.vector_bytes]
MARKS = [pytest.mark.cpu_only, pytest.mark.skipif(not HOST, reason="XLA runs everything here")]


def processor(width=None, cores=1):
    """One whose code this machine can run."""
    if width in (None, HOST.vector_bytes):
        return HOST._replace(cores=cores)
    name, registers = X86[width]
    return HOST._replace(
        name=name, features="", vector_bytes=width, registers=registers, cores=cores
    )


@functools.cache
def _start_threads(cores):
    """Each count of cores gets its own pool. XLA takes one handler, which serves them all."""
    library._support(HOST)
    with mock.patch.object(jax.ffi, "register_ffi_target"):
        library._support(processor(None, cores))


@contextlib.contextmanager
def generating(width=None, cores=1):
    """What is compiled inside is for this processor."""
    _start_threads(cores)
    with (
        mock.patch.object(native, "host_processor", lambda: processor(width, cores)),
        mock.patch.object(compiler, "host_processor", lambda: processor(None, cores)),
    ):
        yield


LOW_THRESHOLDS = {
    "threads": [
        (schedule, {"WORTH_SHARING": 20, "_CYCLES_A_TASK": 60}),
        (kernel, {"_WORTH_A_FUNCTION": 40}),
    ],
    "blocks": [
        (choice, {"_CACHE": 16, "_WORTH_IT": -1e9, "_MOST_PARTIAL_BYTES": 256}),
        (stages, {"_HUGE": 512}),
        (emission, {"_MOST_ROUNDS": 2}),  # Each round may double the code.
    ],
    "reductions": [
        (reductions, {"_BLOCK_BYTES": 32, "_ROWS_AT_ONCE": 2, "_WORTH_NARROWING": 2}),
        (schedule, {"_LONG_ROW": 2, "_MANY_ROWS": 4}),
    ],
    "tiles": [
        (products, {"_TINY": 8, "_FAR_BYTES": 16, "_OWN_CACHE": 64}),
        (tiles, {"_PANEL_VECTORS": 16, "_BLOCK_VECTORS": 8}),
    ],
    "transposes": [
        (schedule, {"_LEAST_TRANSPOSED": 16, "_TRANSPOSING": -1}),
        (nests, {"_TILE_ROWS": 8, "_TILE_COLUMNS": 8}),
    ],
    "loops": [
        (vectorising, {"FEWEST_STEPS": 2}),
        (layouts, {"_LONG": 2, "_LEAST_ELEMENTS": 1, "_MIXED": 0}),
    ],
    "memory": [
        (scope, {"_WORTH_SWAPPING": 1, "_WORTH_REUSING": 1}),
        (memory, {"_TINY": 1}),
        (lowering, {"_LARGEST_EXPRESSION": 24}),
    ],
}


@contextlib.contextmanager
def low_thresholds(*names):
    with contextlib.ExitStack() as stack:
        for name in names:
            for module, values in LOW_THRESHOLDS[name]:
                stack.enter_context(mock.patch.multiple(module, **values))
        yield
