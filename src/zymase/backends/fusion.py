"""Tells XLA:CPU where one loop should end and the next begin."""

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Value

LAYOUT_CONSTRAINT = "@LayoutConstraint"
VECTOR = 8
"""The elements that one instruction takes. Shorter rows run as scalar code."""


def materialized(x: Value) -> Value:
    """`x`, computed once into row-major memory of its own.

    XLA otherwise fuses cheap ops into each of their readers, and repeats them for every read.
    It fuses nothing across a layout constraint, and emits no copy for one that already holds.
    Before jaxlib 0.12.1 it drops an `optimization_barrier` before it fuses.
    """
    if x.made_by(LAYOUT_CONSTRAINT):
        return x
    row_major = [hlo.row_major(x.ndim)]
    attrs = {
        "call_target_name": LAYOUT_CONSTRAINT[1:],
        "operand_layouts": row_major,
        "result_layouts": row_major,
    }
    return hlo.emit("custom_call", [x], [x.type], attrs).result


def transposed(x: Value, order: Sequence[int]) -> Value:
    """A transpose that takes the place of one before it, so that two may cancel."""
    if inner := x.made_by("transpose"):
        x, order = inner.operands[0], [inner.attrs["permutation"][axis] for axis in order]
    return hlo.transpose(x, order)


def false_once_computed(x: Value) -> Value:
    """A flag that XLA cannot know before `x`, since it does not reason about floats."""
    element = hlo.reshape(hlo.slice_(x, [0] * x.ndim, [1] * x.ndim), ())
    number = hlo.convert(element, "float32")
    return number < number
