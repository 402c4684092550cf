"""Rules of `reduce_window` and `select_and_scatter`. A window credits its first extreme.

As in XLA, padding and the holes of a base dilation take no part in a window, whatever its initial
value.
"""

from __future__ import annotations

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import WINDOW_KEYS, Combine, GatherDims, Op, Operand, Value
from zymase.hlo.composites.cumulative import cumulative
from zymase.passes.derivatives.declare import expands, linear, paired, transposed, variants
from zymase.passes.derivatives.rules import folds
from zymase.passes.derivatives.rules.movement import wide_sum
from zymase.passes.derivatives.rules.reductions import body_variant, combiner, starts
from zymase.passes.derivatives.tangents import Mask, Tangents, dense
from zymase.passes.window_argmax import region_as_function, scatter_to_argmax, window_argmax

_PLAIN_KEYS = WINDOW_KEYS[:3]


def _is_dilated(op: Op) -> bool:
    return any(d > 1 for d in op.attrs["base_dilations"] + op.attrs["window_dilations"])


def _running_axis(op: Op) -> tuple[int, bool] | None:
    """If each window is a whole prefix or suffix of one axis, that axis and whether a suffix."""
    sizes, strides, padding = (op.attrs[key] for key in _PLAIN_KEYS)
    axes = [axis for axis, size in enumerate(sizes) if size > 1 or any(padding[axis])]
    if len(axes) != 1 or _is_dilated(op) or max(strides) > 1:
        return None
    (axis,) = axes
    n = op.operands[0].shape[axis]
    is_running = sizes[axis] == n and padding[axis] in ((n - 1, 0), (0, n - 1))
    return (axis, padding[axis][0] == 0) if is_running else None


variants("reduce_window")(body_variant)


@linear("reduce_window: add")
def _window_sum(op: Op, ct: Value, active: Mask) -> Tangents:
    if running := _running_axis(op):
        return [cumulative(ct, running[0], "add", not running[1]), None]
    sizes, strides, padding, base_dilations, dilations = (op.attrs[key] for key in WINDOW_KEYS)
    low, high = [], []
    for axis, n in enumerate(op.operands[0].shape):
        before = padding[axis][0]
        low.append((sizes[axis] - 1) * dilations[axis] - before)
        high.append((n - 1) * base_dilations[axis] + before - (ct.shape[axis] - 1) * strides[axis])
    summed = hlo.reduce_window(
        [hlo.pad(ct, 0, low, high, [stride - 1 for stride in strides])],
        [0],
        lambda a, b: [a + b],
        window_dimensions=sizes,
        window_strides=base_dilations,
        window_dilations=dilations,
    )
    return [*summed, None]


def _taken(x: Value, indices: Value) -> Value:
    dims = GatherDims((), (0,), (), (), (0,), indices.ndim)
    return hlo.select(indices < 0, 0, hlo.gather(hlo.reshape(x, (x.size,)), indices, dims, (1,)))


def _keeps_extreme(op: Op) -> Combine:
    return lambda a, b: hlo.compare(a, b, "GE" if combiner(op) == "maximum" else "LE")


def _pool_forward(op: Op, tangents: Tangents) -> Tangents:
    (x, _), (t, _), keeps = op.operands, dense(tangents, op.operands), _keeps_extreme(op)

    def choose(left: folds.Elements, right: folds.Elements) -> list[Value]:
        keep = keeps(left[0], right[0])
        return [hlo.select(keep, a, b) for a, b in zip(left, right, strict=True)]

    if running := _running_axis(op):
        return folds.running_fold(choose, [x, t], *running)[1:]
    return [_taken(t, window_argmax(op, x, keeps))]


def _pool_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    crops = any(side < 0 for sides in op.attrs["padding"] for side in sides)
    if crops or _is_dilated(op) or _running_axis(op):
        return transposed(_pool_forward)(op, cotangents, active)
    (ct,), window = dense(cotangents, op.results), {key: op.attrs[key] for key in _PLAIN_KEYS}
    keeps = _keeps_extreme(op)
    return [hlo.select_and_scatter(op.operands[0], ct, 0, keeps, hlo.add, **window), None]


paired("reduce_window: extreme", _pool_forward, _pool_reverse)


@expands("reduce_window: any body")
def windows_as_trees(op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
    inits, merge = starts(op, inputs), folds.merge_of(op, inputs)
    if 0 in (inputs[0].size, inits[0].size):
        return inits
    xs: folds.Elements = folds.promoted(op, inputs[: len(inits)])
    if running := _running_axis(op):
        return merge(inits, folds.running_fold(merge, xs, *running))
    sizes, strides, padding, base_dilations, dilations = (op.attrs[key] for key in WINDOW_KEYS)

    def padded(x: Value, fill: Operand) -> Value:
        low, high = ([sides[i] for sides in padding] for i in (0, 1))
        return hlo.pad(x, fill, low, high, [dilation - 1 for dilation in base_dilations])

    def merge_present(left: folds.Elements, right: folds.Elements) -> list[Value]:
        """The last of an element's values says whether it is there at all."""
        (*a, has_a), (*b, has_b) = left, right
        return [
            hlo.select(has_a & has_b, both, hlo.select(has_a, only_a, only_b))
            for both, only_a, only_b in zip(merge(a, b), a, b, strict=True)
        ] + [has_a | has_b]

    xs = [*(padded(x, 0) for x in xs), padded(hlo.full(xs[0].shape, True, hlo.BOOL), False)]
    for axis in reversed(range(len(sizes))):  # The last axis first keeps the elements' order.
        xs = folds.sliding_fold(merge_present, xs, axis, sizes[axis], dilations[axis])
        xs = folds.cut(xs, axis, 0, xs[0].shape[axis], strides[axis])
    return merge_present([*inits, hlo.full(inits[0].shape, True, hlo.BOOL)], xs)[:-1]


@variants("select_and_scatter")
def _select_and_scatter_variant(op: Op) -> str:
    x, source, _ = op.operands
    is_plain = source.dtype == op.result.dtype and x.size and source.size
    return "add" if is_plain and combiner(op) == "add" else "any body"


def _scatter_forward(op: Op, tangents: Tangents) -> Tangents:
    derivatives = dense(tangents[1:3], op.operands[1:])
    return hlo.copy(op, [op.operands[0], *derivatives, *op.inputs[3:]]).results


def _scatter_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    (ct,) = dense(cotangents, op.results)
    source = _taken(ct, window_argmax(op, op.operands[0], region_as_function(op, 0, op.inputs)))
    return [None, source, wide_sum(ct, range(ct.ndim)), *[None] * (len(op.inputs) - 3)]


paired("select_and_scatter: add", _scatter_forward, _scatter_reverse)
expands("select_and_scatter: any body")(scatter_to_argmax)
