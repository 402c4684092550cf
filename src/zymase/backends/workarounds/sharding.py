"""Hands the wishes of `mesh.shard` to the partitioner, and keeps it from what it gets wrong."""

import math
from collections.abc import Collection, Sequence

from zymase import hlo
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.backends.geometry import FIXED, window_of
from zymase.backends.target import FORMS, PARTITIONING, WORKAROUNDS, Target
from zymase.hlo import Op, Value


@FORMS.on(hlo.SHARD)
def _constrain(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if target.mesh != tuple(op.params["mesh"]):  # A saved module may run anywhere.
        return None
    split = tuple(tuple(map(int, axes)) for axes in op.params["split"])
    return [hlo.sharding_constraint(inputs[0], target.mesh, split)]


def _devices_can_combine(op: Op) -> bool:
    """Whether an all-reduce has the op's combiner. Its maximum and minimum of floats drop NaN."""
    combiner, dtype = hlo.combiner_of(op.regions[0]), op.result.dtype
    if dtype == hlo.BOOL:
        return combiner in ("and", "or")
    if hlo.is_integer(dtype):
        return combiner in ("add", "multiply", "maximum", "minimum")
    return combiner == "add" or (combiner == "multiply" and hlo.is_float(dtype))


@PARTITIONING.on("reduce")
def _reduce_across_devices(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """The partitioner joins the devices' results with an all-reduce, unless there are several."""
    if len(op.results) > 1 or _devices_can_combine(op):
        return None
    x, axes = inputs[0], op.attrs["dimensions"]
    if hlo.combiner_of(op.regions[0]) in ("maximum", "minimum") and hlo.is_float(x.dtype):
        has_nan = hlo.reduce_any(hlo.is_nan(x), axes)
        return [hlo.select(has_nan, math.nan, hlo.copy(op, inputs).result)]
    return hlo.copy(op, [_whole_along(x, axes, target), *inputs[1:]]).results


@PARTITIONING.on("scatter")
def _scatter_across_devices(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    if len(op.results) > 1:  # The partitioner aborts on some of these.
        return _whole(hlo.copy(op, _whole(inputs, target)).results, target)
    (x, indices, updates), dims = inputs[:3], op.attrs["scatter_dimension_numbers"]
    points = hlo.other_axes(indices.ndim, [dims.index_vector_dim])
    # It also aborts on uneven parts of int64 indices, and on a second split beside batch axes.
    splittable = [
        axis
        for axis in dims.scatter_indices_batching_dims or points
        if indices.shape[axis] % math.prod(target.mesh or ()) == 0
    ]
    if hlo.combiner_of(op.regions[0]) is not None and not _devices_can_combine(op):
        splittable = []
    in_updates = zip(points, hlo.other_axes(updates.ndim, dims.update_window_dims), strict=True)
    indices = _whole_along(indices, hlo.other_axes(indices.ndim, splittable), target)
    updates = _whole_along(
        updates, [at for axis, at in in_updates if axis not in splittable], target
    )
    axes = ()
    if target.platform == "cpu" and target.jaxlib_version < (0, 12, 1):
        # Another device's index is out of range here, and XLA then misreads its slice of `x`.
        axes = dims.scatter_dims_to_operand_dims
    result = hlo.copy(op, [_whole_along(x, axes, target), indices, updates, *inputs[3:]]).result
    return [_whole_along(result, axes, target)]


@PARTITIONING.on("reduce_window", "select_and_scatter", "convolution")
def _window_on_one_device(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    """The partitioner gets some windows wrong that cross from one device's part to the next."""
    if op.kind == "convolution":
        dims = op.attrs["dimension_numbers"]
        read = [dims.input_spatial_dimensions, dims.kernel_spatial_dimensions]
        written = dims.output_spatial_dimensions
    else:
        written = [axis for axis, slide in enumerate(window_of(op)) if slide != FIXED]
        read = [written] * len(inputs)
    whole = [_whole_along(x, axes, target) for x, axes in zip(inputs, read, strict=True)]
    return [_whole_along(y, written, target) for y in hlo.copy(op, whole).results]


@PARTITIONING.on("pad")
def _spread_on_one_device(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    """For gaps along a split axis, the partitioner can emit invalid code."""
    axes = [axis for axis, gap in enumerate(op.attrs["interior_padding"]) if gap]
    result = hlo.copy(op, [_whole_along(inputs[0], axes, target), inputs[1]]).result
    return [_whole_along(result, axes, target)]


def _whole_along(x: Value, axes: Collection[int], target: Target) -> Value:
    assert target.mesh
    split = [() if axis in axes else None for axis in range(x.ndim)]
    return hlo.sharding_constraint(x, target.mesh, split) if axes and x.ndim else x


def _whole(values: Sequence[Value], target: Target) -> list[Value]:
    return [_whole_along(x, range(x.ndim), target) for x in values]


@WORKAROUNDS.on(LAYOUT_CONSTRAINT, before=(0, 12))
def _let_partition(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """The partitioner would gather the operand on every device."""
    return inputs if target.mesh and inputs[0].ndim else None
