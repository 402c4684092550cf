"""Reductions of any associative body, written out in elementwise ops and slices.

An element is a list of values, one for each operand. Every fold keeps the elements in order and
takes a logarithmic number of steps.
"""

from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.batching import batch_block

Elements = Sequence[Value]
Merge = Callable[[Elements, Elements], Elements]


def apply_body(op: Op, inputs: Sequence[Value], arrays: Elements) -> list[Value]:
    """Apply the op's scalar region to each position of equally shaped arrays."""
    (body,), first = op.regions, arrays[0]
    lanes = [hlo.reshape(x, (first.size,)) for x in arrays]
    results = batch_block(body, [*lanes, *op.captured_by(body, inputs)], first.size)
    return [hlo.reshape(hlo.broadcast_to(y, (first.size,)), first.shape) for y in results]


def merge_of(op: Op, inputs: Sequence[Value]) -> Merge:
    return lambda left, right: apply_body(op, inputs, [*left, *right])


def promoted(op: Op, values: Elements) -> list[Value]:
    """One value for each result, in its dtype: a body may be wider than the operands."""
    return [hlo.convert(x, y.dtype) for x, y in zip(values, op.results, strict=True)]


def cut(xs: Elements, axis: int, start: int, limit: int, stride: int = 1) -> list[Value]:
    return [hlo.slice_axis(x, axis, start, limit, stride) for x in xs]


def _join(axis: int, *parts: Elements) -> list[Value]:
    filled = [part for part in parts if part[0].shape[axis]]
    return [hlo.concatenate(pieces, axis) for pieces in zip(*filled, strict=True)]


def _pairs_merged(merge: Merge, xs: Elements, axis: int) -> Elements:
    n = xs[0].shape[axis]
    return merge(cut(xs, axis, 0, n - 1, 2), cut(xs, axis, 1, n, 2))


def fold(merge: Merge, xs: Elements, axis: int) -> Elements:
    """Merge a non-empty axis down to length 1."""
    while (n := xs[0].shape[axis]) > 1:
        xs = _join(axis, _pairs_merged(merge, xs, axis), cut(xs, axis, n - n % 2, n))
    return xs


def running_fold(merge: Merge, xs: Elements, axis: int, reverse: bool = False) -> Elements:
    """The fold of every prefix, or of every suffix, in linear work and memory."""
    if reverse:
        flipped = [hlo.reverse(x, [axis]) for x in xs]
        folded = running_fold(lambda left, right: merge(right, left), flipped, axis)
        return [hlo.reverse(y, [axis]) for y in folded]
    n = xs[0].shape[axis]
    if n < 2:
        return xs
    odd, even = running_fold(merge, _pairs_merged(merge, xs, axis), axis), cut(xs, axis, 0, 1)
    if n > 2:
        even = _join(axis, even, merge(cut(odd, axis, 0, (n - 1) // 2), cut(xs, axis, 2, n, 2)))
    last = cut(even, axis, n // 2, (n + 1) // 2)
    pairs = zip(cut(even, axis, 0, n // 2), odd, strict=True)
    return _join(axis, [_interleave(a, b, axis) for a, b in pairs], last)


def _interleave(a: Value, b: Value, axis: int) -> Value:
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    columns = [hlo.reshape(x, (*before, n, 1, *after)) for x in (a, b)]
    return hlo.reshape(hlo.concatenate(columns, axis + 1), (*before, 2 * n, *after))


def sliding_fold(merge: Merge, xs: Elements, axis: int, window: int, dilation: int) -> Elements:
    """The fold of the window at each position where it fits."""
    if window == 1:
        return xs

    def extended(left: Elements, length: int, right: Elements) -> Elements:
        offset, n = length * dilation, right[0].shape[axis]
        return merge(cut(left, axis, 0, n - offset), cut(right, axis, offset, n))

    half = sliding_fold(merge, xs, axis, window // 2, dilation)
    doubled = extended(half, window // 2, half)
    return extended(doubled, window - 1, xs) if window % 2 else doubled
