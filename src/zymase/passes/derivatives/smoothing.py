"""Rewrites smooth functions that are written in terms of ones that are not, before differentiation.

`norm(x) ** 2` has every derivative at 0, and `V exp(w) V^T` has one where eigenvalues repeat. The
chain rule finds neither, since the norm and the eigenvectors have none there. Values stay the same.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Function, Op, Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites import slopes, spectra
from zymase.hlo.composites.checkpoint import CHECKPOINT
from zymase.hlo.composites.spectral import spectral_product
from zymase.hlo.composites.stacking import surrogate
from zymase.hlo.rewrite import Patterns
from zymase.passes.derivatives.sweeps import push_forward
from zymase.passes.derivatives.tangents import dense

_ROOTS = ("abs", "sqrt", slopes.ROOT, slopes.HYPOT)
_MOVES = ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse", "dynamic_slice", "gather")
_DEPTH = 6
_PATTERNS = Patterns()
_PATTERNS.enter_functions(lambda op: op.kind == CHECKPOINT)


def smoothed(function: Function) -> Function:
    is_wanted = any(
        op.kind in (spectra.EIGH, spectra.SVD) or _squared_root(op.kind, op.operands)
        for op in function.body.walk()
    )
    return _PATTERNS.apply(function) if is_wanted else function


def _holds_root(x: Value, depth: int = _DEPTH) -> bool:
    if (op := x.op) is None or not depth or not hlo.is_inexact(x.dtype):
        return False
    if op.kind in ("multiply", "divide", "negate", "convert", *_MOVES):
        factors = op.operands if op.kind == "multiply" else op.operands[:1]
        return any(_holds_root(y, depth - 1) for y in factors)
    return op.kind in _ROOTS


def _square(x: Value) -> Value:
    if (op := x.op) is None or not _holds_root(x):
        return x * x
    first, *rest = op.operands
    match op.kind:
        case "abs" if hlo.is_complex(first.dtype):
            return hlo.real(hlo.conj(first) * first)
        case "abs" | "negate":
            return _square(first)
        case "sqrt" | slopes.ROOT:
            return first
        case slopes.HYPOT:
            return _square(first) + _square(rest[0])
        case "multiply":
            return _square(first) * _square(rest[0])
        case "divide":
            return _square(first) / rest[0] / rest[0]
    return hlo.copy(op, [_square(first), *rest]).result


def _factors(x: Value, depth: int = 2) -> list[Value]:
    op = x.made_by("multiply") if depth else None
    return [y for operand in op.operands for y in _factors(operand, depth - 1)] if op else [x]


def _squared_root(kind: str, operands: Sequence[Value]) -> Value | None:
    """A factor that holds a root, and that the op takes twice."""
    if kind == "power":
        power = operands[1].splat
        is_even = power is not None and power.imag == 0 and power.real > 0 and power.real % 2 == 0
        return operands[0] if is_even and _holds_root(operands[0]) else None
    if kind == "chlo.square" or (kind in ("multiply", "dot_general") and len({*operands}) == 1):
        return operands[0] if _holds_root(operands[0]) else None
    if kind != "multiply":
        return None
    left, right = map(_factors, operands)
    return next((x for x in left if x in right and _holds_root(x)), None)


@_PATTERNS.on("multiply", "power", "chlo.square", "dot_general")
def _through_the_square(op: Op, inputs: list[Value]) -> list[Value] | None:
    if (x := _squared_root(op.kind, inputs)) is None:
        return None
    if op.kind == "dot_general":
        if x.ndim != 1 or op.result.shape or op.result.dtype != x.dtype:
            return None
        smooth = hlo.reduce_sum(_square(x), [0])
    elif op.kind == "power":
        smooth = _square(x) ** (inputs[1].splat / 2) if inputs[1].splat != 2 else _square(x)
    elif x is inputs[0] is inputs[-1]:
        smooth = _square(x)
    else:
        others = [y for side in inputs for y in _factors(side)]
        others.remove(x)
        others.remove(x)
        smooth = functools.reduce(hlo.multiply, others, _square(x))
    return [surrogate(hlo.copy(op, inputs).result, smooth)]


class _Vectors(NamedTuple):
    """A matrix of a decomposition's vectors, each times a weight."""

    source: Op
    side: str
    axis: int
    """The one that runs over the vectors: -1 or -2."""
    is_conjugated: bool
    weights: tuple[tuple[Value, int, int], ...] = ()
    """Each is a matrix, the axis along which it changes or else 0 for a diagonal, and a power."""


