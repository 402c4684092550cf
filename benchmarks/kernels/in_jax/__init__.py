"""Each kernel as one writes it for JAX: `scan` and `fori_loop`, masks, and whole-array steps.

A function here has its kernel's name and arguments. It returns the kernel's results, and then the
new contents of the arguments that the kernel changes. Where a loop's steps are independent, they
are one array operation. No factorisation or solver is replaced by a library's.
"""

from collections.abc import Callable

import jax
import numpy as np

from benchmarks.kernels.in_jax import (
    discrete,
    linear_algebra,
    physics,
    signals,
    stencils,
    whole_arrays,
)
from benchmarks.kernels.registry import Kernel


def compiled(kernel: Kernel, args: tuple) -> Callable:
    """It takes and gives NumPy arrays. Python's numbers among `args` are constants to it."""
    module = globals()[kernel.function.__module__.rpartition(".")[2]]
    static = [i for i, x in enumerate(args) if not isinstance(x, np.ndarray)]
    jitted = jax.jit(getattr(module, kernel.name), static_argnums=static)

    @jax.enable_x64(True)
    def call(*args):
        results = jitted(*args)
        return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))

    return call
