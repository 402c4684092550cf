"""Rewrites of `while` loops for XLA:CPU."""
