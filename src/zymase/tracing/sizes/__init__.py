"""Axes whose length varies, as the tracer sees them.

The length of such an axis is an `hlo.Dim`. Its symbols come from two sources. One for an argument's
axis has a slot in the host program, so Python can decide questions about it, behind a guard. One
for a number that the device computes has checks in the place of guards.
"""

from zymase.tracing.sizes.lengths import (
    as_length,
    as_lengths,
    as_number,
    is_from_lengths,
    visible_length,
)
from zymase.tracing.sizes.matching import broadcast, broadcast_lengths, common, conformed
from zymase.tracing.sizes.symbols import (
    Sizes,
    assumed,
    capacity_for,
    first_capacity,
    holds,
    in_bucket,
    of_slot,
    of_value,
    outgrown,
    refusal,
    with_exact,
)

__all__ = [
    "Sizes",
    "as_length",
    "as_lengths",
    "as_number",
    "assumed",
    "broadcast",
    "broadcast_lengths",
    "capacity_for",
    "common",
    "conformed",
    "first_capacity",
    "holds",
    "in_bucket",
    "is_from_lengths",
    "of_slot",
    "of_value",
    "outgrown",
    "refusal",
    "visible_length",
    "with_exact",
]
