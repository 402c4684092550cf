"""Equal ways to compute a convolution.

Each adds up the products that the convolution has and no others, so an infinity or a NaN in the
images reaches the same outputs in all of them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from zymase import hlo
from zymase.backends import geometry
from zymase.backends.cpu.products import product_over_rows
from zymase.backends.cpu.sums import sum_of_fused
from zymase.backends.fusion import false_once_computed, materialized, transposed
from zymase.backends.geometry import FIXED, Convolution, Slide, Window
from zymase.hlo import ConvDims, GatherDims, Shape, TensorType, Value

Form = Callable[[Convolution], Value]


def _sum(terms: Iterable[Value]) -> Value:
    return functools.reduce(hlo.add, terms)


def native(conv: Convolution) -> Value:
    """XLA's own op, in the layout of its fast kernel. Inside a loop XLA would not arrange that."""
    if geometry.tap_count(conv.window) > math.prod(conv.images.shape[1:-1]):
        # XLA would swap the operands and reverse the window, which only a scalar loop can run.
        images = materialized(conv.padded_images())
        conv = conv._replace(images=images, window=tuple(each.unpadded for each in conv.window))
    _, strides, padding, base_dilations, dilations = zip(*conv.window, strict=True)
    return hlo.convolution(
        conv.images,
        conv.kernel,
        ConvDims.channels_last(len(conv.window)),
        window_strides=strides,
        padding=padding,
        lhs_dilation=base_dilations,
        rhs_dilation=dilations,
        feature_group_count=conv.feature_groups,
        batch_group_count=conv.batch_groups,
    )


