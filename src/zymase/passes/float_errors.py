"""Finds the op that first made a NaN or an infinity which reaches a result.

Each float gets a *key* for each element, which says when and where its bad value arose. Keys move
as the values do, and an op keeps the least of those that it combines. If a key reaches a result,
the program runs a second time, and stops where that key arises. There the tracer's check for the
same line knows the ufunc, its operands and the loop's step.

NumPy also raises for a bad value that reaches no result. The second run reports that if there is
nothing worse. A program with host calls cannot run twice, so its checks stay where they are.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.loops import most_steps
from zymase.errors import DerivativeLine, SourceLine, located
from zymase.hlo import INDEX, Block, Function, Op, TensorType, Value
from zymase.hlo.abi import FloatError, NumpyKernel
from zymase.hlo.composites.checkpoint import CHECKPOINT
from zymase.hlo.composites.stacking import ELEMENTWISE

_NONE = 2**63 - 1
_GIVEN = _NONE - 1
"""The key of a bad value that no op is to blame for, such as one in an argument."""
_FLOAT_FAILURE, _OTHER_FAILURE = 1, 2
_ELEMENTWISE = {*hlo.ELEMENTWISE, *ELEMENTWISE, hlo.SCALE, hlo.STOP_GRADIENT} - {"select"}
_MOVES = (
    *("broadcast_in_dim", "reshape", "transpose", "slice", "reverse", "concatenate", "pad"),
    *("dynamic_slice", "dynamic_update_slice", "gather", "select"),
)
_HAVE_POLES = ("divide", "log", "log_plus_one", "power", "rsqrt")


class _Setting(NamedTuple):
    kinds: Collection[str]
    ignored: Mapping[SourceLine | None, Collection[str]]
    """The kinds that the function itself has turned off, by line."""
    sites: dict[Op, int]
    stride: int


def with_origins_found(
    function: Function, kinds: Collection[str], ignored: Mapping[SourceLine | None, Collection[str]]
) -> Function:
    """`kinds` are those that `np.errstate` says to raise."""
    ops = list(function.body.walk())
    sizes = (y.size for op in ops for y in op.results if hlo.is_inexact(y.dtype))
    setting = _Setting(
        kinds, ignored, {op: i for i, op in enumerate(ops)}, max(sizes, default=0) + 1
    )
    runs_once = any(op.kind == hlo.CALLBACK and not isinstance(op.host, NumpyKernel) for op in ops)

    def error(key: int) -> BaseException:
        op = ops[key // setting.stride % len(ops)]
        name = op.kind.removeprefix("@zymase.").removeprefix("chlo.")
        is_derivative = type(op.line) is DerivativeLine
        made = FloatError(_sought(kinds), _NAMES.get(name, name), 0, False, is_derivative)
        return located(made(), op.line)

    def body(*args: Value) -> list[Value]:
        first = _Run(setting, defers_checks=not runs_once)
        results = first.block(function.body, args)
        keys = [
            _least(first.key(x, y))
            for x, y in zip(function.body.results, results, strict=True)
            if hlo.is_inexact(x.dtype)
        ]
        key = functools.reduce(hlo.minimum, keys, hlo.constant(_GIVEN))
        is_found = (key < _GIVEN) & (first.failure < _OTHER_FAILURE)

        def again() -> list[Value]:
            _Run(setting, sought=hlo.select(is_found, key, -1)).block(function.body, args)
            return []

        if not runs_once:
            hlo.case(is_found | (first.failure > 0), [lambda: [], again], [])
        hlo.check(is_found, error, key)
        return results

    with hlo.stage("finding NaNs", function):
        return hlo.build(body, function.arg_types)


_NAMES = {"dot_general": "a matrix product", "reduce": "a reduction", "scale": "a product"}


def _sought(kinds: Collection[str]) -> str:
    if {"divide", "over"}.isdisjoint(kinds):
        return "invalid value"
    return "an invalid or infinite value" if "invalid" in kinds else "an infinite value"


def _least(keys: Value) -> Value:
    return hlo.reduce_min(keys, range(keys.ndim))


def _parts(x: Value) -> list[Value]:
    return [hlo.real(x), hlo.imag(x)] if hlo.is_complex(x.dtype) else [x]


class _Run:
    """Emits the function once. `sought` is the key at which to stop, or -1."""

    def __init__(
        self, setting: _Setting, defers_checks: bool = False, sought: Value | None = None
    ) -> None:
        self._setting, self._defers_checks, self._sought = setting, defers_checks, sought
        self._keys: dict[Value, Value] = {}
        self._tick, self.failure = hlo.constant(0, INDEX), hlo.constant(0, INDEX)
        """The steps of all loops so far, and the worst that a check has found."""
        self._hits: list[tuple[Op, Value]] = []

    def _is_bad(self, x: Value) -> Value:
        only_nan = {"divide", "over"}.isdisjoint(self._setting.kinds)
        tests = [hlo.is_nan(part) if only_nan else ~hlo.is_finite(part) for part in _parts(x)]
        return functools.reduce(hlo.or_, tests)

    def key(self, x: Value, new: Value) -> Value:
        if x in self._keys:
            return self._keys[x]
        if x.op is not None and x.splat is not None and type(x.op.line) is DerivativeLine:
            return hlo.full(x.shape, _NONE, INDEX)  # A rule's own NaN counts where it is used.
        return hlo.select(self._is_bad(new), _GIVEN, hlo.full(x.shape, _NONE, INDEX))

    def block(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        outer, self._hits = self._hits, []
        results = hlo.interpret(block, inputs, self._visit)
        self._hits = outer
        return results

    def _visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if op.kind == hlo.CHECK:
            self._check(op, *inputs)
            return []
        if op.kind in hlo.CONTROL_FLOW:
            return self._with_regions(op, inputs)
        if op.callee is not None and (op.kind == CHECKPOINT or op.has_effect or not op.is_marker):
            return self._called(op, inputs)
        results = hlo.copy(op, inputs).results
        floats = [
            (x, new) for x, new in zip(op.inputs, inputs, strict=True) if hlo.is_inexact(x.dtype)
        ]
        for index, (y, new) in enumerate(zip(op.results, results, strict=True)):
            if not floats or not hlo.is_inexact(y.dtype) or y.splat is not None:
                continue
            if op.kind == "optimization_barrier":
                self._keys[y] = self.key(op.operands[index], inputs[index])
            elif op.kind in _MOVES:
                keyed = [
                    self.key(x, n) if x.dtype == y.dtype else n
                    for x, n in zip(op.inputs, inputs, strict=True)
                ]
                self._keys[y] = hlo.copy(op, keyed, [TensorType(y.shape, INDEX)]).result
            else:
                inherited = self._inherited(op, inputs, [self.key(*pair) for pair in floats], y)
                self._keys[y] = self._with_own(op, [n for _, n in floats], new, inherited)
        return results

    def _called(self, op: Op, inputs: list[Value]) -> list[Value]:
        body = op.callee_body
        for arg, x, new in zip(body.args, op.operands, inputs, strict=True):
            if hlo.is_inexact(x.dtype):
                self._keys[arg] = self.key(x, new)
        results = hlo.interpret(body, inputs, self._visit)
        for y, x, new in zip(op.results, body.results, results, strict=True):
            if hlo.is_inexact(x.dtype):
                self._keys[y] = self.key(x, new)
        return results

    def _inherited(self, op: Op, inputs: list[Value], keys: list[Value], y: Value) -> Value:
        if op.kind == "reduce" and len(op.results) == 1:
            return hlo.reduce_min(keys[0], op.attrs["dimensions"])
        if op.kind == "scatter" and len(keys) == 2:
            dims, body = op.attrs["scatter_dimension_numbers"], op.regions[0]
            combine = (lambda _, new: new) if body.results[0] is body.args[1] else hlo.minimum
            return hlo.scatter(keys[0], inputs[1], keys[1], dims, combine)
        if op.kind == "dot_general" and len(keys) == 2:
            dims, start, sides = op.attrs["dot_dimension_numbers"], 0, []
            for side, key in enumerate(keys):
                batch, inner = dims[side], dims[2 + side]
                free = hlo.other_axes(key.ndim, batch, inner)
                ordered = hlo.transpose(key, (*batch, *free, *inner))
                line = hlo.reduce_min(ordered, range(key.ndim - len(inner), key.ndim))
                own = range(len(batch) + start, len(batch) + (start := start + len(free)))
                sides.append(hlo.broadcast_in_dim(line, y.shape, (*range(len(batch)), *own)))
            return hlo.minimum(*sides)
        keys = keys if op.kind in _ELEMENTWISE else [*map(_least, keys)]
        return hlo.broadcast_to(functools.reduce(hlo.minimum, keys), y.shape)

    def _with_own(self, op: Op, operands: list[Value], y: Value, inherited: Value) -> Value:
        setting, is_derivative = self._setting, type(op.line) is DerivativeLine
        kinds = {*setting.kinds} - {*(() if is_derivative else setting.ignored.get(op.line, ()))}
        is_nan = functools.reduce(hlo.or_, map(hlo.is_nan, _parts(y)))
        if op.kind in _HAVE_POLES:
            at_pole = hlo.eq(operands[op.kind == "divide"], -(op.kind == "log_plus_one"))
        else:
            at_pole = hlo.full(y.shape, False, hlo.BOOL)
        counts = hlo.select(at_pole, "divide" in kinds, hlo.full_like(at_pole, "over" in kinds))
        counts = hlo.select(is_nan, "invalid" in kinds, counts)
        is_new = hlo.eq(inherited, _NONE)
        if op.kind in _ELEMENTWISE and not {"divide", "over"}.isdisjoint(setting.kinds):
            had_nan = functools.reduce(hlo.or_, map(hlo.is_nan, operands))
            is_new |= hlo.eq(inherited, _GIVEN) & is_nan & ~hlo.broadcast_to(had_nan, y.shape)
        clock = (self._tick * len(setting.sites) + setting.sites[op]) * setting.stride
        own = hlo.reshape(hlo.iota((y.size,), 0), y.shape) + clock
        key = hlo.select(is_new, hlo.select(counts, own, _GIVEN), inherited)
        key = hlo.select(self._is_bad(y), key, _NONE)
        if self._sought is not None:
            self._hits.append((op, hlo.eq(key, self._sought) & hlo.eq(key, own)))
        return key

    def _check(self, op: Op, failed: Value, *details: Value) -> None:
        is_float_error = isinstance(op.host, FloatError)
        if self._defers_checks:
            level = _FLOAT_FAILURE if is_float_error else _OTHER_FAILURE
            found = hlo.convert(hlo.reduce_any(failed, range(failed.ndim)), INDEX) * level
            self.failure = hlo.maximum(self.failure, found)
            return
        if self._sought is not None and is_float_error:
            for source, hit in self._hits:
                self._report(op, source, hit, failed, details)
            self._hits = [pair for pair in self._hits if pair[0].line != op.line]
            failed &= self._sought < 0
        hlo.check(failed, op.host, *details)

    def _report(
        self, check: Op, source: Op, hit: Value, failed: Value, details: Sequence[Value]
    ) -> None:
        is_alike = hit.shape[max(hit.ndim - failed.ndim, 0) :] == failed.shape  # Lanes come first.
        if source.line != check.line or source.kind not in _ELEMENTWISE or not is_alike:
            return
        failed, *details = (hlo.broadcast_to(x, hit.shape) for x in (failed, *details))
        if type(source.line) is DerivativeLine:
            what = _sought(self._setting.kinds)
            hlo.check(hit, dataclasses.replace(check.host, what=what, in_derivative=True), *details)
        elif not check.host.in_derivative:
            hlo.check(hit & failed, check.host, *details)

    def _with_regions(self, op: Op, inputs: list[Value]) -> list[Value]:
        count, is_loop, state = len(op.results), op.kind == "while", [self._tick, self.failure]
        floats = [i for i, y in enumerate(op.results) if hlo.is_inexact(y.dtype)]
        types = [*op.result_types, *(TensorType(op.results[i].shape, INDEX) for i in floats)]
        types += [x.type for x in state]
        # A loop that a NaN could keep going must stop where NumPy would.
        stops_at = _FLOAT_FAILURE if is_loop and most_steps(op) == float("inf") else _OTHER_FAILURE

        def region(block: Block, *args: Value) -> list[Value]:
            self._tick, self.failure = args[-2:] or state
            self._keys.update(
                zip((block.args[i] for i in floats * is_loop), args[count:], strict=False)
            )
            found = self.block(block, [*args[:count], *op.captured_by(block, inputs)])
            if is_loop and block is op.regions[0]:
                return [found[0] & (self.failure < stops_at)]
            keys = [self.key(block.results[i], found[i]) for i in floats]
            return [*found, *keys, self._tick + int(is_loop), self.failure]

        operands = inputs[: len(op.operands)]
        if is_loop:
            operands += [*(self.key(op.operands[i], inputs[i]) for i in floats), *state]
        regions = [hlo.Region(types * is_loop, functools.partial(region, b)) for b in op.regions]
        *results, self._tick, self.failure = hlo.emit(
            op.name, operands, types, op.attrs, regions
        ).results
        self._keys.update(zip((op.results[i] for i in floats), results[count:], strict=True))
        return results[:count]
