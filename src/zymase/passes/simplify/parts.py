"""Computes only the part of a matrix product that is read: a slice, or the diagonal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from zymase import hlo
from zymase.hlo import Block, DotDims, Function, Op, Value
from zymase.hlo.rewrite import rebuilt
from zymase.passes.simplify.movement import slice_ranges

_MIN_ELEMENTS = 2**10
_MAX_DEPTH = 8
"""How many elementwise ops may lie between the product and the slice."""


def with_products_narrowed(function: Function) -> Function:
    blocks = [function.body, *(block for op in function.body.walk() for block in op.regions)]
    return rebuilt(function, _inline) if any(map(_narrowed_slices, blocks)) else function


def _narrowed_slices(block: Block) -> dict[Op, set[Op]]:
    """The slices that are all that is read of some products, with the ops from those to them."""

    def way_to(x: Value, depth: int) -> set[Op]:
        if x.op is None or x.block is not block or block.uses[x] > 1 or x.size < _MIN_ELEMENTS:
            return set()
        if x.op.kind in hlo.ELEMENTWISE and depth:
            way = set().union(*(way_to(y, depth - 1) for y in x.op.operands))
            return way and way | {x.op}
        return {x.op} if x.op.kind == "dot_general" else set()

    found = {}
    for op in block.ops:
        if op.kind == "slice" and 0 < 2 * op.result.size <= op.operands[0].size:
            matrix = _matrix_of_diagonal(op)
            if matrix is not None and block.uses[op.operands[0]] == 1:
                found[op] = way_to(matrix, 0)
            else:
                found[op] = way_to(op.operands[0], _MAX_DEPTH)
    return {op: way for op, way in found.items() if way}


def _matrix_of_diagonal(op: Op) -> Value | None:
    """The product of two matrices, if this slice of it flattened is its diagonal."""
    flat = op.operands[0].made_by("reshape")
    product = flat and flat.operands[0].made_by("dot_general")
    if not product or op.result.ndim != 1 or any(x.ndim != 2 for x in product.operands):
        return None
    shape, dims = product.result.shape, product.attrs["dot_dimension_numbers"]
    if dims[0] or len(shape) != 2 or op.result.size != min(shape):
        return None
    is_diagonal = (*op.attrs["start_indices"], *op.attrs["strides"]) == (0, shape[1] + 1)
    return product.result if is_diagonal else None


def _inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
    slices, copies = _narrowed_slices(block), dict[Value, Value]()

    def visit(op: Op, new_inputs: list[Value]) -> list[Value]:
        copies.update(zip(op.inputs, new_inputs, strict=True))
        if op not in slices:
            return hlo.copy(op, new_inputs, inliner=_inline).results
        if op.operands[0].made_by("reshape"):
            (product,) = slices[op]
            return [_diagonal(product, [copies[x] for x in product.operands], op.result)]
        return [_part(op.operands[0], slice_ranges(op), slices[op], copies)]

    return hlo.interpret(block, inputs, visit)


def _sliced(x: Value, ranges: Mapping[int, range]) -> Value:
    every = [ranges.get(axis, range(length)) for axis, length in enumerate(x.shape)]
    starts, stops = [r.start for r in every], [r.stop for r in every]
    return hlo.slice_(x, starts, stops, [r.step for r in every])


def _part(x: Value, ranges: Sequence[range], way: set[Op], copies: Mapping[Value, Value]) -> Value:
    if x.op is None or x.op not in way:
        return _sliced(copies[x], dict(enumerate(ranges)))  # A scalar operand has no such axes.
    if x.op.kind == "dot_general":
        dims, operands = x.op.attrs["dot_dimension_numbers"], []
        batch, rest = ranges[: len(dims[0])], iter(ranges[len(dims[0]) :])
        for side, operand in enumerate(x.op.operands):
            free = hlo.other_axes(operand.ndim, *dims[side::2])
            own = dict(zip(dims[side], batch, strict=True)) | {axis: next(rest) for axis in free}
            operands.append(_sliced(copies[operand], own))
    else:
        operands = [_part(y, ranges, way, copies) for y in x.op.operands]
    return hlo.copy(x.op, operands, [x.type._replace(shape=tuple(map(len, ranges)))]).result


def _diagonal(product: Op, operands: Sequence[Value], like: Value) -> Value:
    _, _, *summed = product.attrs["dot_dimension_numbers"]
    free = [(1 - axis,) for (axis,) in summed]
    parts = [hlo.slice_axis(x, a, 0, like.size) for x, (a,) in zip(operands, free, strict=True)]
    dims = DotDims(free[0], free[1], *summed)
    return hlo.copy(product, parts, [like.type], dot_dimension_numbers=dims).result
