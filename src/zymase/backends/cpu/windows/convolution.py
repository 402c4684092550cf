"""Brings a convolution into one layout, and picks its form from its shapes."""

from __future__ import annotations

import itertools
import math
from functools import partial

import numpy as np

from zymase import hlo
from zymase.backends.cpu.windows import convolution_forms as forms
from zymase.backends.cpu.windows.convolution_forms import Form
from zymase.backends.fusion import VECTOR
from zymase.backends.geometry import (
    Convolution,
    channels_last,
    in_layout_of,
    missing_lanes,
    tap_count,
)
from zymase.backends.target import FORMS, Target, emit_fastest
from zymase.hlo import ConvDims, Op, Shape, Value

_MIN_PRODUCTS = 2**15  # With fewer, XLA's op takes microseconds and is the quickest to compile.
_MAX_TERMS = 50  # More multiply-adds compile slowly, and a matrix product catches up with them.
_NARROW = 4  # With so few channels on one side, a plain loop beats a matrix product.
_FEW_COLUMNS = 16  # Up to this width, a wider matrix product pays for the pass that sums it.
_FULL_COLUMNS = 80  # At this width, a matrix product has its full speed.
_MAX_PIECES = 32  # More terms of a sum in one loop compile slowly.
_MAX_TUNED_COPIES = 25
_MAX_COPIES = 7  # How many times over a form may hold an operand in memory.


