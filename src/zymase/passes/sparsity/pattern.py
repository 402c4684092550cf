"""Runs a module on sets: each element holds the set of the inputs that it may depend on.

Indices and conditions that follow from constants are computed along the way, step by step in a
loop. Any other may have every value, so the pattern holds for every call.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Block, Function, Op, Shape, Value
from zymase.hlo.composites.cumulative import CUMULATIVE
from zymase.hlo.composites.stacking import ELEMENTWISE, STACKED
from zymase.passes.simplify.folding import folded
from zymase.passes.sparsity.moves import MOVES, places, windows
from zymase.passes.sparsity.sets import MOST_ENTRIES, Sets, too_dense

_MOST_STEPS = 2_000_000
_ELEMENTWISE = {*hlo.ELEMENTWISE, *ELEMENTWISE, hlo.SCALE, hlo.STOP_GRADIENT, hlo.SHARD}
_INDEXING = {"case", "if", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "select"}


class Pattern(NamedTuple):
    """In the format CSR."""

    indptr: Array
    indices: Array
    columns: int


class _Facts(NamedTuple):
    known: Array | None = None
    sets: Array | None = None
    """None if all are empty."""


def pattern_of(function: Function, seeds: int, known: Mapping[int, Array]) -> Pattern:
    """Of its results by its last `seeds` arguments, each side flattened. Others may be `known`."""
    types, first = function.arg_types, len(function.arg_types) - seeds
    args, count = [_Facts(known.get(index)) for index in range(first)], 0
    for tensor in types[first:]:
        args.append(
            _Facts(None, np.arange(count + 1, count + 1 + tensor.size).reshape(tensor.shape))
        )
        count += tensor.size
    sets = Sets(count)
    found = zip(_Interpreter(sets).run(function.body, args), function.body.results, strict=True)
    rows = np.concatenate([np.zeros(0, int), *(_sets_of(x, y).ravel() for x, y in found)])
    return Pattern(
        np.cumulative_sum(sets.sizes(rows), include_initial=True), sets.members(rows), count
    )


def _sets_of(x: _Facts, value: Value) -> Array:
    return np.broadcast_to(np.int64(0), value.shape) if x.sets is None else x.sets


class _Interpreter:
    def __init__(self, sets: Sets) -> None:
        self._sets, self._steps = sets, 0

    def run(self, block: Block, inputs: Sequence[_Facts]) -> list[_Facts]:
        table = dict(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            if op.results:
                found = self._op(op, [table[x] for x in op.inputs])
                table.update(zip(op.results, found, strict=True))
        return [table[x] for x in block.results]

    def _op(self, op: Op, xs: list[_Facts]) -> Sequence[_Facts]:
        if op.kind == "while":
            return self._loop(op, xs)
        if op.kind in hlo.BRANCHES:
            return self._branch(op, xs)
        if op.kind == "optimization_barrier":
            return xs
        if all(x.sets is None for x in xs) or not any(y.size for y in op.results):
            return [_Facts(_known(op, xs)), *[_Facts()] * (len(op.results) - 1)]
        sets = self._sets_after(op, xs)
        return [
            _Facts(None, s if hlo.is_inexact(y.dtype) else None)
            for y, s in zip(op.results, sets, strict=True)
        ]

    def _merged(self, parts: Iterable[Array | None]) -> Array | None:
        """Element by element."""
        arrays = [x for x in parts if x is not None]
        if len(arrays) < 2:
            return arrays[0] if arrays else None
        if all(x.size == 1 for x in arrays):
            shape = max((x.shape for x in arrays), key=len)
            return np.full(shape, self._sets.union([x.item() for x in arrays]))
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        _refuse_above(math.prod(shape))
        return np.asarray(self._over(np.stack(np.broadcast_arrays(*arrays)), [0])[0])

    def _over(self, sets: Array, axes: Iterable[int]) -> Array:
        """The unions along some axes, which keep a length of 1."""
        axes = {*axes}
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(sets.shape))
        sets = sets[tuple(slice(None if step else 1) for step in sets.strides)]  # A broadcast.
        small = tuple(1 if axis in axes else n for axis, n in enumerate(sets.shape))
        groups = np.broadcast_to(np.arange(math.prod(small)).reshape(small), sets.shape)
        found = self._sets.unions(groups.ravel(), sets.ravel(), math.prod(small))
        return np.broadcast_to(found.reshape(small), shape)

    def _either(self, options: Sequence[_Facts]) -> _Facts:
        first = options[0].known
        is_same = first is not None and all(np.array_equal(first, x.known) for x in options)  # type: ignore[arg-type]
        return _Facts(first if is_same else None, self._merged(x.sets for x in options))

    def _branch(self, op: Op, xs: list[_Facts]) -> list[_Facts]:
        blocks, index = op.regions, xs[0].known
        if index is not None:
            number = int(not index) if op.kind == "if" else int(index)
            blocks = [blocks[number if 0 <= number < len(blocks) else -1]]
        found = [self.run(block, op.captured_by(block, xs)) for block in blocks]
        return found[0] if len(found) == 1 else [*map(self._either, zip(*found, strict=True))]

    def _loop(self, op: Op, xs: list[_Facts]) -> list[_Facts]:
        (condition, body), state = op.regions, xs[: len(op.operands)]
        tested, captured = op.captured_by(condition, xs), op.captured_by(body, xs)
        is_uniform = _INDEXING.isdisjoint(inner.kind for inner in body.walk())
        while (goes_on := self.run(condition, state + tested)[0].known) is not None:
            if not goes_on:
                return state
            before, state = state, self.run(body, state + captured)
            self._steps += 1
            if self._steps > _MOST_STEPS or (
                is_uniform and all(map(_has_same_sets, before, state))
            ):
                break
        while True:  # After any number of further steps.
            wider = [*map(self._either, zip(state, self.run(body, state + captured), strict=True))]
            if all(map(self._is_same, state, wider)):
                return wider
            state = wider

    def _is_same(self, old: _Facts, wider: _Facts) -> bool:
        if old.sets is None or wider.sets is None:
            return old.sets is wider.sets and (old.known is None) == (wider.known is None)
        return np.array_equal(self._sets.sizes(old.sets), self._sets.sizes(wider.sets))

    def _sets_after(self, op: Op, xs: list[_Facts]) -> Sequence[Array | None]:
        shape = op.results[0].shape
        if op.kind in MOVES and (moved := self._moved(op, xs)) is not None:
            return [moved]
        if op.kind in _ELEMENTWISE:
            found = self._merged(x.sets for x in xs)
            for factor in xs[:2] if op.kind in ("multiply", hlo.SCALE) else ():
                if found is not None and factor.known is not None and not factor.known.all():
                    found = np.where(factor.known != 0, found, 0)
            return [None if found is None else np.broadcast_to(found, shape)]
        sets = [_sets_of(x, value) for x, value in zip(xs, op.inputs, strict=True)]
        has_one_input = len(op.results) == 1 and all(x.sets is None for x in xs[1:])
        if op.kind == "reduce" and has_one_input:
            return [self._over(sets[0], op.attrs["dimensions"]).reshape(shape)]
        if op.kind == "reduce_window" and has_one_input:
            return [self._in_windows(sets[0], *(op.attrs[key] for key in hlo.WINDOW_KEYS))]
        if op.kind == CUMULATIVE:
            return [self._running(sets[0], op.params["axis"], op.params["reverse"])]
        if op.kind == "scatter" and len(op.inputs) == 3 and xs[1].known is not None:
            return [self._scattered(op, sets[0], xs[1].known, sets[2])]
        if op.kind == "dot_general":
            return [self._merged(self._side_of_dot(op, side, xs) for side in (0, 1))]
        if op.kind == "convolution" and has_one_input and op.attrs["batch_group_count"] == 1:
            return [self._convolved(op, sets[0], xs[1].known)]
        if op.callee is not None and not op.is_marker:
            return [x.sets for x in self.run(op.callee_body, xs)]
        return self._mixed(op, [x.sets for x in xs])

    def _mixed(self, op: Op, inputs: Sequence[Array | None]) -> list[Array]:
        """Each result depends on all the inputs, of its own matrix or line if there are several."""
        arrays, first = [x for x in inputs if x is not None], op.results[0]
        if op.kind == "scatter" and len(op.inputs) == 3 and inputs[2] is not None:
            whole = self._over(inputs[2], range(inputs[2].ndim)).reshape(())
            return [np.broadcast_to(self._merged([inputs[0], whole]), first.shape)]  # type: ignore[arg-type]
        if op.kind == "sort":
            line = self._merged(self._over(x, [op.attrs["dimension"] % x.ndim]) for x in arrays)
            return [np.broadcast_to(line, first.shape)] * len(op.results)  # type: ignore[arg-type]
        is_stack = op.kind in (*STACKED, "cholesky", "triangular_solve")
        kept = max(op.operands[0].ndim - 2, 0) if is_stack else 0
        kept = first.ndim - len(op.attrs["fft_length"]) if op.kind == "fft" else kept
        each = self._merged(
            self._over(x, range(kept, x.ndim)).reshape(x.shape[:kept]) for x in arrays
        )
        assert each is not None
        return [
            np.broadcast_to(each[(..., *[None] * (y.ndim - kept))], y.shape) for y in op.results
        ]

    def _moved(self, op: Op, xs: list[_Facts]) -> Array | None:
        """An unknown index may reach any place along its axis."""
        dtype = op.result.dtype
        given = [
            _sets_of(x, v) if v.dtype == dtype else x.known
            for x, v in zip(xs, op.operands, strict=True)
        ]
        unknown = [i for i, x in enumerate(given) if x is None]
        if not unknown:
            return np.asarray(MOVES[op.kind](op, *given))
        if op.kind == "select":
            return None
        x, *rest = (
            np.zeros(v.shape, int) if a is None else a
            for a, v in zip(given, op.operands, strict=True)
        )
        if op.kind != "dynamic_update_slice":
            is_gather = op.kind == "gather"
            axes = (
                op.attrs["dimension_numbers"].start_index_map
                if is_gather
                else [i - 1 for i in unknown]
            )
            return np.asarray(
                MOVES[op.kind](op, np.broadcast_to(self._over(x, axes), x.shape), *rest)
            )
        axes, update = [i - 2 for i in unknown], rest[0]
        reach = [x.shape[a] if a in axes else n for a, n in enumerate(update.shape)]
        anywhere = np.broadcast_to(self._over(update, axes), reach)
        return self._merged([x, MOVES[op.kind](op, np.zeros_like(x), anywhere, *rest[1:])])

    def _scattered(self, op: Op, x: Array, indices: Array, updates: Array) -> Array:
        where = places(indices, op.attrs["scatter_dimension_numbers"], updates.shape, x.shape, None)
        is_inside = np.ones(updates.shape, bool)
        for place, length in zip(where, x.shape, strict=True):
            is_inside &= (place >= 0) & (place < length)
        targets = np.ravel_multi_index([place[is_inside] for place in where], x.shape)
        new, (touched, groups) = x.flatten(), np.unique(targets, return_inverse=True)
        body = op.regions[0]
        if body.results[0] is body.args[1]:
            new[touched] = 0
        groups = np.concatenate([np.arange(len(touched)), groups])
        parts = np.concatenate([new[touched], updates[is_inside]])
        new[touched] = self._sets.unions(groups, parts, len(touched))
        return new.reshape(x.shape)

    def _running(self, sets: Array, axis: int, is_reversed: bool) -> Array:
        lines = np.moveaxis(sets, axis, 0)[:: -1 if is_reversed else 1].copy()
        _refuse_above(len(lines) * int(np.count_nonzero(lines)) // 4)
        for distance in (2**k for k in range((len(lines) - 1).bit_length())):
            lines[distance:] = self._merged([lines[distance:], lines[:-distance]])
        return np.moveaxis(lines[:: -1 if is_reversed else 1], 0, axis)

    def _in_windows(self, sets: Array, *window: Shape) -> Array:
        view = windows(sets, *window)
        _refuse_above(view.size)
        return self._over(view, range(sets.ndim, view.ndim)).reshape(view.shape[: sets.ndim])

    def _side_of_dot(self, op: Op, side: int, xs: list[_Facts]) -> Array | None:
        dims, sets, weights = op.attrs["dot_dimension_numbers"], xs[side].sets, xs[1 - side].known
        if sets is None:
            return None

        def stacked(x: Array, side: int) -> Array:
            batch, inner = dims[side], dims[2 + side]
            order = batch, hlo.other_axes(x.ndim, batch, inner), inner
            lengths = [math.prod(x.shape[axis] for axis in axes) for axes in order]
            return x.transpose(sum(order, ())).reshape(lengths)

        own = stacked(sets, side)
        count = op.result.size // (own.shape[0] * own.shape[1])
        if weights is None or weights.all():
            found = np.broadcast_to(self._over(own, [2]), (*own.shape[:2], count))
        else:
            batch, column, inner = np.nonzero(stacked(weights, 1 - side))
            _refuse_above(len(inner) * own.shape[1])
            groups = (batch[:, None] * own.shape[1] + np.arange(own.shape[1])) * count + column[
                :, None
            ]
            found = self._sets.unions(groups.ravel(), own[batch, :, inner].ravel(), op.result.size)
            found = found.reshape(*own.shape[:2], count)
        return (found.swapaxes(1, 2) if side else found).reshape(op.result.shape)

    def _convolved(self, op: Op, sets: Array, kernel: Array | None) -> Array:
        dims, groups = op.attrs["dimension_numbers"], op.attrs["feature_group_count"]
        images = sets.transpose(dims[0], dims[1], *dims[2])
        images = images.reshape(len(images), groups, -1, *images.shape[2:])
        taps = tuple(op.operands[1].shape[axis] for axis in dims.kernel_spatial_dimensions)
        steps = [
            (1, 1, *op.attrs[key]) for key in ("window_strides", "lhs_dilation", "rhs_dilation")
        ]
        padding = ((0, 0), (0, 0), *op.attrs["padding"])
        view = windows(
            self._over(images, [2])[:, :, 0], (1, 1, *taps), steps[0], padding, *steps[1:]
        )
        _refuse_above(view.size)
        if kernel is not None and not any(op.attrs.get("window_reversal", ())):
            view = np.where(kernel.transpose(*dims[3:5], *dims[5]).any((0, 1)), view, 0)
        rank = view.ndim // 2
        found = self._over(view, range(rank, view.ndim)).reshape(view.shape[:rank])
        found = np.repeat(found, op.result.shape[dims.output_feature_dimension] // groups, 1)
        return found.transpose(hlo.inverse_permutation((*dims[6:8], *dims[8])))


def _refuse_above(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise too_dense(f"one op makes over {MOST_ENTRIES:,} entries")


def _has_same_sets(a: _Facts, b: _Facts) -> bool:
    return a.sets is b.sets or np.array_equal(a.sets, b.sets)  # type: ignore[arg-type]


def _known(op: Op, xs: Sequence[_Facts]) -> Array | None:
    arrays, y = [x.known for x in xs if x.known is not None], op.results[0]
    if op.kind == "constant":
        return y.constant
    if op.kind == "iota":
        line = np.indices(y.shape, y.dtype, sparse=True)[op.attrs["iota_dimension"]]
        return np.broadcast_to(line, y.shape)
    if len(arrays) < len(xs):
        return None
    if op.kind in MOVES:
        return np.asarray(MOVES[op.kind](op, *arrays))
    if op.kind == hlo.STOP_GRADIENT:
        return arrays[0]
    return folded(op, arrays) if op.kind in hlo.ELEMENTWISE else None
