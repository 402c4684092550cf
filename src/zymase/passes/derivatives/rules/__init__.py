"""Derivative rules, by family of ops. Importing a family registers it."""

from zymase.passes.derivatives.rules import (
    batch_norm,
    elementwise,
    factorizations,
    fourier,
    indexing,
    movement,
    products,
    reductions,
    solves,
    special,
    windows,
)
from zymase.passes.derivatives.rules.control import branches, calls, checkpoint, custom, loops
