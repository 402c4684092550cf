"""SciPy's functions on traced values. Each is registered on first use."""

from zymase.scipy_ops import (
    aliases,
    functions,
    leaves,
    solvers,
    sparse,
    special,
    special_kernels,
    stats,
)
