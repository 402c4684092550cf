"""Tells the zeros that may win against an infinite slope from those that may not.

The zero from the untaken side of a `select`, from an index, from a factor that is not
differentiated or from a seed stays zero under any small change of the inputs. The zero of
`-sin(sqrt(y))` at 0 does not, and if it won, the slope of `cos(sqrt(y))` would be finite and wrong.

Rules mark each `zymase.scale` whose partial derivative has a pole. For the tangent of such an op,
this pass computes a mask of the *live* elements: those that are not zero, or not zero nearby. Most
tangents need no code for that. One that does not vary with the inputs is live where it is not zero,
and one that no zero can have reached is *full*: live everywhere.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import BOOL, Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops
from zymase.passes.derivatives.activity import marked_values
from zymase.passes.derivatives.declare import scale
from zymase.passes.derivatives.tangents import Mask

_VARIES, _LINEAR = 1, 2
_SUMS = ("add", "subtract", "complex")
_PRODUCTS = ("multiply", hlo.SCALE)
_UNARY = ("negate", "convert", "real", "imag", "reduce_precision", "chlo.conj", hlo.SHARD, "divide")
_MOVES = (
    *("broadcast_in_dim", "reshape", "transpose", "slice", "reverse", "concatenate", "pad"),
    *("dynamic_slice", "dynamic_update_slice", "gather", "select"),
)
_KEEP_ZEROS = (*_SUMS, *_PRODUCTS, *_UNARY, *_MOVES, "maximum", "minimum")
"""Through these we follow the zeros of a factor too, and not only those of a tangent."""
_WITH_FACTORS = (*hlo.PRODUCTS, "triangular_solve")
_WORTH_A_BRANCH = 4096


def in_forward_mode(function: Function, varied: Mask, tangents: int) -> Function:
    """For a function whose last arguments are tangents."""
    marks = [_VARIES * x for x in varied] + [_LINEAR] * tangents
    zeros = _Zeros(function.body, marks, [bool(x == _VARIES) for x in marks])
    return zeros.rewritten() if zeros.demand(zeros.tangents_at_poles()) else function


def in_reverse_mode(
    first: Function, second: Function, varied: Mask, seeds: int, are_seeds_full: bool
) -> tuple[Function, Function]:
    """For the two sweeps. The mask of a residual, if one is needed, is one more residual."""
    if not any(map(_is_at_pole, second.body.walk())):
        return first, second
    forward = _Zeros(first.body, [_VARIES * x for x in varied], varied)
    residuals = first.body.results[len(first.result_types) + seeds - len(second.arg_types) :]
    marks = [_LINEAR] * seeds + [forward.marks[x] for x in residuals]
    full = [are_seeds_full] * seeds + [x in forward.full for x in residuals]
    backward = _Zeros(second.body, marks, full)
    if not backward.demand(backward.tangents_at_poles()):
        return first, second
    pairs = zip(residuals, second.body.args[seeds:], strict=True)
    if masked := [x for x, arg in pairs if arg in backward.demanded]:
        forward.demand(masked)
        first = forward.rewritten(masked)
    return first, backward.rewritten()


def _is_at_pole(op: Op) -> bool:
    return op.kind == hlo.SCALE and len(op.operands) == 2 and op.params.get("singular", False)


def _floats(op: Op) -> list[Value]:
    values = op.operands[:1] if op.kind == "divide" else op.inputs
    return [x for x in values if hlo.is_inexact(x.dtype)]


def _sources(op: Op, index: int) -> list[Value]:
    """Where a result of a loop, a branch or a barrier comes from."""
    if op.kind == "while":
        return [op.operands[index], op.regions[1].results[index]]
    return [block.results[index] for block in op.regions] or [op.operands[index]]


_PASS_ON = (*hlo.CONTROL_FLOW, "optimization_barrier")


class _Zeros:
    def __init__(self, body: Block, marks: Sequence[int], full: Mask) -> None:
        self._body = body
        self.marks: dict[Value, int] = {}
        self._results: dict[Value, Value] = {}
        """For each argument of a loop's region, the loop's result."""
        self._ops: list[Op] = []
        self._mark(body, marks)
        self.full = {x for x, is_full in zip(body.args, full, strict=True) if is_full}
        self._find_full()
        self.demanded: set[Value] = set()
        self._masks: dict[Value, Value] = {}

    def _mark(self, block: Block, marks: Sequence[int]) -> None:
        self.marks.update(marked_values(block, marks))
        for op in block.ops:
            for region in op.regions if op.kind in hlo.CONTROL_FLOW else ():
                self._results.update(zip(region.args, op.results, strict=False))
                own = [self.marks[self._results[x]] for x in region.args]
                self._mark(region, own + [self.marks[x] for x in region.captures])
            self._ops.append(op)

    def _find_full(self) -> None:
        """Each carry counts as full until a step shows otherwise."""
        self.full.update(self._results, (y for op in self._ops for y in op.results))
        while True:
            count = len(self.full)
            for op in self._ops:
                lost = [y for i, y in enumerate(op.results) if not self._is_full(op, i)]
                self.full.difference_update(lost)
            self.full.difference_update([x for x, y in self._results.items() if y not in self.full])
            if len(self.full) == count or not self._results:
                return

    def _is_full(self, op: Op, index: int) -> bool:
        y = op.results[index]
        if y.constant is not None:
            return bool(y.constant.all() if y.splat is None else y.splat)
        if self.marks[y] == _VARIES and op.kind not in _KEEP_ZEROS:
            return True
        if op.kind in _PASS_ON:
            return self.full.issuperset(_sources(op, index))
        floats = [x in self.full for x in _floats(op)]
        if op.kind in _SUMS:
            return any(floats)
        if op.kind in ("reduce", "scatter") and hlo.combiner_of(op.regions[0]) == "add":
            return any(floats[:1])
        may_be = self.marks[y] & _LINEAR or op.kind in _KEEP_ZEROS
        return bool(may_be and floats and all(floats))

    def tangents_at_poles(self) -> list[Value]:
        return [op.operands[0] for op in self._ops if self._needs_mask(op)]

    def _needs_mask(self, op: Op) -> bool:
        return _is_at_pole(op) and bool(self.marks[op.operands[0]] & _VARIES)

    def demand(self, values: Sequence[Value]) -> bool:
        """Note that their masks are needed, and so those that they come from."""
        pending = list(values)
        while pending:
            x = pending.pop()
            if x in self.demanded or x in self.full or not self.marks[x] & _VARIES:
                continue
            self.demanded.add(x)
            if x in self._results:
                pending.append(self._results[x])
            elif x.op is not None and x.op.kind in _PASS_ON:
                pending += _sources(x.op, x.op.results.index(x))
            elif x.op is not None:
                pending += self._deciding(x.op)
        return bool(values)

    def _deciding(self, op: Op) -> list[Value]:
        """The inputs whose zeros decide those of the results."""
        counts_all = op.kind in (*_KEEP_ZEROS, *_WITH_FACTORS, "scatter", "reduce")
        return [x for x in _floats(op) if counts_all or self.marks[x] & _LINEAR]

    def rewritten(self, masked: Sequence[Value] = ()) -> Function:
        """With an argument for each argument's mask that is needed, and a result for these."""
        body = self._body
        with hlo.Builder() as builder:
            args = [builder.argument(x.type) for x in body.args]
            for x in filter(self.demanded.__contains__, body.args):
                self._masks[x] = builder.argument(hlo.TensorType(x.shape, BOOL))
            return builder.finish(self._inline(body, args) + [self._masks[x] for x in masked])

    def _inline(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        return hlo.interpret(block, inputs, self._visit, live_ops(block))

    def _mask(self, x: Value, new: Value) -> Value:
        if x in self.full:
            return hlo.full(x.shape, True, BOOL)
        return self._masks[x] if x in self.demanded else hlo.ne(new, 0)

    def _visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        wanted = [i for i, y in enumerate(op.results) if y in self.demanded]
        if op.kind in hlo.CONTROL_FLOW:
            results = self._with_regions(op, inputs, wanted)
            masks = results[len(op.results) :]
        else:
            if self._needs_mask(op):
                dead = ~self._mask(op.operands[0], inputs[0])
                results = [scale(*inputs, singular=True, dead=dead)]
            else:
                results = hlo.copy(op, inputs).results
            masks = [self._live(op, inputs, results, i) for i in wanted]
        self._masks.update(zip((op.results[i] for i in wanted), masks, strict=True))
        return results[: len(op.results)]

    def _with_regions(self, op: Op, inputs: list[Value], wanted: list[int]) -> list[Value]:
        count, is_loop = len(op.results), op.kind == "while"
        types = op.result_types + [hlo.TensorType(op.results[i].shape, BOOL) for i in wanted]

        def region(block: Block, *args: Value) -> list[Value]:
            for i, mask in zip(wanted, args[count:], strict=False):
                self._masks[block.args[i]] = mask
            found = self._inline(block, [*args[:count], *op.captured_by(block, inputs)])
            own = [] if is_loop and block is op.regions[0] else wanted
            return found + [self._mask(block.results[i], found[i]) for i in own]

        operands = inputs[: len(op.operands)]
        operands += [self._mask(op.operands[i], inputs[i]) for i in wanted if is_loop]
        regions = [hlo.Region(types * is_loop, functools.partial(region, b)) for b in op.regions]
        return hlo.emit(op.name, operands, types, op.attrs, regions).results

    def _live(self, op: Op, inputs: list[Value], results: Sequence[Value], index: int) -> Value:
        if op.kind == "optimization_barrier":
            return self._mask(op.operands[index], inputs[index])
        deciding, y = self._deciding(op), results[index]
        masks = [
            self._mask(x, new) if x in deciding else new
            for x, new in zip(op.inputs, inputs, strict=True)
        ]
        combiner = hlo.combiner_of(op.regions[0]) if len(op.regions) == 1 else None
        if op.kind in _UNARY:
            return masks[0]
        if op.kind in (*_SUMS, *_PRODUCTS):
            return masks[0] | masks[1] if op.kind in _SUMS else masks[0] & masks[1]
        if op.kind in ("maximum", "minimum"):
            return (
                (masks[0] & hlo.eq(inputs[0], y))
                | (masks[1] & hlo.eq(inputs[1], y))
                | (hlo.is_nan(y))
            )
        if op.kind in _MOVES:
            return hlo.copy(op, masks, [hlo.TensorType(y.shape, BOOL)]).result
        if op.kind == "reduce" and combiner == "add":
            return hlo.reduce_any(masks[0], op.attrs["dimensions"])
        if op.kind == "scatter" and combiner == "add":
            dims = op.attrs["scatter_dimension_numbers"]
            return hlo.scatter(masks[0], inputs[1], masks[2], dims, hlo.or_)
        if any(inner.host is not None for inner in op.walk()):  # It may refuse made-up values.
            found = (_any(mask) for x, mask in zip(op.inputs, masks, strict=True) if x in deciding)
            return hlo.broadcast_to(functools.reduce(operator.or_, found), y.shape) | hlo.ne(y, 0)

        def probed() -> list[Value]:
            """Run the op with noise in the place of what varies, and see where that gets."""
            noise = _noise()
            probes = [
                hlo.select(mask, next(noise)(new), 0)
                if x in deciding and self.marks[x] & _VARIES
                else new
                for x, new, mask in zip(op.inputs, inputs, masks, strict=True)
            ]
            return [hlo.ne(hlo.copy(op, probes).results[index], 0) | hlo.ne(y, 0)]

        if sum(hlo.dims.estimate(x.size) for x in inputs) < _WORTH_A_BRANCH:
            return probed()[0]
        branches = [lambda: [hlo.full(y.shape, True, BOOL)], probed]
        return hlo.case(_any(hlo.eq(y, 0)), branches, [hlo.TensorType(y.shape, BOOL)])[0]


def _any(mask: Value) -> Value:
    return hlo.reduce_any(mask, range(mask.ndim))


def _noise() -> Iterator[functools.partial[Value]]:
    """Makers of numbers between 1 and 2, among which no sum with simple weights is zero."""

    def like(start: int, x: Value) -> Value:
        angle = hlo.full(x.shape, start, np.float32)
        for axis in range(x.ndim):
            angle += hlo.iota(x.shape, axis, np.float32) * (axis + 2) ** 0.5
        return hlo.convert(1.5 + 0.5 * hlo.sine(angle), x.dtype)

    return (functools.partial(like, start) for start in range(1, 1000))
