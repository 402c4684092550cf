"""Whole models of `zymase.nn`'s layers, and the same models in JAX and PyTorch."""
