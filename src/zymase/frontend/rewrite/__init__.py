"""Rewrites a function's source, so that the tracer sees its control flow and its calls."""
