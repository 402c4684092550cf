"""Saves and loads the state of any object."""

from zymase.nn.checkpoints.state import load, save

__all__ = ["load", "save"]
