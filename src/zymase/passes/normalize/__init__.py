"""Rewrites the legacy and convenience ops of other producers into core ones, on parsing."""

from zymase import hlo
from zymase.passes.normalize import bodies, contractions, gaps, placement, shapes, sugar
from zymase.passes.normalize.refinement import refined
from zymase.passes.normalize.table import PATTERNS, normalized

_KEPT = {
    *("bitcast_convert", "cbrt", "clamp", "composite", "custom_call", "fft", "map", "power"),
    *("reduce", "reduce_window", "remainder", "scatter", "select_and_scatter", "sort"),
}
REWRITTEN = frozenset({*PATTERNS.kinds - _KEPT, "tuple", "get_tuple_element"})
"""The kinds of op that no later pass meets. The reader has already flattened tuples."""


def normalize(function: hlo.Function) -> hlo.Function:
    with hlo.stage("normalisation", function):
        return hlo.verify(normalized(function.body), "normalisation")
