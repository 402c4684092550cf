"""Keeps for the code generator the ops that it takes, and brings a few more within its reach."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from zymase import hlo
from zymase.analysis.costs import multiplications
from zymase.backends import geometry
from zymase.backends.cpu import codegen
from zymase.backends.cpu.codegen.ops.products import TILE, tiles
from zymase.backends.target import FORMS, Target, emit_fastest
from zymase.hlo import Op, Value
from zymase.hlo.composites import factorizations
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.cumulative import CUMULATIVE
from zymase.passes.window_argmax import (
    flat_indices,
    region_as_function,
    scatter_to_argmax,
    window_argmax,
)

_SMALL_MATRIX, _STACK, _MOST_PADS = 6, 256, 32
_EXTREMES = {"maximum": "GE", "minimum": "LE"}


@FORMS.on(CUMULATIVE, "select_and_scatter", platform="cpu")
def _kept(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    return hlo.copy(op, inputs).results if target.processor and codegen.is_supported(op) else None


@FORMS.on("select_and_scatter", platform="cpu", on_mesh=True)
def _select_in_order(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    """XLA may give a tie in a padded window to a later element. It cannot partition a scatter."""
    (x, source, start), window = inputs[:3], geometry.window_of(op)
    is_sum = hlo.combiner_of(op.regions[1]) == "add" and x.dtype == source.dtype == op.result.dtype
    if not (target.mesh and is_sum and source.size) or geometry.tap_count(window) > _MOST_PADS:
        return scatter_to_argmax(op, inputs)
    chosen, total = (
        window_argmax(op, x, region_as_function(op, 0, inputs)),
        hlo.broadcast_to(start, x.shape),
    )
    gaps = [slide.stride - 1 for slide in window]
    for tap in itertools.product(*(range(slide.size) for slide in window)):
        low = [i - slide.padding[0] for i, slide in zip(tap, window, strict=True)]
        ends = zip(x.shape, low, source.shape, gaps, strict=True)
        edges = low, [n - first - (m - 1) * (gap + 1) - 1 for n, first, m, gap in ends], gaps
        is_chosen = hlo.eq(hlo.pad(chosen, -1, *edges), flat_indices(x.shape))
        total += hlo.select(is_chosen, hlo.pad(source, 0, *edges), 0)
    return [total]


@FORMS.on(*hlo.PRODUCTS, platform="cpu")
def _product(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if target.processor is None:
        return None
    dtype = op.result.dtype
    if not all(x.size for x in inputs):
        return [hlo.full(op.result.shape, 0, dtype)]
    if (
        op.kind == "convolution"
        and hlo.is_float(dtype)
        and dtype.itemsize < 4
        and not codegen.is_supported(op)
    ):
        wide = [hlo.convert(x, np.float32) for x in inputs]
        return [
            hlo.convert(
                hlo.copy(op, wide, [op.result.type._replace(dtype=wide[0].dtype)]).result, dtype
            )
        ]
    if not (target.fastest and codegen.is_supported(op) and dtype.kind == "f"):
        return None

    def form(attrs: dict[str, tuple[int, ...]], *operands: Value) -> list[Value]:
        return hlo.copy(op, operands, None, None, **attrs).results

    forms = {"by shapes": functools.partial(form, {})}
    for tile in tiles(target.processor):
        forms[f"{tile.rows} by {tile.vectors}"] = functools.partial(form, {TILE: tile[:2]})
    return emit_fastest(op, inputs, target, forms, int(multiplications(op)))


@FORMS.on("select", platform="cpu")
def _first_extreme(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """Python's `max` and `min` are traced in a form whose derivative shares a tie."""
    test, both, first = inputs[0].made_by("compare"), inputs[1].made_by(*_EXTREMES), inputs[2]
    if not (test and both and test.operands[1] is first and both.operands == test.operands[::-1]):
        return None
    if test.attrs["comparison_direction"] != _EXTREMES[both.kind] or hlo.is_complex(first.dtype):
        return None
    second = test.operands[0]
    return [hlo.select(second > first if both.kind == "maximum" else second < first, second, first)]


def _is_small_step(a: Value, target: Target) -> bool:
    """A call of LAPACK would take longer than the work, and keep a loop from being one kernel."""
    builder = hlo.current_builder()
    is_small = (
        a.size > 0 and max(a.shape[-2:]) <= _SMALL_MATRIX and a.dtype.name in ("float32", "float64")
    )
    is_repeated = builder.block is not builder.function.body or math.prod(a.shape[:-2]) >= _STACK
    return bool(target.processor) and is_small and is_repeated


@FORMS.on(factorizations.LU, platform="cpu")
def _lu(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    return op.callee(*inputs) if op.callee and _is_small_step(inputs[0], target) else None


@FORMS.on("triangular_solve", platform="cpu")
def _substitution(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    (a, b), attrs = inputs, op.attrs
    if not _is_small_step(a, target) or not b.size:
        return None
    is_left, n = attrs["left_side"], a.shape[-1]
    is_flipped = (attrs["transpose_a"] != "NO_TRANSPOSE") == is_left
    a, b = mx.swap(a) if is_flipped else a, b if is_left else mx.swap(b)
    rows: dict[int, Value] = {}
    for i in range(n)[:: 1 if attrs["lower"] != is_flipped else -1]:
        row = mx.rows(b, i, i + 1)
        entries = {
            j: hlo.broadcast_to(mx.columns(mx.rows(a, i, i + 1), j, j + 1), row.shape)
            for j in (*rows, i)
        }
        for j, known in rows.items():
            row -= entries[j] * known
        rows[i] = row if attrs["unit_diagonal"] else row / entries[i]
    x = hlo.concatenate([rows[i] for i in range(n)], -2)
    return [x if is_left else mx.swap(x)]
