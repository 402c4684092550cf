"""Computations that are emitted as one composite op, so that passes can treat them whole."""
