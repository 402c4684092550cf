"""Finds which entries of a Jacobian can be nonzero, and how to get them in few passes."""

from zymase.passes.sparsity.colouring import Compression, compressions
from zymase.passes.sparsity.pattern import Pattern, pattern_of
