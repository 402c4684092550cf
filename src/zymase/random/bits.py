"""Random bits on the device, and the simplest distributions made from them.

The stream is SplitMix64 (Steele, Lea and Flood, 2014): word `i` is a hash of `start + i * step`.
So a draw is elementwise arithmetic that XLA fuses into its user, and is the same on every device.
"""

import math
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import DType, Shape, Value
from zymase.tracing import AnyArray, assign, current_trace, destination, new_array, sizes, value_of

STATE_SHAPE = (3,)
"""Three uint64s: how many words have been drawn, `start` and `step`."""

_GOLDEN = 0x9E3779B97F4A7C15
_SPLITMIX = (30, 0xBF58476D1CE4E5B9, 27, 0x94D049BB133111EB, 31)
_MURMUR = (33, 0xFF51AFD7ED558CCD, 33, 0xC4CEB9FE1A85EC53, 33)
_LOW_HALF = 0xFFFFFFFF


def _hashed(z: Any, recipe: tuple[int, ...]) -> Any:
    first_shift, first_factor, second_shift, second_factor, last_shift = recipe
    z = (z ^ (z >> first_shift)) * first_factor
    z = (z ^ (z >> second_shift)) * second_factor
    return z ^ (z >> last_shift)


def seeded(seed: Any) -> Any:
    """The state for a uint64 array of one element, traced or plain."""
    start = _hashed(seed + _GOLDEN, _SPLITMIX)
    step = _hashed(seed + _GOLDEN + _GOLDEN, _MURMUR) | 1
    # A step with long runs of equal bits changes too little for the hash to hide.
    step = np.where(np.bitwise_count(step ^ (step >> 1)) < 24, step ^ 0xAAAAAAAAAAAAAAAA, step)
    return np.concatenate([np.zeros_like(start), start, step])


def words(state: AnyArray, shape: Shape) -> Any:
    """The next uint64s of the stream. Advances `state` in place."""
    shape = sizes.as_lengths(shape)
    size, current = math.prod(shape), value_of(state)
    drawn, start, step = (hlo.reshape(hlo.slice_axis(current, 0, i, i + 1), ()) for i in range(3))
    offsets = hlo.reshape(hlo.iota((size,), 0, np.uint64), shape)
    # The lanes of a vmap that share the state take turns, so that no two get the same word.
    for lanes in current_trace().lanes_sharing(destination(state)._buffer):
        offsets, size = offsets * lanes.total + lanes.number, size * lanes.total
    assign(state, current + hlo.pad(hlo.full((1,), size, np.uint64), 0, [0], [2]))
    return _hashed(new_array((start + (drawn + 1) * step) + offsets * step), _SPLITMIX)


def _fraction(bits: AnyArray, dtype: DType) -> Value:
    """In [0, 1), from as many of the high bits as `dtype` has after its point."""
    digits = np.finfo(dtype).nmant
    unsigned = np.dtype(f"u{dtype.itemsize}")
    mantissa = hlo.convert(value_of(bits >> (64 - digits)), unsigned)
    return hlo.bitcast_convert(mantissa | int(np.ones((), dtype).view(unsigned)), dtype) - 1


def uniform(state: AnyArray, shape: Shape, dtype: DType) -> Any:
    """In [0, 1)."""
    return new_array(_fraction(words(state, shape), dtype))


def open_uniform(state: AnyArray, shape: Shape, dtype: DType) -> Any:
    """In (0, 1) and symmetric about a half, so that both `log(u)` and `log(1 - u)` are finite."""
    return new_array(_fraction(words(state, shape), dtype) + float(np.finfo(dtype).epsneg))


def normal(state: AnyArray, shape: Shape, dtype: DType) -> Any:
    centred = 2 * value_of(open_uniform(state, shape, dtype)) - 1
    return new_array(math.sqrt(2) * hlo.chlo("erf_inv", centred))


def _high_product(a: AnyArray, b: AnyArray) -> Any:
    """The upper 64 bits of the product of two uint64s."""
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    cross = a_high * b_low + (a_low * b_low >> 32)
    other_cross = a_low * b_high + (cross & _LOW_HALF)
    return a_high * b_high + (cross >> 32) + (other_cross >> 32)


def up_to(state: AnyArray, shape: Shape, largest: AnyArray) -> Any:
    """uint64s from 0 to `largest`. Scaling a 128-bit fraction leaves a bias under 2 ** -64."""
    high, low = words(state, shape), words(state, shape)
    count = largest + np.uint64(1)
    middle = high * count
    scaled = _high_product(high, count) + (middle + _high_product(low, count) < middle)
    return np.where(count == 0, high, scaled)
