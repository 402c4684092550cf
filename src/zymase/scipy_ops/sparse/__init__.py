"""Sparse matrices. A traced one is SciPy's own object, whose `data` is a traced array."""

from zymase.scipy_ops.sparse import arithmetic, solves, structure
