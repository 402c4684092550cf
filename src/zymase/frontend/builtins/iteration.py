"""`range`, `zip`, `enumerate` and their kin in the head of a `for`, where they can be rolled."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import located
from zymase.frontend.bars import bar_maker
from zymase.frontend.callees import callee
from zymase.frontend.control.iterables import ENDLESS, LONG_LIST, Indexed, indexed, progression
from zymase.frontend.control.lists import TracedList
from zymase.frontend.control.operators import extreme_of_two
from zymase.frontend.interception import unforwarded
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import Count, HostNumber, ShapeLike, TracedArray, host, is_unknown
from zymase.tracing.arrays.annotations import Operand
from zymase.tracing.arrays.host_numbers import host_result


def _range(*bounds: Count) -> Any:
    bounds = tuple(host.as_operand(x, ()) for x in bounds)
    moving = [x for x in bounds if is_unknown(x) or type(x) is HostNumber]
    if not moving or not 1 <= len(bounds) <= 3:
        return range(*bounds)
    for x in bounds:
        if tracing.shape_of(x) or tracing.dtype_of(x).kind not in "iub":
            raise located(
                TypeError(f"'{x.__class__.__name__}' object cannot be interpreted as an integer")
            )
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not any(map(is_unknown, bounds)):
        start, step = (host_result(int, [x]) for x in (start, step))
        if type(step) is int and step == 1:  # In this form, a variable length stays evident.
            return progression(start, 1, host_result(max, [host_result(int, [stop]) - start, 0]))
        return progression(start, step, host_result(lambda *given: len(range(*given)), bounds))
    first, last, stride = (tracing.value_of(x, hlo.INDEX) for x in (start, stop, step))
    if stride.splat in (None, 0):
        tracing.check(hlo.eq(stride, 0), lambda: ValueError("range() arg 3 must not be zero"))
    distance, pace = hlo.select(stride > 0, last - first, first - last), hlo.abs_(stride)
    count = tracing.as_count(hlo.maximum(distance + (pace - 1), 0) / pace)
    return progression(start, step, count)


def _zip(*sequences: Iterable[object], strict: bool = False) -> Any:
    must_roll = any(type(x) is Indexed and is_unknown(x.count) for x in sequences)
    found = (indexed(x, 1 if must_roll else LONG_LIST, takes_bars=True) for x in sequences)
    parts = [part for part in found if part is not None]
    if not parts or len(parts) < len(sequences):
        return zip(*sequences, strict=strict)
    if strict and len({part.recount or operator.index(part.count) for part in parts}) > 1:
        return zip(*sequences, strict=True)

    def count() -> Any:
        counts = (part.recount() if part.recount else part.count for part in parts)
        return functools.reduce(functools.partial(extreme_of_two, min), counts)

    recount = count if any(part.recount for part in parts) else None
    is_traced = any(part.is_traced for part in parts)
    zipped = Indexed(count(), lambda i: tuple(part.item(i) for part in parts), recount, is_traced)
    return zipped.with_bars(bar for part in parts for bar in part.bars)


def _enumerate(iterable: Iterable[object], start: int = 0) -> Any:
    items = indexed(iterable, takes_bars=True)
    if items is None:
        return enumerate(iterable, start)
    numbers = progression(start, 1, items.count)
    return Indexed(
        items.count, lambda i: (numbers.item(i), items.item(i)), items.recount, items.is_traced
    ).with_bars(items.bars)


def _reversed(sequence: Any, /) -> Any:
    if type(sequence) is TracedList:
        return indexed(sequence[::-1])
    items = indexed(sequence)
    if items is None or items.recount:
        return reversed(sequence)
    positions = progression(items.count - 1, -1, items.count)
    return Indexed(items.count, lambda i: items.item(positions.item(i)))


def _count(start: float = 0, step: float = 1) -> Any:
    if not (isinstance(start, int) and isinstance(step, int)):
        return itertools.count(start, step)
    return progression(start, step, ENDLESS)


def _cycle(iterable: Iterable[object], /) -> Any:
    keeps_copies = isinstance(iterable, np.ndarray) and iterable.ndim == 1
    items = indexed(tuple(iterable) if type(iterable) is list else iterable, shortest_list=1)
    if items is None or keeps_copies or items.recount or type(items.count) is not int:
        return itertools.cycle(iterable)
    return Indexed(ENDLESS if items.count else 0, lambda i: items.item(i % items.count))


def _product(*sequences: Iterable[object], repeat: int = 1) -> Any:
    parts = [part for part in map(indexed, sequences * repeat) if part is not None]
    is_live = any(isinstance(x, np.ndarray | list) for x in sequences)  # It reads all beforehand.
    if is_live or len(parts) < len(sequences) * repeat:
        return itertools.product(*sequences, repeat=repeat)
    strides = [math.prod(part.count for part in parts[axis + 1 :]) for axis in range(len(parts))]
    pairs = list(zip(parts, strides, strict=True))
    return Indexed(
        math.prod(part.count for part in parts),
        lambda i: tuple(part.item(i // stride % part.count) for part, stride in pairs),
    )


def _ndindex(*shape: ShapeLike) -> Any:
    sizes = tracing.static(shape)
    return _product(*map(range, np.broadcast_shapes(*sizes) if len(shape) == 1 else sizes))


def _ndenumerate(arr: Operand) -> Any:
    if type(arr) is not TracedArray:
        return np.ndenumerate(arr)
    indices = _ndindex(arr.shape)
    return Indexed(indices.count, lambda i: (index := indices.item(i), arr[index]))


def _pairwise(iterable: Iterable[object], /) -> Any:
    items = indexed(iterable)
    if items is None or isinstance(iterable, np.ndarray | list):  # It reads an item ahead.
        return itertools.pairwise(iterable)
    count = extreme_of_two(max, items.count - 1, 0)
    return Indexed(count, lambda i: (items.item(i), items.item(i + 1)))


def _repeat(object: object, times: Count = ENDLESS) -> Any:
    count = times if times is ENDLESS else extreme_of_two(max, times, 0)
    return Indexed(count, lambda _: object)


for _original, _counted in (
    (range, _range),
    (zip, _zip),
    (enumerate, _enumerate),
    (reversed, _reversed),
    (itertools.count, _count),
    (itertools.cycle, _cycle),
    (itertools.product, _product),
    (itertools.pairwise, _pairwise),
    (itertools.repeat, _repeat),
    (np.ndindex, _ndindex),
    (np.ndenumerate, _ndenumerate),
):
    tracing.register(_original, iterable=_counted)


def _ours(function: Any) -> Callable[..., Any] | None:
    return bar_maker(function, _range) or tracing.route_of(unforwarded(function)).iterable


@intrinsic
def gives_indexed(function: object) -> bool:
    """Whether `iterable(function)` is a function of ours, which takes `Indexed` arguments."""
    return _ours(function) is not None and tracing.active_trace() is not None


@intrinsic
def iterable(function: object) -> Any:
    """What to call in place of `function` in the head of a `for` loop."""
    return _ours(function) if gives_indexed(function) else callee(function)
