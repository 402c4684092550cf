"""Rewrites of a kernel's function, before it is lowered."""
