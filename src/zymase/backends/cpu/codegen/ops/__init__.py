"""Lowers the ops on arrays, by family."""
