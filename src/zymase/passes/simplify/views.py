"""In a loop, reads and writes a small part of a view straight from and to the array beneath it.

Otherwise `a[i][j] = x` would move a whole row at every step, and so would its derivative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Op, Shape, Value, long_axes
from zymase.passes.simplify.builder import Draft, pattern
from zymase.passes.simplify.movement import is_read_at


class _Part(NamedTuple):
    """A block of an array. The starts are in range."""

    starts: Sequence[Value]
    sizes: Shape

    @classmethod
    def of(cls, x: Value, starts: Sequence[Value | int], sizes: Shape) -> _Part:
        values = (s if isinstance(s, Value) else hlo.constant(s, hlo.INDEX) for s in starts)
        bounds = zip(values, x.shape, sizes, strict=True)
        return cls([_clamped(start, length - size) for start, length, size in bounds], sizes)


def _clamped(start: Value, last: int) -> Value:
    if last == 0:
        return hlo.constant(0, hlo.INDEX)
    return hlo.convert(hlo.clamp(0, start, min(last, hlo.highest(start.dtype))), hlo.INDEX)


def _view(x: Value, sizes: Shape, *kinds: str) -> Op | None:
    """The op that made `x` in this region, if it is of these kinds and `sizes` is a small part."""
    block = hlo.current_builder().block
    if x.block is not block or block is block.function.body:
        return None
    view = x.made_by(*kinds) if hlo.is_small_part(math.prod(sizes), x.size) else None
    if view is None or set(view.attrs.get("strides", ())) - {1}:
        return None
    if view.kind == "reshape" and math.prod(sizes) > 1:
        return None if hlo.kept_axes(x.shape, view.operands[0].shape) is None else view
    return view


def _beneath(view: Op, starts: Sequence[Value | int], sizes: Shape) -> _Part:
    """The same elements, as a part of the view's operand."""
    (base, *corner), shape = view.operands, view.result.shape
    part = _Part.of(view.result, starts, sizes)
    if view.kind == "transpose":
        order = hlo.inverse_permutation(view.attrs["permutation"])
        return _Part([part.starts[i] for i in order], tuple(sizes[i] for i in order))
    if view.kind != "reshape":
        window = _Part.of(base, view.attrs.get("start_indices", corner), shape)
        return _Part(list(map(hlo.add, window.starts, part.starts)), sizes)
    places, lengths = [hlo.constant(0, hlo.INDEX)] * base.ndim, [1] * base.ndim
    if (kept := hlo.kept_axes(shape, base.shape)) is not None:
        for source, axis in kept.items():
            places[axis], lengths[axis] = part.starts[source], sizes[source]
    else:
        offsets = (part.starts[i] * math.prod(shape[i + 1 :]) for i in long_axes(shape))
        flat = sum(offsets, places[0])
        for axis in long_axes(base.shape):
            places[axis] = hlo.remainder(flat / math.prod(base.shape[axis + 1 :]), base.shape[axis])
    return _Part(places, tuple(lengths))


def _as_viewed(view: Op, x: Value, shape: Shape) -> Value:
    """`x`, which has the axes of the view's operand, with those of its result."""
    if view.kind == "transpose":
        return hlo.transpose(x, view.attrs["permutation"])
    return hlo.reshape(x, shape)


@pattern("dynamic_slice", "slice")
def _read(op: Draft) -> Value | None:
    (x, *starts), sizes = op.operands, op.type.shape
    view = _view(x, sizes, "reshape", "transpose", "slice", "dynamic_slice")
    if view is None or set(op.attrs.get("strides", ())) - {1}:
        return None
    part = _beneath(view, op.attrs.get("start_indices", starts), sizes)
    return _as_viewed(view, hlo.dynamic_slice(view.operands[0], *part), sizes)


@pattern("dynamic_update_slice")
def _write_to_rearranged(op: Draft) -> Value | None:
    """The view moves after the write, where it cancels against the way back."""
    x, update, *starts = op.operands
    view = _view(x, update.shape, "reshape", "transpose")
    if view is None:
        return None
    part = _beneath(view, starts, update.shape)
    if view.kind == "transpose":
        update = hlo.transpose(update, hlo.inverse_permutation(view.attrs["permutation"]))
    update = hlo.reshape(update, part.sizes)
    written = hlo.dynamic_update_slice(view.operands[0], update, part.starts)
    return _as_viewed(view, written, x.shape)


@pattern("dynamic_update_slice")
def _write_to_window(op: Draft) -> Value | None:
    """A window is read, written and put back."""
    x, window, *corner = op.operands
    write = window.made_by("dynamic_update_slice")
    if write is None:
        return None
    old, update, *starts = write.operands
    view = _view(old, update.shape, "slice", "dynamic_slice")
    if view is None or not is_read_at(old, x, corner):
        return None
    return hlo.dynamic_update_slice(x, update, _beneath(view, starts, update.shape).starts)
