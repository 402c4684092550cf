"""Convolutions as contractions. See `products.py`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from zymase import hlo
from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import const
from zymase.backends.cpu.codegen.ops.products import Factor, as_floats, contracted, in_memory
from zymase.backends.cpu.codegen.ops.reductions import spread
from zymase.backends.cpu.codegen.scope import Scope
from zymase.backends.cpu.codegen.statements import Nest, Store
from zymase.backends.cpu.codegen.tensors import Tensor, axes_of, flat
from zymase.hlo import BOOL, Op, Shape

_MOST_SPREAD_TAPS = 128


def convolution(scope: Scope, op: Op, images: Tensor, kernel: Tensor) -> Tensor:
    dims, attrs = op.attrs["dimension_numbers"], op.attrs
    images = images.transposed([dims[0], *dims[2], dims[1]])
    kernel = kernel.transposed([*dims[5], dims[3], dims[4]])
    op, (images, kernel) = as_floats(scope, op, [images, kernel], (len(dims[2]) + 1, len(dims[2])))
    counts = tuple(op.result.shape[axis] for axis in dims[8])
    flips = [*(attrs.get("window_reversal") or [False] * len(counts)), False, False]
    starts = [(n - 1) * bool(flip) for n, flip in zip(kernel.shape, flips, strict=True)]
    kernel = kernel.sliced(kernel.shape, starts, [1 - 2 * bool(flip) for flip in flips])
    lows, gaps = [low for low, _ in attrs["padding"]], attrs["lhs_dilation"]
    if _is_better_spread(scope, op, images.shape, kernel.shape):
        found = _spread_out(scope, op, images, kernel, lows, counts)
    elif max(gaps, default=1) == 1 or max(*attrs["window_strides"], *attrs["rhs_dilation"]) > 1:
        none = (0,) * len(images.shape)
        images = spread(
            scope, images, const(0, images.node.dtype), none, none, (0, *(n - 1 for n in gaps), 0)
        )
        found = _windowed(scope, op, images, kernel, lows, counts)
    else:
        found = _by_phases(scope, op, images, kernel, lows, counts)
    return found.transposed(hlo.inverse_permutation([dims[6], *dims[8], dims[7]]))


def _is_better_spread(scope: Scope, op: Op, images: Shape, kernel: Shape) -> bool:
    """So it is when the outputs are too few to fill a vector, as for a first layer's input."""
    attrs, (*taps, inputs, outputs) = op.attrs, kernel
    steps = (*attrs["window_strides"], attrs["feature_group_count"], attrs["batch_group_count"])
    if max(steps) > 1 or not 1 < math.prod(taps) <= _MOST_SPREAD_TAPS:
        return False
    lanes, count = scope.processor.vector_bytes / op.result.dtype.itemsize, math.prod(taps)
    gathering = op.result.size / outputs * count / math.prod(attrs["lhs_dilation"]) * inputs
    products = math.ceil(count * outputs / lanes) * (inputs + 4)
    sums = count / taps[-1] * (math.ceil(taps[-1] * outputs / lanes) + 1) * 6
    return math.prod(images[:-1]) * (products + sums) < 0.8 * gathering * math.ceil(outputs / lanes)


def _spread_out(
    scope: Scope, op: Op, images: Tensor, kernel: Tensor, lows: Sequence[int], counts: Shape
) -> Tensor:
    """One product gives each pixel's share of every output that it reaches. Then they are added."""
    (batch, *_), (*taps, _, outputs), rank = images.shape, kernel.shape, len(counts)
    kernel = kernel.sliced(kernel.shape, [*(n - 1 for n in taps), 0, 0], [*[-1] * rank, 1, 1])
    kernel = kernel.transposed([*range(rank), rank + 1, rank])
    shares = contracted(scope, op, Factor(images, 0, 1), Factor(kernel, 0, 1))
    number, *axes, feature = axes_of(shares.shape)
    gaps = [*zip(op.attrs["lhs_dilation"], op.attrs["rhs_dilation"], strict=True)]
    places = [x * a + tap * b for x, tap, (a, b) in zip(axes, axes[rank:], gaps, strict=False)]
    total = Tensor((batch, *(x.high + 1 for x in places), outputs), const(0, op.result.dtype))
    scope.store(buffer := scope.buffer(total.size, op.result.dtype), total.place, total)
    place = flat([number, *places, feature], total.shape)
    store = Store(buffer, place, nodes.load(buffer, place) + shares.node, const(True, BOOL))
    long, serial = ([x for x in some if x.axes] for some in ((number, *axes, feature), axes[:-1]))
    scope.add(Nest(long, [store], serial, shareable=[number]))
    starts = [low - (n - 1) * gap for low, n, (_, gap) in zip(lows, taps, gaps, strict=True)]
    zero, shape = Tensor((), total.node), (batch, *counts, outputs)
    return Tensor.of(buffer, total.shape).padded(zero, shape, [0, *starts, 0])


