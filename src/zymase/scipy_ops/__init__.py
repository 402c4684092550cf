"""SciPy's functions on traced values. Each is registered on first use."""

from zymase.scipy_ops import functions, special, stats
