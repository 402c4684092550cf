"""Rewrites complex numbers as pairs of real arrays. Arguments and results get a last axis of 2."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from zymase import hlo
from zymase.backends.cpu.codegen.regions import BARRIERS
from zymase.hlo import Block, Function, Op, TensorType, Value
from zymase.hlo.composites.slopes import hypot

Parts = tuple[Value, ...]


def without_complex(function: Function) -> Function:
    values = [*function.body.args, *(y for op in function.body.walk() for y in op.results)]
    if not any(hlo.is_complex(x.dtype) for x in values):
        return function

    def split(x: Value, like: Value) -> Parts:
        if not hlo.is_complex(like.dtype):
            return (x,)
        return tuple(hlo.reshape(hlo.slice_axis(x, -1, i, i + 1), like.shape) for i in (0, 1))

    def joined(parts: Parts) -> Value:
        if len(parts) == 1:
            return parts[0]
        return hlo.concatenate([hlo.reshape(x, (*x.shape, 1)) for x in parts], -1)

    def body(*args: Value) -> list[Value]:
        return [*map(joined, _inline(function.body, [*map(split, args, function.body.args)]))]

    types = [
        TensorType((*t.shape, 2), hlo.real_dtype(t.dtype)) if hlo.is_complex(t.dtype) else t
        for t in function.arg_types
    ]
    return hlo.build(body, types)


def _types(values: Sequence[Value]) -> list[TensorType]:
    counts = (1 + hlo.is_complex(x.dtype) for x in values)
    return [
        TensorType(x.shape, hlo.real_dtype(x.dtype))
        for x, n in zip(values, counts, strict=True)
        for _ in range(n)
    ]


def _grouped(flat: Sequence[Value], likes: Sequence[Value]) -> list[Parts]:
    rest = iter(flat)
    return [tuple(next(rest) for _ in range(1 + hlo.is_complex(x.dtype))) for x in likes]


def _inline(block: Block, inputs: Sequence[Parts]) -> list[Parts]:
    new = dict(zip(block.inputs, inputs, strict=True))
    for op in block.ops:
        with hlo.at_line(op.line):
            new.update(zip(op.results, _op(op, [new[x] for x in op.inputs]), strict=True))
    return [new[x] for x in block.results]


def _op(op: Op, xs: list[Parts]) -> list[Parts]:
    if op.kind in hlo.CONTROL_FLOW:

        def region(block: Block, *args: Value) -> list[Value]:
            found = _inline(block, [*_grouped(args, block.args), *op.captured_by(block, xs)])
            return [x for parts in found for x in parts]

        regions = [hlo.Region(_types(b.args), functools.partial(region, b)) for b in op.regions]
        operands = [x for parts in xs[: len(op.operands)] for x in parts]
        return _grouped(
            hlo.emit(op.name, operands, _types(op.results), op.attrs, regions).results, op.results
        )
    if not any(hlo.is_complex(x.dtype) for x in (*op.inputs, *op.results)):
        return [(y,) for y in hlo.copy(op, [parts[0] for parts in xs]).results]
    return xs if op.kind in BARRIERS else [_on_complex(op, xs)]


def _on_complex(op: Op, xs: list[Parts]) -> Parts:
    dtype = hlo.real_dtype(op.result.dtype)
    if op.kind == "constant":
        return hlo.constant(op.attrs["value"].real), hlo.constant(op.attrs["value"].imag)
    if op.kind == "iota":
        return (
            real := hlo.iota(op.result.shape, op.attrs["iota_dimension"], dtype)
        ), hlo.zeros_like(real)
    (a, *b), (c, *d) = xs[0], xs[-1]
    match op.kind:
        case "real" | "imag":
            return (xs[0][op.kind == "imag"],)
        case "complex":
            return a, c
        case "abs":
            return (*hlo.inline(hypot(a, *b).op.callee_body, xs[0]),)  # type: ignore[union-attr]
        case "convert":
            parts = (a, *(b or [hlo.zeros_like(a)])) if hlo.is_complex(op.result.dtype) else (a,)
            return tuple(hlo.convert(x, dtype) for x in parts)
        case "compare":
            is_equal = hlo.eq(a, c) & hlo.eq(*b, *d)
            return (is_equal if op.attrs["comparison_direction"] == "EQ" else ~is_equal,)
        case "multiply" | "dot_general":

            def times(x: Value, y: Value) -> Value:
                return hlo.copy(op, [x, y], _types(op.results)[:1]).result

            return times(a, c) - times(b[0], d[0]), times(a, d[0]) + times(b[0], c)
        case "divide":
            return _quotient(a, b[0], c, d[0])
        case "exponential":
            return _exponential(a, b[0])
        case "reduce":
            axes = op.attrs["dimensions"]
            return tuple(
                hlo.reduce([x], [start], axes, lambda p, q: [p + q])[0]
                for x, start in zip(*xs, strict=True)
            )
        case "scatter":
            dims, adds = op.attrs["scatter_dimension_numbers"], hlo.combiner_of(op.regions[0])
            return tuple(
                hlo.scatter(x, xs[1][0], new, dims, hlo.add if adds else lambda _, new: new)
                for x, new in zip(xs[0], xs[2], strict=True)
            )
    return tuple(
        hlo.copy(op, [parts[-i] for parts in xs], _types(op.results)[:1]).result for i in (0, 1)
    )


def _quotient(a: Value, b: Value, c: Value, d: Value) -> Parts:
    """Smith's method, as in NumPy."""
    is_flat, is_zero = hlo.abs_(c) >= hlo.abs_(d), hlo.eq(c, 0) & hlo.eq(d, 0)
    large, small = hlo.select(is_flat, c, d), hlo.select(is_flat, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = hlo.select(is_flat, a + b * ratio, a * ratio + b) * scale
    imaginary = hlo.select(is_flat, b - a * ratio, b * ratio - a) * scale
    return hlo.select(is_zero, a / hlo.abs_(c), real), hlo.select(
        is_zero, b / hlo.abs_(c), imaginary
    )


def _exponential(a: Value, b: Value) -> Parts:
    size, root = hlo.exponential(a), hlo.exponential(0.5 * a)
    overflows, has_angle = hlo.eq(size, math.inf), hlo.is_finite(b)
    real, imaginary = (
        hlo.select(overflows, root * part * root, size * part)
        for part in (hlo.cosine(b), hlo.sine(b))
    )
    is_vanishing = hlo.eq(a, -math.inf) & ~has_angle
    real = hlo.select(is_vanishing, 0, hlo.select(hlo.eq(a, math.inf) & ~has_angle, a, real))
    return real, hlo.select(hlo.eq(b, 0), b, hlo.select(is_vanishing, 0, imaginary))
