"""Hands a large sort to NumPy, whose vectorised one is twenty times as fast as XLA's."""

import itertools
from typing import Any

import numpy as np

from zymase import hlo
from zymase.backends.cpu.numpy_kernels import StableSort
from zymase.backends.target import FORMS, Target
from zymase.hlo import Block, Op, Value
from zymase.passes.simplify.folding import folded_scalar

_MIN_ELEMENTS = 4096
"""XLA sorts fewer in the time that it takes to call Python."""
_LOGIC = ("and", "or", "xor", "not", "select")


@FORMS.on("sort", platform="cpu")
def _sort(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    keys, axis = inputs[0], op.attrs.get("dimension", -1) % inputs[0].ndim
    is_numpys = all(x.dtype.kind in "biufc" and x.dtype.type.__module__ == "numpy" for x in inputs)
    if keys.size < _MIN_ELEMENTS or not is_numpys or not _is_ascending(op.regions[0]):
        return None
    is_position = [_counts_along(x, axis) for x in inputs[1:]]
    rows = [hlo.move_axis(x, axis, -1) for x in inputs]
    carried = [x for x, skipped in zip(rows[1:], is_position, strict=True) if not skipped]
    kernel = StableSort(is_position, target.processor.cores if target.processor else 1)
    found = hlo.callback(kernel, [rows[0], *carried], [x.type for x in rows])
    return [hlo.move_axis(x, x.ndim - 1, axis) for x in found]


def _counts_along(x: Value, axis: int) -> bool:
    iota = x.made_by("iota")
    return iota is not None and iota.attrs["iota_dimension"] == axis and x.dtype == hlo.INDEX


def _is_ascending(comparator: Block) -> bool:
    """Whether it orders by the first operand as NumPy does, with NaN last.

    If it only compares the two keys with each other, a few pairs show all that it can do.
    """
    pair, dtype = comparator.args[:2], comparator.args[0].dtype
    for op in comparator.ops:
        is_logic = op.kind in _LOGIC and op.result.dtype == hlo.BOOL
        if not is_logic and not (op.kind == "compare" and set(op.operands) <= set(pair)):
            return False
    if dtype.kind == "c":
        return False
    samples = [0, 1, np.nan] if dtype.kind == "f" else [0, 1]
    for (i, x), (j, y) in itertools.product(enumerate(samples), repeat=2):
        known: dict[Value, Any] = dict(zip(pair, (x, y), strict=True))
        for op in comparator.ops:
            if all(known.get(value) is not None for value in op.operands):
                known[op.result] = folded_scalar(op, [known[value] for value in op.operands])
        if known.get(comparator.results[0]) != (i < j):
            return False
    return True