def _vectors(x: Value, depth: int = _DEPTH) -> _Vectors | None:
    if (op := x.op) is None or x.ndim < 2 or not depth:
        return None
    if op.kind in (spectra.EIGH, spectra.SVD):
        side = ("-e" if op.kind == spectra.EIGH else "-uv")[op.results.index(x)]
        found = _Vectors(op, side, -2 if side == "v" else -1, side == "v")
        is_thin = x.shape[found.axis] == op.results[0].shape[-1]
        return found if side != "-" and is_thin else None
    if op.kind == "complex" and (part := op.operands[0].made_by("real")):
        minus, whole = op.operands[1].made_by("negate"), part.operands[0]
        other = minus and minus.operands[0].made_by("imag")
        inner = _vectors(whole, depth - 1) if other and other.operands[0] is whole else None
        if inner is None or inner.weights:
            return None
        return inner._replace(is_conjugated=not inner.is_conjugated)
    if op.kind not in ("convert", "transpose", "multiply", "divide", "dot_general"):
        return None
    for own, operand in enumerate(op.operands[: 1 if op.kind == "divide" else 2]):
        if operand.ndim == x.ndim and (inner := _vectors(operand, depth - 1)):
            return _after(op, own, inner)
    return None


def _after(op: Op, own: int, inner: _Vectors) -> _Vectors | None:
    rank, other = op.result.ndim, op.operands[-1 - own]
    if op.kind == "convert":
        return inner
    if op.kind == "transpose":
        is_swap = op.attrs["permutation"] == (*range(rank - 2), rank - 1, rank - 2)
        return inner._replace(axis=-3 - inner.axis) if is_swap else None
    if op.kind == "dot_general":
        if _contracted(op, op.operands)[own] != inner.axis or not _is_diagonal(other):
            return None
        return inner._replace(axis=-1 - own, weights=(*inner.weights, (other, 0, 1)))
    if not _is_constant_along(other, rank - 3 - inner.axis):
        return None
    weight = (other, inner.axis, 1 if op.kind == "multiply" else -1)
    return inner._replace(weights=(*inner.weights, weight))


def _contracted(op: Op, operands: Sequence[Value]) -> list[int | None]:
    """For a product of two stacks of matrices, the axis of each, from the end."""
    dims, rank = op.attrs["dot_dimension_numbers"], operands[0].ndim
    is_plain = {operands[1].ndim, op.result.ndim} == {rank} and len(dims[2]) == 1
    if not is_plain or {*dims[:2]} != {tuple(range(rank - 2))}:
        return [None, None]
    return [axes[0] - rank for axes in dims[2:]]


def _is_constant_along(x: Value, axis: int) -> bool:
    if x.splat is not None or (op := x.made_by("broadcast_in_dim")) is None:
        return x.splat is not None
    own = zip(op.attrs["broadcast_dimensions"], op.operands[0].shape, strict=True)
    return dict(own).get(axis, 1) == 1


def _is_diagonal(x: Value) -> bool:
    """Whether `np.diag` has made it."""
    x = x.before("convert")
    if (op := x.made_by("select")) is None or op.operands[2].splat != 0:
        return False
    test = op.operands[0].made_by("compare")
    if test is None or test.attrs["comparison_direction"] != "EQ" or x.shape[-1] != x.shape[-2]:
        return False
    gap = test.operands[0].made_by("subtract") if test.operands[1].splat == 0 else test
    counts = [y.made_by("iota") for y in gap.operands] if gap else []
    return {y and y.attrs["iota_dimension"] for y in counts} == {x.ndim - 1, x.ndim - 2}


