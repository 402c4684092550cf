"""Forms of small products and scatters that let the loop round them become one kernel."""

from __future__ import annotations

import math

from zymase import hlo
from zymase.analysis.costs import contracted_size
from zymase.backends.cpu.loops.small_loops import KERNEL_ELEMENTS
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, Value

_MAX_PRODUCTS = 512
_MAX_WINDOWS = 64


def _is_in_a_region() -> bool:
    builder = hlo.current_builder()
    return builder.block is not builder.function.body


def product_by_elements(op: Op, inputs: list[Value]) -> Value | None:
    """A `dot_general` as a product of broadcasts, and a sum."""
    dtype, dims = op.result.dtype, op.attrs["dot_dimension_numbers"]
    is_wide = dtype.name in ("float32", "float64", "complex64", "complex128")
    if any(x.dtype != dtype for x in inputs) or not (is_wide or dtype.kind in "iu"):
        return None
    rank, summed = op.result.ndim, [inputs[0].shape[axis] for axis in dims[2]]
    shape, first_free, factors = (*op.result.shape, *summed), len(dims[0]), []
    for x, batch, contracted in zip(inputs, dims[:2], dims[2:], strict=True):
        free = hlo.other_axes(x.ndim, batch, contracted)
        places = [*range(len(batch)), *range(first_free, first_free + len(free))]
        ordered = hlo.transpose(x, batch + free + contracted)
        factors.append(hlo.broadcast_in_dim(ordered, shape, [*places, *range(rank, len(shape))]))
        first_free += len(free)
    return hlo.reduce_sum(factors[0] * factors[1], range(rank, len(shape)))


@FORMS.on("dot_general", platform="cpu")
def _product(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    depth = contracted_size(op)
    most = KERNEL_ELEMENTS if depth == 1 else _MAX_PRODUCTS
    if not _is_in_a_region() or not 0 < op.result.size * depth <= most:
        return None
    product = product_by_elements(op, inputs)
    return [product] if product else None


@FORMS.on("scatter", platform="cpu")
def _scatter(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """One window after another."""
    dims = op.attrs["scatter_dimension_numbers"]
    if len(op.results) > 1 or dims.input_batching_dims or len(inputs) > 3 or not _is_in_a_region():
        return None
    (x, indices, updates), combiner = inputs, op.regions[0]
    points = hlo.other_axes(updates.ndim, dims.update_window_dims)
    count, width = math.prod(updates.shape[axis] for axis in points), len(dims[4])
    is_small = 0 < count <= _MAX_WINDOWS and 0 < updates.size <= count * KERNEL_ELEMENTS
    if not is_small or not width or not x.size or indices.dtype == "uint64":
        return None
    overwrites = combiner.results[0] is combiner.args[1]
    if x.dtype != op.result.dtype or not (overwrites or hlo.combiner_of(combiner) == "add"):
        return None

    lengths = (updates.shape[axis] for axis in dims.update_window_dims)
    window = tuple(1 if i in dims.inserted_window_dims else next(lengths) for i in range(x.ndim))
    rows = hlo.reshape(hlo.transpose(updates, points + dims.update_window_dims), (count, *window))
    if dims.index_vector_dim < indices.ndim:
        indices = hlo.move_axis(indices, dims.index_vector_dim, -1)
    corners = hlo.convert(hlo.reshape(indices, (count, width)), hlo.INDEX)

    def step(number: Value, x: Value) -> list[Value]:
        starts, fits = list[Value | int]([0] * x.ndim), hlo.constant(True)
        for column, axis in enumerate(dims.scatter_dims_to_operand_dims):
            start = hlo.reshape(hlo.dynamic_slice(corners, [number, column], (1, 1)), ())
            starts[axis] = start
            fits &= (start >= 0) & (start <= x.shape[axis] - window[axis])
        old = hlo.dynamic_slice(x, starts, window)
        new = hlo.reshape(hlo.dynamic_slice(rows, [number, *[0] * x.ndim], (1, *window)), window)
        new = hlo.select(hlo.broadcast_to(fits, window), new if overwrites else old + new, old)
        return [number + 1, hlo.dynamic_update_slice(x, new, starts)]

    return hlo.while_(lambda number, _: number < count, step, [hlo.constant(0, hlo.INDEX), x])[1:]
