"""Long reductions, in steps that XLA:CPU vectorises.

XLA's own pass for them, which we turn off, cuts every axis into windows of 32. Along the last axis
it runs those with scalar code, and it never fuses a window with the ops that produce its operand.
"""

import math
from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.backends.fusion import materialized
from zymase.hlo import Op, Value
from zymase.hlo.rewrite import Patterns

_SMALL = 2**13  # So few elements are in the cache, and take microseconds in any order.
_LONGEST_RUN = 1024  # Rounding errors grow with the length of a running sum.
_SHORTEST_RUN = 16  # A shorter row does not fill the vectors.
_WINDOW = 32  # XLA unrolls a loop of this length, and can then use the other axes as vectors.
_SHORTEST_STEP = 4
_MIN_STEPPED = 2**15

IDENTITIES = {"add": 0, "multiply": 1}  # The others may count their initial value many times.

SUMS = Patterns()
"""Applied after the forms, so that no long reduction escapes."""


@SUMS.on("reduce")
def _lower_reduce(op: Op, inputs: list[Value]) -> list[Value] | None:
    combiner = hlo.combiner_of(op.regions[0])
    if combiner not in hlo.COMBINERS or inputs[0].size <= _WINDOW * op.result.size:
        return None
    x, init = (hlo.convert(value, op.result.dtype) for value in inputs[:2])
    reduction = _Reduction(combiner, init, op.result.size)
    result = hlo.reshape(reduction.of(x, sorted(op.attrs["dimensions"])), op.result.shape)
    if reduction.start is init:
        return [result]
    return [hlo.COMBINERS[combiner](hlo.broadcast_to(init, result.shape), result)]


class _Reduction:
    def __init__(self, combiner: str, init: Value, result_size: int) -> None:
        self._combine, self._result_size, dtype = hlo.COMBINERS[combiner], result_size, init.dtype
        identity = IDENTITIES.get(combiner)
        is_harmless = identity is None or init.splat == identity
        self.start = init if is_harmless else hlo.full_like(init, identity)
        """What each step starts from."""
        self._is_narrow = hlo.is_inexact(dtype) and dtype.itemsize < 4
        self._is_float_sum = combiner == "add" and dtype.name in ("float32", "float64")

    def of(self, x: Value, axes: Sequence[int]) -> Value:
        """The elements of the result, in order but in any shape."""
        long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
        reduced = [axis for axis in long if axis in axes]
        count = math.prod(x.shape[axis] for axis in reduced)
        is_short = all(x.shape[axis] <= _WINDOW for axis in reduced)
        if self._is_narrow:
            return self._at_once(x, axes) if is_short else self._in_windows(x, axes)
        if count <= _WINDOW or (x.size <= _SMALL and count <= _LONGEST_RUN):
            return self._at_once(x, axes)
        row = long[max((i + 1 for i, axis in enumerate(long) if axis not in axes), default=0) :]
        if math.prod(x.shape[axis] for axis in row) >= _SHORTEST_RUN:
            return self._along_rows(x, axes, row)
        if self._is_float_sum and not row:
            if reduced == long[: len(reduced)] and (rows := _largest_factor(count, _LONGEST_RUN)):
                return self._as_product(x, rows, x.size // count)
            if len(reduced) > 1 and (shorter := _with_a_stretch_summed(x, reduced)):
                return self.of(shorter, axes)
        return self._at_once(x, axes) if is_short else self._in_windows(x, axes)

    def _merge(self, a: Value, b: Value) -> list[Value]:
        return [self._combine(a, b)]

    def _at_once(self, x: Value, axes: Sequence[int]) -> Value:
        return hlo.reduce([x], [self.start], axes, self._merge)[0]

    def _in_windows(self, x: Value, axes: Sequence[int]) -> Value:
        sizes = tuple(min(n, _WINDOW) if axis in axes else 1 for axis, n in enumerate(x.shape))
        padding = tuple((0, -n % size) for n, size in zip(x.shape, sizes, strict=True))
        window = {"window_dimensions": sizes, "window_strides": sizes}
        (x,) = hlo.reduce_window([x], [self.start], self._merge, padding=padding, **window)
        return self.of(x, axes)

    def _along_rows(self, x: Value, axes: Sequence[int], row: Sequence[int]) -> Value:
        """First reduce runs of neighbours. `row` lists the last axes, which are all reduced."""
        run, cut = 1, x.ndim
        while cut > row[0] and run * x.shape[cut - 1] <= _LONGEST_RUN:
            cut -= 1
            run *= x.shape[cut]
        if cut > row[0] and (most := _LONGEST_RUN // run) > 1:
            runs = self._runs(x, cut - 1, _largest_factor(x.shape[cut - 1], most) or most)
        else:
            runs = self._at_once(x, range(cut, x.ndim))
        rest = [axis for axis in axes if axis < cut]
        # Left to itself, XLA would merge the two steps again.
        return runs if runs.size == self._result_size else self.of(materialized(runs), rest)

    def _runs(self, x: Value, axis: int, length: int) -> Value:
        """Reduce each stretch of this length along `axis`, together with all later axes."""
        whole, rest = divmod(x.shape[axis], length)
        parts = []
        for start, count, size in (0, whole, length), (whole * length, 1, rest):
            if size:
                part = hlo.slice_axis(x, axis, start, start + count * size)
                part = hlo.reshape(part, hlo.resized(x.shape, axis, count, size))
                parts.append(self._at_once(part, range(axis + 1, part.ndim)))
        return hlo.concatenate([materialized(part) for part in parts], axis)

    def _as_product(self, x: Value, rows: int, width: int) -> Value:
        """A matrix product needs no compiling. XLA would turn one row of ones back into a sum."""
        weights = hlo.constant(np.repeat([[1], [2]], rows, axis=1), x.dtype)
        product = materialized(hlo.matmul(weights, hlo.reshape(x, (rows, x.size // rows))))
        sums = hlo.slice_axis(product, 0, 0, 1)
        return self.of(hlo.reshape(sums, (sums.size // width, width)), [0])


def _largest_factor(n: int, most: int) -> int | None:
    """Up to `most`, if there is one that makes a step worth taking."""
    least = max(min(most // 8, _WINDOW), 2)
    return next((factor for factor in range(min(n, most), least - 1, -1) if n % factor == 0), None)


def _with_a_stretch_summed(x: Value, axes: Sequence[int]) -> Value | None:
    """`x` with one axis shortened by a sum that uses the other axes as vectors."""
    length, axis = max((_largest_factor(x.shape[axis], _WINDOW) or 1, axis) for axis in axes)
    if length < _SHORTEST_STEP or x.size < _MIN_STEPPED:
        return None
    split = hlo.resized(x.shape, axis, length, x.shape[axis] // length)
    return materialized(hlo.reduce_sum(hlo.reshape(x, split), [axis]))


def sum_of_fused(x: Value, axes: Sequence[int]) -> Value:
    """A sum over leading axes, whose first step takes in the few ops that produce `x`."""
    return hlo.reduce_sum(_with_a_stretch_summed(x, axes) or x, axes)
