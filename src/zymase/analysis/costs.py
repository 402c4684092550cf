"""How much work an op is on any target, and whether it can be done again."""

import math

from zymase.hlo import CONTROL_FLOW, ELEMENTWISE, PRODUCTS, Block, Op, Value, is_inexact

_COSTLY = {
    *("cholesky", "convolution", "custom_call", "dot", "dot_general", "fft", "chlo.top_k"),
    *("rng_bit_generator", "triangular_solve"),
}


def contracted_size(product: Op) -> int:
    """The terms in the sum for one element of a `dot_general`."""
    summed = product.attrs["dot_dimension_numbers"].lhs_contracting_dimensions
    return math.prod(product.operands[0].shape[axis] for axis in summed)


def multiplications(product: Op) -> float:
    """Of a matrix product or a convolution."""
    if product.kind == "dot_general":
        return product.result.size * contracted_size(product)
    kernel = product.operands[1]
    outputs = kernel.shape[product.attrs["dimension_numbers"].kernel_output_feature_dimension]
    return product.result.size * kernel.size / max(outputs, 1)


def flops(block: Block) -> float:
    """Its arithmetic on floats, with each loop's body once."""
    total = 0.0
    for op in block.ops:
        if op.kind in PRODUCTS:
            total += 2 * multiplications(op)
        elif op.kind in CONTROL_FLOW:
            total += sum(map(flops, op.regions))
        elif op.kind in ELEMENTWISE or op.regions:
            total += visited(op).size * is_inexact(op.results[0].dtype)
    return total


def visited(op: Op) -> Value:
    """The array whose elements the op's loop runs over."""
    if op.kind in ("reduce", "reduce_window"):
        return op.operands[0]
    parts = {"dynamic_update_slice": op.operands[1:2], "scatter": op.operands[-1:]}
    return parts.get(op.kind, op.results)[0]


def is_repeatable(op: Op) -> bool:
    """Whether `op` can give the same results again without repeating an effect."""
    return not any(
        inner.name == "rng"
        or (inner.has_effect and inner.results and not (inner.regions or inner.callee))
        for inner in op.walk()
    )


def is_cheap(op: Op) -> bool:
    """Whether recomputing `op` costs about as much as reading its results from memory."""
    # A write would have to copy its array.
    return is_repeatable(op) and not any(
        inner.regions or inner.name in _COSTLY or inner.name == "dynamic_update_slice"
        for inner in op.walk()
    )


def is_light(block: Block) -> bool:
    """Whether the block does little arithmetic for each element that it makes."""
    return not any(
        op.name in _COSTLY and op.results and not _is_one_pass(op) for op in block.walk()
    )


def _is_one_pass(op: Op) -> bool:
    """A product with a vector uses each element of its other operand, or of its result, once."""
    return op.name == "dot_general" and min(x.ndim for x in op.operands) <= 1
