"""Turns axes of variable length into fixed ones, by padding and masking.

XLA has only fixed shapes. So an array is kept at the most that each axis can hold, and an `Extent`
says where along the axis its elements lie. The other positions are *padding*, and may hold
anything. Most ops just line up their operands' elements, and compute on the padding too. An op that
combines elements along the axis first replaces the padding by what changes nothing: 0 in a sum, the
lowest value in a maximum. A slice, a mask and most reshapes only change the extent, and move
nothing.

The pass takes out the symbols that one trace has defined, when that trace ends. Those of the traces
round it stay. So every other pass sees only symbols that are constant in its function.
"""

from zymase.padding import combining, control, indexing, movement
from zymase.padding.driver import padded

__all__ = ["combining", "control", "indexing", "movement", "padded"]