@FORMS.on("convolution", platform="cpu")
def _lower_convolution(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    dims: ConvDims = op.attrs["dimension_numbers"]
    dtype = op.result.dtype
    if not dims.input_spatial_dimensions or any(x.size == 0 for x in (*inputs, op.result)):
        return None
    if not hlo.is_inexact(dtype) or any(x.dtype != dtype for x in inputs):
        return None

    def emit(form: Form, *operands: Value) -> list[Value]:
        return [in_layout_of(op, hlo.convert(form(channels_last(op, *operands)), dtype))]

    # XLA sums narrow floats in float32 too.
    operands = [hlo.convert(x, np.promote_types(dtype, np.float32)) for x in inputs]
    conv = channels_last(op, *operands)
    products = op.result.size * conv.terms
    if products < _MIN_PRODUCTS:
        # XLA fills the other groups' weights with zeros, which turn an infinity into NaN.
        return emit(forms.native if conv.groups == 1 else convolve, *operands)
    choices = {name: partial(emit, form) for name, form in _candidates(conv).items()}
    return emit_fastest(op, operands, target, choices, products)


def convolve(conv: Convolution) -> Value:
    """Emit the convolution in the form that is fastest for its shapes."""
    conv = forms.without_idle_taps(conv)
    inputs, outputs = conv.kernel.shape[-2], conv.shape[-1] // conv.groups
    is_gradient = _is_like_a_weight_gradient(conv)
    if _suits_multiply_add(conv):
        spare = missing_lanes(outputs) if conv.groups == 1 else 0
        return forms.with_spare_outputs(conv, spare, forms.multiply_add)
    if _suits_spreading(conv):
        return forms.spread_products(conv)
    if is_gradient and _suits_swapping(conv):
        return forms.swapped(conv, convolve)
    if is_gradient and (pieces := _pieces_to_add(conv)):
        return forms.partial_sums(conv, pieces)
    if is_gradient and _suits_patches(conv):
        return forms.patches_by_cotangent(conv)
    if is_gradient and _suits_a_loop_over_positions(conv):
        return forms.position_by_position(conv)
    if not is_gradient and conv.batch_groups == inputs == 1 and outputs <= _NARROW:
        return forms.piece_by_piece(conv, *_largest_piece(conv), convolve)
    if conv.groups > 1:
        return forms.group_by_group(conv, convolve)
    if len(conv.window) == 3 and min(conv.window[0].size, conv.space[0]) <= _MAX_COPIES:
        return forms.plane_by_plane(conv, convolve)
    if is_gradient:
        return _by_library(forms.deepened(forms.with_images_copied_late(conv), *_best_cut(conv)))
    if outputs <= _FEW_COLUMNS and inputs <= _NARROW and conv.window[-1].size <= _MAX_COPIES:
        return _with_rows_as_inputs(conv)
    if outputs <= _FEW_COLUMNS and (axes := _axes_to_widen(conv)):
        return forms.taps_as_outputs(conv, axes, _by_library)
    return _by_library(conv)


def _candidates(conv: Convolution) -> dict[str, Form]:
    """The choice by shapes, and then every form that could do better on some processor."""
    is_gradient, is_plain = _is_like_a_weight_gradient(conv), conv.groups == 1
    patch_copies = math.prod(conv.shape[:-1]) * conv.terms / max(conv.images.size, conv.kernel.size)
    has_room = is_plain and patch_copies <= _MAX_TUNED_COPIES and not _has_holes(conv)
    can_spread = _can_spread(conv) and _copies_to_spread(conv) <= _MAX_TUNED_COPIES
    possible: list[tuple[Form, bool]] = [
        (convolve, True),
        (forms.native, is_plain),
        (_by_library, is_plain),
        (_with_rows_as_inputs, not is_gradient and has_room),
        (forms.multiply_add, conv.batch_groups == 1 and conv.terms <= 2 * _MAX_TERMS),
        (forms.position_by_position, is_gradient),
        (forms.patches_by_cotangent, is_gradient and has_room),
        (forms.patches_by_kernel, not is_gradient and has_room),
        (forms.spread_products, not is_gradient and can_spread),
    ]
    return {form.__name__: form for form, applies in possible if applies}


def _suits_spreading(conv: Convolution) -> bool:
    """Whether the window meets mostly holes or padding."""
    is_sparse = _has_holes(conv) or 2 * math.prod(conv.images.shape[1:-1]) <= math.prod(conv.space)
    return is_sparse and _can_spread(conv) and _copies_to_spread(conv) <= _MAX_COPIES


def _suits_swapping(conv: Convolution) -> bool:
    is_shorter = math.prod(conv.images.shape[1:-1]) < tap_count(conv.window)
    return conv.groups == 1 and _has_holes(conv) and is_shorter


def _can_spread(conv: Convolution) -> bool:
    reach = math.prod(-(-slide.size // slide.base_dilation) for slide in conv.window)
    is_dense = all(slide.stride == slide.dilation == 1 for slide in conv.window)
    return conv.groups == 1 and is_dense and reach <= _MAX_PIECES


def _copies_to_spread(conv: Convolution) -> float:
    """The size of all products, against that of the images or of the result."""
    products = conv.images.size // conv.images.shape[-1] * tap_count(conv.window) * conv.shape[-1]
    return products / max(conv.images.size, math.prod(conv.shape))


def _with_rows_as_inputs(conv: Convolution) -> Value:
    return _by_library(forms.deepened(conv, len(conv.window) - 1, conv.window[-1].size))


def _by_library(conv: Convolution) -> Value:
    if _has_holes(conv):
        return forms.native(conv)
    if tap_count(conv.window) == 1:
        return forms.matrix_product(conv)
    inputs = conv.kernel.shape[-2]
    missing = -inputs % VECTOR  # Eigen otherwise gathers the windows with scalar code.
    return forms.native(forms.with_zero_inputs(conv, missing) if 3 * missing <= inputs else conv)


def _has_holes(conv: Convolution) -> bool:
    """XLA's op skips the holes of dilated images, which the other forms would multiply."""
    return any(slide.base_dilation > 1 for slide in conv.window)


def _suits_multiply_add(conv: Convolution) -> bool:
    if conv.batch_groups > 1 or conv.terms > _MAX_TERMS:
        return False
    if tap_count(conv.window) == 1 and conv.terms > _NARROW:
        return False
    return conv.shape[-1] <= _NARROW * conv.groups or not _has_holes(conv)


def _is_like_a_weight_gradient(conv: Convolution) -> bool:
    """Whether the result has few positions, and each is a long sum."""
    positions, taps = math.prod(conv.space), tap_count(conv.window)
    if conv.batch_groups > 1:
        return positions <= max(taps, _MAX_TERMS)
    return conv.feature_groups == 1 and taps > 1 and positions <= taps


def _suits_a_loop_over_positions(conv: Convolution) -> bool:
    """Whether each position is a few sums for each group, or the whole is one matrix product."""
    sums = conv.shape[0] * conv.shape[-1] // conv.groups
    return sums <= _NARROW**2 if conv.groups > 1 else 1 in (sums, math.prod(conv.space))


def _pieces_to_add(conv: Convolution) -> Shape | None:
    """For a depthwise weight gradient, the cut with the fewest pieces that leaves few sums."""
    if conv.batch_groups < VECTOR or conv.shape[0] > 1 or conv.shape[-1] > conv.groups:
        return None
    lengths = (conv.kernel.shape[-2], *(slide.size for slide in conv.window))
    factors = [[n for n in range(1, _MAX_PIECES + 1) if length % n == 0] for length in lengths]
    least = max(math.prod(conv.space) // 2, _MAX_PIECES // 3)
    cuts = (cut for cut in itertools.product(*factors) if least <= math.prod(cut) <= _MAX_PIECES)
    # Pieces of one row stay in the cache from one position to the next.
    return min(cuts, key=lambda cut: (cut[:-1], cut[-1]), default=None)


def _suits_patches(conv: Convolution) -> bool:
    """Whether a copy of the images for each position is at most twice as large as the cotangent."""
    inputs, *space, outputs = conv.shape
    is_narrow = conv.groups == 1 and inputs <= _NARROW
    return is_narrow and 1 < math.prod(space) <= 2 * outputs / inputs


def _best_cut(conv: Convolution) -> tuple[int, int]:
    """The axis and the number of pieces that fill whole vectors of inputs at the least cost."""

    def cost(cut: tuple[int, int]) -> float:
        axis, pieces = cut
        inputs = conv.kernel.shape[-2] * pieces
        extra_copies = conv.space[axis] * (pieces - 1) / conv.window[axis].size
        return (1 + -inputs % VECTOR / inputs) * (1 + extra_copies / _MAX_COPIES)

    cuts = [
        (axis, pieces)
        for axis, slide in enumerate(conv.window)
        for pieces in range(1, _MAX_TERMS + 1)
        if slide.size % pieces == 0
    ]
    return min(cuts, key=cost)


def _largest_piece(conv: Convolution) -> tuple[int, int]:
    """The first axis with several taps, and how many of them `multiply_add` takes at once."""
    axis = next(axis for axis, slide in enumerate(conv.window) if slide.size > 1)
    return axis, max(_MAX_TERMS // tap_count(conv.window[axis + 1 :]), 1)


def _axes_to_widen(conv: Convolution) -> int:
    """How many leading axes gain from turning their taps into outputs."""
    best = 0
    for axis, slide in enumerate(conv.window):
        shifts = tap_count(conv.window[: axis + 1])
        is_mostly_unused = slide.stride > 1 or conv.images.shape[axis + 1] > 2 * conv.space[axis]
        if is_mostly_unused or shifts * conv.shape[-1] > _FULL_COLUMNS:
            break
        best = axis + 1 if shifts > 1 else 0
    return best