def multiply_add(conv: Convolution) -> Value:
    """One loop that scales a shifted copy of the images for each term. No batch groups."""
    *_, inputs, outputs = conv.kernel.shape
    groups = conv.feature_groups
    images = materialized(conv.padded_images())
    images = materialized(hlo.reshape(images, (*images.shape[:-1], groups, inputs)))
    taps = geometry.taps(images, (*conv.image_window, Slide(inputs)))
    rows = materialized(hlo.reshape(conv.kernel, (conv.terms, groups, outputs // groups)))
    shape = (*conv.shape[:-1], *rows.shape[1:])
    total = _sum(
        hlo.broadcast_to(tap, shape) * hlo.broadcast_to(hlo.slice_axis(rows, 0, i, i + 1), shape)
        for i, tap in enumerate(taps)
    )
    if 1 in rows.shape[1:]:  # In its own shape, the next op may overwrite it.
        return materialized(hlo.reshape(total, conv.shape))
    return hlo.reshape(materialized(total), conv.shape)


def _as_in_the_network(conv: Convolution) -> tuple[Value, Value]:
    """A weight gradient's padded images and its cotangent, with the channels innermost again."""
    rank = len(conv.window)
    images = transposed(conv.images, (rank + 1, *range(1, rank + 1), 0))
    weights = transposed(conv.kernel, (rank, *range(rank), rank + 1))
    return materialized(geometry.padded(images, conv.image_window, 0)), materialized(weights)


def _not_before(cotangent: Value, copy: Value) -> Value:
    """XLA would make the copy in the forward sweep, and hold it beside the original."""
    return hlo.select(false_once_computed(cotangent), 0, copy)


def with_images_copied_late(conv: Convolution) -> Convolution:
    """For a weight gradient, whose images have to be transposed."""
    if not conv.images.made_by("transpose"):
        return conv
    return conv._replace(images=_not_before(conv.kernel, conv.images))


def _at_every_position(
    window: Window, positions: Shape, x: Value, first: int, shape: Shape, place: int
) -> Value:
    """What the window covers, from each position. The positions make a new axis at `place`.

    The spatial axes of `x` begin at `first`, and `shape` is that of one covered part.
    """
    space = range(first, first + len(window))
    steps = [1] * x.ndim
    steps[space.start : space.stop] = (slide.dilation for slide in window)
    spans = [(length - 1) * step + 1 for length, step in zip(shape, steps, strict=True)]
    corners = np.array([*np.ndindex(positions)]) * [slide.stride for slide in window]
    dims = GatherDims(hlo.other_axes(x.ndim + 1, [place]), (), (), (), tuple(space), 1)
    covered = hlo.gather(x, hlo.constant(corners, np.int32), dims, spans)
    steps.insert(place, 1)
    return hlo.slice_(covered, [0] * covered.ndim, covered.shape, steps)


def partial_sums(conv: Convolution, pieces: Shape) -> Value:
    """A depthwise weight gradient: one loop over all positions, which adds a few products each.

    The batch and the spatial axes are cut into so many `pieces`, and each piece gives one product.
    """
    images, weights = _as_in_the_network(conv)
    shape = (*(n // count for n, count in zip(weights.shape, pieces, strict=False)), conv.groups)
    steps, last = (1, *(slide.dilation for slide in conv.window), 1), len(pieces)

    def product(*piece: int) -> Value:
        starts = np.multiply((*piece, 0), shape)
        # Parts of one size have their starts clamped alike, which XLA then does only once.
        limits = images.shape - (np.subtract(weights.shape, shape) - starts) * steps
        x = hlo.slice_(images, starts * steps, limits)
        x = _at_every_position(conv.window, conv.space, x, 1, shape, last)
        y = hlo.slice_(weights, starts, starts + shape)
        return x * hlo.broadcast_in_dim(y, x.shape, (*range(last), last + 1))

    sums = materialized(_sum(itertools.starmap(product, np.ndindex(pieces))))
    return hlo.reshape(hlo.reduce_sum(sums, range(last)), conv.shape)


def patches_by_cotangent(conv: Convolution) -> Value:
    """A weight gradient as one matrix product, with a row for each weight of an output.

    It copies the images once for each position, and reads the cotangent as it is. No groups.
    """
    images, weights = _as_in_the_network(conv)
    planes = materialized(_not_before(weights, hlo.move_axis(images, images.ndim - 1, 0)))
    shape = (planes.shape[0], *weights.shape[:-1])
    patches = _at_every_position(conv.window, conv.space, planes, 2, shape, 1)
    rows = hlo.reshape(materialized(patches), (patches.size // conv.terms, conv.terms))
    product = hlo.matmul(rows, hlo.reshape(weights, (conv.terms, conv.shape[-1])))
    return hlo.reshape(product, conv.shape)


def position_by_position(conv: Convolution) -> Value:
    """A loop over the positions of the result, each one contraction. No feature groups.

    This suits a weight gradient, which has few positions and a window as large as an image. The
    operands go back to the layout that they had in the network, with the channels innermost.
    """
    groups, rank = conv.batch_groups, len(conv.window)
    (inputs, *space, outputs), summed = conv.shape, tuple(range(rank + 1))
    window = conv.image_window
    images, weights = _as_in_the_network(conv)

    def contract(x: Value) -> Value:
        if groups == 1 and inputs * outputs > 1:
            rows = (hlo.reshape(each, (conv.terms, each.shape[-1])) for each in (x, weights))
            return product_over_rows(*rows)
        shape = (*x.shape[:-1], groups, inputs, outputs // groups)
        x = hlo.broadcast_to(hlo.reshape(x, (*shape[:-1], 1)), shape)
        y = hlo.broadcast_to(hlo.reshape(weights, (*shape[:-2], 1, shape[-1])), shape)
        return hlo.reshape(hlo.move_axis(sum_of_fused(x * y, summed), 1, 0), (inputs, outputs))

    def at_position(number: Value) -> Value:
        starts = [
            hlo.remainder(number / math.prod(space[axis + 1 :]), space[axis]) * slide.stride
            for axis, slide in enumerate(conv.window)
        ]
        spans = (images.shape[0], *(slide.span for slide in conv.window), images.shape[-1])
        covered = hlo.dynamic_slice(images, [0, *starts, 0], spans)
        dilations = (slide.dilation for slide in window)
        return contract(hlo.slice_(covered, (0,) * len(spans), spans, dilations))

    if math.prod(space) == 1:
        return hlo.reshape(at_position(hlo.constant(0, hlo.INDEX)), conv.shape)
    each = TensorType((inputs, outputs), images.dtype)
    (results,) = hlo.tabulate(math.prod(space), lambda i: [at_position(i)], [each])
    return hlo.reshape(hlo.move_axis(results, 1, 0), conv.shape)


def matrix_product(conv: Convolution) -> Value:
    """For a window of one tap. No groups."""
    (images,) = geometry.taps(conv.padded_images(), conv.image_window)
    rows = hlo.reshape(images, (math.prod(conv.shape[:-1]), conv.terms))
    kernel = hlo.reshape(conv.kernel, conv.kernel.shape[-2:])
    return hlo.reshape(hlo.matmul(rows, kernel), conv.shape)


def deepened(conv: Convolution, axis: int, pieces: int) -> Convolution:
    """Cut the window into equal pieces along one axis, and stack them as inputs. No groups."""
    if pieces == 1:
        return conv
    slide = conv.window[axis]
    piece = slide.unpadded._replace(size=slide.size // pieces)
    length, step = (conv.space[axis] - 1) * piece.stride + piece.span, piece.size * piece.dilation
    images = geometry.padded(conv.images, geometry.only_along(conv.image_window, axis + 1), 0)
    parts = [hlo.slice_axis(images, axis + 1, i * step, i * step + length) for i in range(pieces)]
    shape = hlo.resized(conv.kernel.shape, axis, piece.size)
    kernel = hlo.move_axis(_split(conv.kernel, axis, pieces), axis, -3)
    kernel = hlo.reshape(kernel, (*shape[:-2], pieces * shape[-2], shape[-1]))
    return Convolution(hlo.concatenate(parts, -1), kernel, hlo.resized(conv.window, axis, piece))


def without_idle_taps(conv: Convolution) -> Convolution:
    """Drop the taps at the ends of the window that meet only padding, as on very small images."""
    for axis, slide in enumerate(conv.window):
        (low, high), step = slide.padding, slide.dilation
        travel = (conv.space[axis] - 1) * slide.stride
        end = low + (conv.images.shape[axis + 1] - 1) * slide.base_dilation
        first, limit = max(-((travel - low) // step), 0), min(end // step + 1, slide.size)
        if first < limit:
            padding = low - first * step, high - (slide.size - limit) * step
            shorter = slide._replace(size=limit - first, padding=padding)
            kernel = hlo.slice_axis(conv.kernel, axis, first, limit)
            conv = conv._replace(kernel=kernel, window=hlo.resized(conv.window, axis, shorter))
    return conv


def swapped(conv: Convolution, convolve: Form) -> Value:
    """Slide the images over the kernel, so that their holes become a dilation. No groups.

    This suits the weight gradient of a transposed convolution. Here alone, an element of the
    images may meet padding.
    """
    rank, window = len(conv.window), []
    for slide, length, count in zip(conv.window, conv.images.shape[1:], conv.space, strict=False):
        travel = (count - 1) * slide.stride
        low = travel - slide.padding[0]
        high = travel + (length - 1) * slide.base_dilation + 1 - low - slide.span
        window.append(Slide(length, slide.stride, (low, high), slide.dilation, slide.base_dilation))
    images = transposed(conv.kernel, (rank + 1, *range(rank + 1)))
    kernel = transposed(conv.images, (*range(1, rank + 2), 0))
    result = materialized(convolve(Convolution(images, kernel, tuple(window))))
    space = range(1, rank + 1)
    return hlo.transpose(hlo.reverse(result, space), (rank + 1, *space, 0))


def with_zero_inputs(conv: Convolution, count: int) -> Convolution:
    """Add inputs that are zero in the images and in the kernel. No groups."""
    none = (0,) * conv.images.ndim
    images = geometry.widened(conv.images, count)
    return Convolution(images, hlo.pad(conv.kernel, 0, none, (*none[2:], count, 0)), conv.window)


def with_spare_outputs(conv: Convolution, count: int, convolve: Form) -> Value:
    """Compute so many more outputs, and drop them. No groups."""
    wide = convolve(conv._replace(kernel=geometry.widened(conv.kernel, count)))
    return geometry.widened(wide, -count)


def plane_by_plane(conv: Convolution, convolve: Form) -> Value:
    """Remove the first spatial axis: its taps become inputs, its positions images. No groups."""
    deep = deepened(conv, 0, conv.window[0].size)
    window = geometry.only_along(deep.image_window, 1)
    (images,) = geometry.taps(geometry.padded(deep.images, window, 0), window)
    images = hlo.reshape(images, (math.prod(images.shape[:2]), *images.shape[2:]))
    kernel = hlo.reshape(deep.kernel, deep.kernel.shape[1:])
    return hlo.reshape(convolve(Convolution(images, kernel, conv.window[1:])), conv.shape)


def taps_as_outputs(conv: Convolution, axes: int, convolve: Form) -> Value:
    """Give each tap of the first `axes` axes outputs of its own, then shift and add those.

    That widens a matrix product which has too few columns to be fast. No groups.
    """
    rank, outputs = len(conv.window), conv.shape[-1]
    kernel = hlo.transpose(conv.kernel, (*range(axes, rank + 1), *range(axes), rank + 1))
    shifts = geometry.tap_count(conv.window[:axes])
    kernel = hlo.reshape(kernel, ((1,) * axes + conv.kernel.shape[axes:-1] + (shifts * outputs,)))
    wide = convolve(Convolution(conv.images, kernel, (FIXED,) * axes + conv.window[axes:]))
    wide = materialized(wide)
    window = (FIXED, *conv.window[:axes], *(FIXED,) * (rank - axes + 1))

    def shifted(index: int, position: Shape) -> Value:
        own = hlo.slice_axis(wide, -1, index * outputs, (index + 1) * outputs)
        return geometry.tap(geometry.padded(own, window, 0), window, position)

    return materialized(_sum(itertools.starmap(shifted, enumerate(geometry.positions(window)))))


def spread_products(conv: Convolution) -> Value:
    """For images with holes, as in a transposed convolution. No groups, strides or dilations.

    One matrix product multiplies each element with every tap. The result is cut into cells as long
    as the gaps, and each cell adds up the few products that fall into it.
    """
    rank, (*window, inputs, outputs) = len(conv.window), conv.kernel.shape
    kernel = hlo.move_axis(hlo.reverse(conv.kernel, range(rank)), rank, 0)
    rows = hlo.reshape(conv.images, (conv.images.size // inputs, inputs))
    products = hlo.matmul(rows, hlo.reshape(kernel, (inputs, kernel.size // inputs)))
    products = hlo.reshape(products, (*conv.images.shape[:-1], *window, outputs))
    cell = np.array([slide.base_dilation for slide in conv.window])
    reach = -(-np.array(window) // cell)
    order = (0, *(axis + side for axis in range(1, rank + 1) for side in (0, rank)), 2 * rank + 1)

    def from_cell(*back: int) -> Value:
        first, beyond = cell * back, window - cell * back - cell
        low, high = (0, *back, *-first, 0), (0, *(reach - 1 - back), *-beyond, 0)
        return hlo.transpose(hlo.pad(products, 0, low, high), order)

    lengths = (conv.images.shape[1:-1] + reach - 1) * cell
    total = materialized(_sum(itertools.starmap(from_cell, np.ndindex(*reach))))
    low = np.array([slide.padding[0] + 1 - slide.size for slide in conv.window])
    whole = hlo.reshape(total, (conv.shape[0], *lengths, outputs))
    return hlo.pad(whole, 0, (0, *low, 0), (0, *(conv.space - lengths - low), 0))


def patches_by_kernel(conv: Convolution) -> Value:
    """One matrix product, with a copy of what the window covers as each row. No groups."""
    images = materialized(conv.padded_images())
    # The window and its positions trade places.
    swapped = tuple(
        Slide(length, slide.dilation, dilation=slide.stride)
        for length, slide in zip(conv.space, conv.window, strict=True)
    )
    shape = (*conv.shape[:-1], images.shape[-1])
    patches = _at_every_position(swapped, conv.kernel.shape[:-2], images, 1, shape, len(shape) - 1)
    rows = materialized(hlo.reshape(patches, (patches.size // conv.terms, conv.terms)))
    kernel = hlo.reshape(conv.kernel, (conv.terms, conv.shape[-1]))
    return hlo.reshape(hlo.matmul(rows, kernel), conv.shape)


def group_by_group(conv: Convolution, convolve: Form) -> Value:
    """A loop over the groups, each a convolution without any."""
    groups, outputs = conv.groups, conv.shape[-1] // conv.groups

    def groups_first(x: Value, axis: int) -> Value:
        return hlo.move_axis(_split(x, axis, groups), axis, 0)

    last = conv.images.ndim - 1
    images = groups_first(conv.images, last if conv.feature_groups > 1 else 0)
    kernels = groups_first(conv.kernel, last)

    def convolve_group(group: Value) -> list[Value]:
        image, kernel = (hlo.dynamic_index(x, group) for x in (images, kernels))
        return [convolve(Convolution(image, kernel, conv.window))]

    each = TensorType((*conv.shape[:-1], outputs), conv.images.dtype)
    (results,) = hlo.tabulate(groups, convolve_group, [each])
    return hlo.reshape(hlo.move_axis(results, 0, last), conv.shape)


def piece_by_piece(conv: Convolution, axis: int, size: int, convolve: Form) -> Value:
    """A loop over pieces of the window, each `size` taps long on this spatial axis."""
    slide = conv.window[axis]
    images = conv.padded_images()
    window = tuple(each.unpadded for each in conv.window)

    def piece(first: Value, taps: int) -> Value:
        short = window[axis]._replace(size=taps)
        length = (conv.space[axis] - 1) * slide.stride + short.span
        part = conv._replace(
            images=hlo.dynamic_slice_axis(images, axis + 1, first * slide.dilation, length),
            kernel=hlo.dynamic_slice_axis(conv.kernel, axis, first, taps),
            window=hlo.resized(window, axis, short),
        )
        return convolve(part)

    pieces, rest = divmod(slide.size, size)
    if rest:
        total = piece(hlo.constant(pieces * size, hlo.INDEX), rest)
    else:
        total = hlo.full(conv.shape, 0, conv.images.dtype)
    return hlo.repeat(pieces, lambda i, total: [total + piece(i * size, size)], [total])[0]


def _split(x: Value, axis: int, parts: int) -> Value:
    """Cut an axis in two, of which the first is `parts` long."""
    return hlo.reshape(x, hlo.resized(x.shape, axis, parts, x.shape[axis] // parts))
