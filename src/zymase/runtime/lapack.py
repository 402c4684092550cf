"""Loads LAPACK for the modules that call it. A call made before that kills the process."""

import numpy as np
from jaxlib import lapack

from zymase import hlo


def prepare_lapack(function: hlo.Function) -> None:
    if any(op.kind.startswith(("@lapack_", "@blas_")) for op in function.body.walk()):
        lapack.prepare_lapack_call("getrf_ffi", np.dtype(np.float64))  # This loads every routine.
