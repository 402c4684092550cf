"""Spares LLVM the work of making machine code fast, which is most of the time of many tests.

Our own passes and XLA's rewrites of the program run as usual.
"""

import contextlib
from unittest import mock

from zymase.backends import options
from zymase.runtime.native import compiler

_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_usual_options = options.compiler_options
_FOR_GOOD = contextlib.ExitStack()


def _options(function, target):
    if target.platform != "cpu":
        return _usual_options(function, target)
    plain_loops = {"xla_cpu_use_fusion_emitters": False} if target.jaxlib_version < (0, 11) else {}
    return _usual_options(function, target) | _OPTIONS | plain_loops


def quick_xla():
    return mock.patch.object(options, "compiler_options", _options)


@contextlib.contextmanager
def quick_code():
    """Not for guard pages: LLVM's quickest selection of instructions may read past a scalar."""
    with quick_xla(), mock.patch.object(compiler, "optimisation_level", lambda: 0):
        yield


def start_quick_code():
    """For the rest of the process."""
    _FOR_GOOD.enter_context(quick_code())
