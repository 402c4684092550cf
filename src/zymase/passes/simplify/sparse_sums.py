"""Turns a sum of padded arrays that do not overlap into a concatenation.

The cotangent of an array that is read in slices is such a sum, and XLA would make a pass over the
whole array for each term.
"""

from itertools import accumulate, pairwise

from zymase import hlo
from zymase.hlo import Value
from zymase.passes.simplify.algebra import is_zero
from zymase.passes.simplify.builder import Draft, pattern

_MAX_PARTS = 256
"""Each term rebuilds the concatenation, so this bounds the work on one op."""


def _parts(x: Value) -> tuple[int, list[tuple[int, Value]]] | None:
    """An axis, and the parts of `x` with their offsets along it. All else is zero."""
    if (add := x.made_by("add")) and is_zero(add.operands[1]):
        x = add.operands[0]
    if (joined := x.made_by("concatenate")) and len(joined.operands) < _MAX_PARTS:
        axis = joined.attrs["dimension"]
        offsets = accumulate((part.shape[axis] for part in joined.operands), initial=0)
        placed = zip(offsets, joined.operands, strict=False)
        return axis, [(offset, part) for offset, part in placed if not is_zero(part)]
    pad = x.made_by("pad")
    if pad is None or not is_zero(pad.operands[1]) or not (edges := hlo.edge_padding(pad)):
        return None
    axes = [axis for axis, widths in enumerate(zip(*edges, strict=True)) if any(widths)]
    return (axes[0], [(edges[0][axes[0]], pad.operands[0])]) if len(axes) == 1 else None


@pattern("add")
def _add_disjoint(op: Draft) -> Value | None:
    first, second = map(_parts, op.operands)
    if first is None or second is None or first[0] != second[0]:
        return None
    axis, shape = first[0], op.type.shape
    parts = sorted(first[1] + second[1], key=lambda placed: placed[0])
    if any(start + part.shape[axis] > after for (start, part), (after, _) in pairwise(parts)):
        return None

    def zeros(length: int) -> Value:
        return hlo.full(hlo.resized(shape, axis, length), 0, op.type.dtype)

    pieces, end = [], 0
    for start, part in parts:
        pieces += [zeros(start - end), part] if start > end else [part]
        end = start + part.shape[axis]
    # Each element had a zero added to it, which turned -0 into 0.
    return hlo.concatenate([*pieces, zeros(shape[axis] - end)], axis) + 0
