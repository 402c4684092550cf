"""Ufuncs that compare, choose an extreme, or work on truth values and bits."""

import functools

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.ufuncs.calls import kernel
from zymase.numpy_ops.ufuncs.floats import isnan, parts
from zymase.tracing.arrays.methods import COMPARISONS


def compare(x: Value, y: Value, direction: str) -> Value:
    if x.dtype != y.dtype:  # int64 against uint64
        signed = x if x.dtype.kind == "i" else y
        answer = direction in (("LT", "LE", "NE") if signed is x else ("GT", "GE", "NE"))
        unsigned = hlo.compare(hlo.convert(x, np.uint64), hlo.convert(y, np.uint64), direction)
        return hlo.select(signed < 0, answer, unsigned)
    if hlo.is_complex(x.dtype) and direction not in ("EQ", "NE"):
        (a, b), (c, d) = parts(x), parts(y)
        by_real = hlo.compare(a, c, direction[0] + "T") & ~hlo.is_nan(b) & ~hlo.is_nan(d)
        return by_real | (hlo.eq(a, c) & hlo.compare(b, d, direction))
    return hlo.compare(x, y, direction)


for _name, _ufunc in COMPARISONS.items():
    kernel(_ufunc, widen=False)(functools.partial(compare, direction=_name.upper()))


def _extreme(direction: str, x: Value, y: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return hlo.select(isnan(x) | compare(x, y, direction), x, y)
    return hlo.maximum(x, y) if direction == "GE" else hlo.minimum(x, y)


def _ignoring_nan(direction: str, x: Value, y: Value) -> Value:
    return hlo.select(isnan(y), x, hlo.select(isnan(x), y, _extreme(direction, x, y)))


for _plain, _skipping, _direction in ((np.maximum, np.fmax, "GE"), (np.minimum, np.fmin, "LE")):
    kernel(_plain, widen=False)(functools.partial(_extreme, _direction))
    kernel(_skipping, widen=False)(functools.partial(_ignoring_nan, _direction))


@kernel(np.heaviside, widen=False)
def _heaviside(x: Value, at_zero: Value) -> Value:
    step = hlo.select(hlo.is_nan(x), np.nan, hlo.convert(x > 0, x.dtype))
    return hlo.select(hlo.eq(x, 0), at_zero, step)


def _on_truths(combine: hlo.Combine, x: Value, y: Value) -> Value:
    return combine(hlo.convert(x, bool), hlo.convert(y, bool))


for _logical, _bitwise, _combine in (
    (np.logical_and, np.bitwise_and, hlo.and_),
    (np.logical_or, np.bitwise_or, hlo.or_),
    (np.logical_xor, np.bitwise_xor, hlo.xor),
):
    kernel(_logical, widen=False)(functools.partial(_on_truths, _combine))
    kernel(_bitwise)(_combine)

kernel(np.logical_not, widen=False)(lambda x: ~hlo.convert(x, bool))
kernel(np.invert)(hlo.not_)


def _shift(shift: hlo.Combine, x: Value, count: Value, beyond: Value) -> Value:
    """StableHLO leaves a shift by the width or more, or by a negative count, to the backend."""
    width = 8 * x.dtype.itemsize
    if count.splat is not None:
        return shift(x, count) if 0 <= count.splat < width else beyond
    return hlo.select((count >= 0) & (count < width), shift(x, count), beyond)


@kernel(np.left_shift)
def _left_shift(x: Value, count: Value) -> Value:
    return _shift(hlo.shift_left, x, count, hlo.zeros_like(x))


@kernel(np.right_shift)
def _right_shift(x: Value, count: Value) -> Value:
    if x.dtype.kind == "u":
        return _shift(hlo.shift_right_logical, x, count, hlo.zeros_like(x))
    signs = hlo.shift_right_arithmetic(x, 8 * x.dtype.itemsize - 1)
    return _shift(hlo.shift_right_arithmetic, x, count, signs)
