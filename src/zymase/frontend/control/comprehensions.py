"""`np.array([f(x) for x in xs])` and its kin: a list that only becomes an array can be rolled."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError
from zymase.frontend.control.iterables import Indexed, indexed
from zymase.frontend.control.operators import holds_unknown
from zymase.frontend.control.rolling import Loop, is_worth_rolling
from zymase.frontend.interception import unforwarded
from zymase.frontend.rewrite.expressions import ARRAY_TAKERS
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import Count, TracedArray, regions


@intrinsic
def takes_array(function: object) -> bool:
    name = getattr(function, "__name__", None)
    is_numpys = name in ARRAY_TAKERS and unforwarded(function) is vars(np)[name]
    return is_numpys and tracing.active_trace() is not None


@intrinsic
def listed(items: Iterable[object], make: Callable[[Any], Any]) -> Any:
    """`[make(item) for item in items]`, or the array that NumPy would make of that."""
    sequence = indexed(items)
    if sequence is None or sequence.recount is not None:
        return [make(item) for item in items]
    loop, count = Loop(make, ()), operator.index(sequence.count)
    if count <= 0:
        return []
    first = make(sequence.item(0))
    loop.done = 1
    if (
        holds_unknown(first)
        and loop.why_unrolled is None
        and is_worth_rolling(loop, count - 1, False)
    ):
        zero = _promoted(np.False_, first)
        rows = tracing.new_array(hlo.full((count, *tracing.shape_of(first)), 0, zero.dtype))
        rows[0] = first
        zeros, fill = [], functools.partial(_fill, rows, zero, sequence, make)
        if loop.try_to_roll(lambda _: zeros.append(fill()), loop.work * count, sequence) is None:
            return tracing.per_variant(lambda x: rows.astype(x.dtype, copy=False), zeros[-1])
    return [first, *(make(sequence.item(i)) for i in range(1, count))]


def _promoted(zero: Any, row: Any) -> Any:
    """A zero of the dtype that holds both. The path taken may decide which that is."""
    return tracing.per_variant(
        lambda *both: np.result_type(*map(tracing.dtype_of, both)).type(0), zero, row
    )


def _fill(rows: TracedArray, zero: Any, items: Indexed, make: Callable[[object], object]) -> Any:
    """Returns `zero`, promoted with every row."""

    def row(counter: Count) -> Any:
        return make(items.item(counter + 1))

    def step(counter: Count) -> None:
        nonlocal zero
        zero = _promoted(zero, found := row(counter))
        if tracing.shape_of(found) != rows.shape[1:] or zero.dtype != rows.dtype:
            raise TraceError("its items differ in shape or dtype")
        rows[counter + 1] = found

    # A list holds its arrays by reference, so later items could still change them.
    if regions.changes_anything(row):
        raise TraceError("making an item changes something else")
    regions.counted_loop(len(rows) - 1, step, surely_runs=True)
    return zero
