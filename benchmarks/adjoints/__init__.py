"""Gradients of scalar loops, beside adjoints that were derived by hand and compiled by Numba."""
