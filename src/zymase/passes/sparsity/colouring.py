"""Groups the columns that share no row, so that one pass gives them all (Curtis, Powell and Reid).

A few dense rows would give every column its own colour. Those go to reverse mode, by rows.
"""

from typing import NamedTuple

import numpy as np

from zymase.hlo import Array
from zymase.passes.sparsity.pattern import Pattern


class Compression(NamedTuple):
    is_forward: bool
    colours: Array
    """Of each column, or in reverse mode of each row. One that takes no part has -1."""
    passes: int
    entries: Array
    """Which of the pattern's entries it gives."""
    places: Array
    """Where each of them is among the flattened results of its passes."""


def compressions(pattern: Pattern, mode: str, may_mix: bool) -> list[Compression]:
    """Together they give each entry once."""
    counts = np.diff(pattern.indptr)
    rows, columns = np.repeat(np.arange(len(counts)), counts), pattern.indices
    descending = np.append(np.sort(counts)[::-1], 0)
    # These are lower bounds on the passes: with the k densest rows apart, and in reverse alone.
    mixed, reverse = (
        descending + np.arange(len(descending)),
        np.bincount(columns, minlength=1).max(),
    )
    apart = int(mixed.argmin()) if may_mix and 4 * mixed.min() < min(mixed[0], reverse) else 0
    if mode == "reverse" or (mode == "auto" and not apart and 2 * reverse < mixed[0]):
        is_reversed = np.ones(len(rows), bool)
    else:
        is_reversed = counts[rows] > descending[apart if mode == "auto" else 0]
    sides = [
        (True, ~is_reversed, columns, rows, pattern.columns, len(counts)),
        (False, is_reversed, rows, columns, len(counts), pattern.columns),
    ]
    found = []
    for is_forward, chosen, own, other, size, width in sides:
        if len(entries := np.flatnonzero(chosen)):
            colours = _greedy(own[entries], other[entries], size, width)
            places = colours[own[entries]].astype(np.int64) * width + other[entries]
            found.append(Compression(is_forward, colours, int(colours.max()) + 1, entries, places))
    return found


def _greedy(lines: Array, crossings: Array, count: int, width: int) -> Array:
    """For each line, the first colour that none of its crossings has seen."""
    sizes = np.bincount(lines, minlength=count)
    if 2 * np.bincount(crossings).max() > np.count_nonzero(sizes) > 64:
        return np.where(sizes > 0, np.cumsum(sizes > 0) - 1, -1).astype(np.int32)
    ordered = crossings[np.argsort(lines, kind="stable")]
    seen, colours, start = [0] * width, [], 0  # A set of colours is the bits of an int.
    for size in sizes.tolist():
        own, start, taken = ordered[start : start + size].tolist(), start + size, 0
        for crossing in own:
            taken |= seen[crossing]
        bit = ~taken & (taken + 1)
        for crossing in own:
            seen[crossing] |= bit
        colours.append(bit.bit_length() - 1 if own else -1)
    return np.array(colours, np.int32)