@_PATTERNS.on("dot_general")
def _as_spectral_product(op: Op, inputs: list[Value]) -> list[Value] | None:
    p, q = map(_vectors, inputs)
    if p is None or q is None or p.source is not q.source:
        return None
    matrix, values = p.source.operands[0], p.source.results[0]
    is_complex = hlo.is_complex(matrix.dtype)
    if _contracted(op, inputs) != [p.axis, q.axis] or hlo.dims.is_variable(matrix.shape):
        return None
    if not matrix.size or (is_complex and p.is_conjugated == q.is_conjugated):
        return None
    dtype = hlo.complex_dtype(matrix.dtype) if hlo.is_complex(op.result.dtype) else matrix.dtype
    g = hlo.full(values.shape, 1, dtype)
    for weights, axis, power in (*p.weights, *q.weights):
        line = hlo.slice_axis(weights, -3 - axis, 0, 1) if axis else mx.diagonal(weights)
        line = hlo.convert(hlo.reshape(line, values.shape), dtype)
        g = g * line if power > 0 else g / line
    if (limits := _limits(g, values)) is None:
        return None
    product = hlo.convert(hlo.copy(op, inputs).result, dtype)
    is_swapped = is_complex and p.is_conjugated  # Then it is the transpose of Q diag(g) P^H.
    sides, lower = (p.side + q.side)[:: -1 if is_swapped else 1], p.source.params.get("lower", True)
    product = hlo.stop_gradient(mx.swap(product) if is_swapped else product)
    (marked,) = spectral_product(
        product, matrix, g, limits, *p.source.results, sides=sides, lower=lower
    )
    return [hlo.convert(mx.swap(marked) if is_swapped else marked, op.result.dtype)]


def _limits(g: Value, values: Value) -> Value | None:
    """`(g[j] - g[i]) / (values[j] - values[i])` as the two values meet, or NaN if there is none.

    We split each tie in two ways, and see how `g` splits (Lewis and Sendov, Twice differentiable
    spectral functions, 2001).
    """
    ops: dict[Op, None] = {}
    varying = {values}
    for block in dict.fromkeys((values.block, g.block)):
        for op in block.ops:
            if not varying.isdisjoint(op.inputs) and op.results:
                ops[op] = None
                varying.update(op.results)
    needed = {g}
    for op in reversed([*ops]):
        if needed.isdisjoint(op.results):
            del ops[op]
        else:
            needed.update(op.inputs)
    if any(op.has_effect for op in ops):
        return None

    def again(moved: Value) -> list[Value]:
        new = {values: moved}
        for op in ops:
            copied = hlo.copy(op, [new.get(x, x) for x in op.inputs])
            new.update(zip(op.results, copied.results, strict=True))
        return [new.get(g, g)]

    function = hlo.build(again, [values.type], closure=True)
    like = hlo.full((*g.shape, g.shape[-1]), 0, g.dtype)
    found = []
    for power in 1, 2:
        split = (1 + hlo.iota(values.shape, values.ndim - 1, values.dtype)) ** power
        seeds = [split, *[None] * len(function.captures)]
        (change,) = dense(push_forward(function.body, [values, *function.captures], seeds)[1], [g])
        rise, run = (mx.per_column(x, like) - mx.per_row(x, like) for x in (change, split))
        found.append(rise / run)
    is_same = hlo.abs_(found[0] - found[1]) <= 0.01 * hlo.abs_(found[0]) + _noise(g, values, like)
    return hlo.select(is_same, found[0], float("nan"))


def _noise(g: Value, values: Value, like: Value) -> Value:
    height, width = (hlo.reduce_max(hlo.abs_(x), [x.ndim - 1]) for x in (g, values))
    return mx.per_matrix(hlo.select(width > 0, height / width, 0) * mx.epsilon(g) ** 0.5, like)
