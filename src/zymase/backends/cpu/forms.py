"""Keeps for the code generator the ops that it takes, and brings a few more within its reach."""

from __future__ import annotations

import functools

import numpy as np

from zymase import hlo
from zymase.analysis.costs import multiplications
from zymase.backends.cpu import codegen
from zymase.backends.cpu.codegen.products import TILE, tiles
from zymase.backends.target import FORMS, Target, emit_fastest
from zymase.hlo import Op, Value
from zymase.hlo.composites import factorizations
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.cumulative import CUMULATIVE

_SMALL_MATRIX = 6
_EXTREMES = {"maximum": "GE", "minimum": "LE"}


@FORMS.on(CUMULATIVE, "reduce_window", "select_and_scatter", platform="cpu")
def _kept(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    return hlo.copy(op, inputs).results if target.processor and codegen.is_supported(op) else None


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
    """A call of LAPACK would take longer than the work, and keep its loop from being one kernel."""
    builder = hlo.current_builder()
    is_small = (
        a.size > 0 and max(a.shape[-2:]) <= _SMALL_MATRIX and a.dtype.name in ("float32", "float64")
    )
    return bool(target.processor) and is_small and builder.block is not builder.function.body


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