def _by_phases(
    scope: Scope, op: Op, images: Tensor, kernel: Tensor, lows: Sequence[int], counts: Shape
) -> Tensor:
    """With gaps between the elements, each phase of the result meets only some of the taps."""
    gaps, dtype = op.attrs["lhs_dilation"], images.node.dtype
    shape = (images.shape[0] // op.attrs["batch_group_count"], *counts, kernel.shape[-1])
    buffer, taps = scope.buffer(math.prod(shape), dtype), kernel.shape[:-2]
    before = [-(-max(low, 0) // gap) for low, gap in zip(lows, gaps, strict=True)]
    lengths = [
        max(n + b, -(-(count + tap - low) // gap) + b + 1)
        for n, b, count, tap, low, gap in zip(
            images.shape[1:], before, counts, taps, lows, gaps, strict=False
        )
    ]
    wide = images.padded(
        Tensor((), const(0, dtype)), (images.shape[0], *lengths, images.shape[-1]), [0, *before, 0]
    )
    images = in_memory(scope, wide)
    for phase in itertools.product(
        *(range(min(gap, n)) for gap, n in zip(gaps, counts, strict=True))
    ):
        firsts = [(low - p) % gap for low, p, gap in zip(lows, phase, gaps, strict=True)]
        own = tuple(len(range(*each)) for each in zip(phase, counts, gaps, strict=True))
        window = tuple(len(range(*each)) for each in zip(firsts, taps, gaps, strict=True))
        part = Tensor((shape[0], *own, shape[-1]), const(0, dtype))
        if all(window):
            some = kernel.sliced((*window, *kernel.shape[-2:]), [*firsts, 0, 0], [*gaps, 1, 1])
            shifts = zip(lows, phase, firsts, gaps, before, strict=True)
            part = _windowed(
                scope,
                op,
                images,
                some,
                [(low - p - t) // gap - b for low, p, t, gap, b in shifts],
                own,
            )
        steps = zip(axes_of(part.shape), (0, *phase, 0), (1, *gaps, 1), strict=True)
        scope.store(buffer, flat([axis * gap + p for axis, p, gap in steps], shape), part)
    return Tensor.of(buffer, shape)


def _windowed(
    scope: Scope, op: Op, images: Tensor, kernel: Tensor, lows: Sequence[int], counts: Shape
) -> Tensor:
    """For images as (batch, *space, feature), and a kernel as (*window, in, out)."""
    strides, dilations = op.attrs["window_strides"], op.attrs["rhs_dilation"]
    by_feature, by_batch = op.attrs["feature_group_count"], op.attrs["batch_group_count"]
    (*taps, inputs, outputs), rank, groups = kernel.shape, len(counts), by_feature * by_batch
    spans = [
        (n - 1) * s + (t - 1) * d + 1
        for n, s, t, d in zip(counts, strides, taps, dilations, strict=True)
    ]
    images = images.padded(
        Tensor((), const(0, images.node.dtype)),
        (images.shape[0], *spans, images.shape[-1]),
        [0, *lows, 0],
    )
    if not images.is_view:  # The features or, for the gradient of a kernel, the batch come last.
        images = in_memory(scope, images)
    batch = images.shape[0] // by_batch
    group, number, *axes, feature = axes_of(shape := (groups, batch, *counts, *taps, inputs))
    places = [
        o * s + t * d for o, t, s, d in zip(axes, axes[rank:], strides, dilations, strict=False)
    ]
    index = [
        number + group * (batch * (by_batch > 1)),
        *places,
        feature + group * (inputs * (by_feature > 1)),
    ]
    a = Factor(Tensor(shape, images.at(index)), 1, rank + 1)
    kernel = in_memory(scope, kernel)
    group, column, *axes = axes_of(shape := (groups, outputs // groups, *taps, inputs))
    b = Factor(Tensor(shape, kernel.at([*axes, column + group * (outputs // groups)])), 1, rank + 1)
    found = contracted(scope, op, a, b).transposed([*range(1, rank + 2), 0, rank + 2])
    shape = (batch, *counts, outputs)
    return found.reshaped(shape) or Tensor.of(scope.copied(found).node.data, shape)
