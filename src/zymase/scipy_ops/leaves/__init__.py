"""Ports of the compiled routines that SciPy's Python calls, so that the rest can be traced."""

from zymase.scipy_ops.leaves import (
    cosines,
    decompositions,
    filters,
    lapack,
    resampling,
    scattered,
    schur,
    spatial,
    splines,
)
