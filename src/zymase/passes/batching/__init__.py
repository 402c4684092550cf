"""The batching pass: a function in, the same function over many lanes at once out.

A batched value holds one value for each lane along a new axis 0. A value that is the same in
every lane stays as it is, so a value is batched exactly if it has one more axis than its source.
"""

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Function
from zymase.passes.batching import rules
from zymase.passes.batching.driver import batch_block, batch_function
from zymase.passes.batching.lanes import which_batched


def batch(
    function: Function, size: int, batched_args: Sequence[bool]
) -> tuple[Function, list[bool]]:
    """The function over `size` lanes, and which of its results are batched."""
    with hlo.stage("batching", function):
        batched = batch_function(function, size, batched_args)
    hlo.verify(batched, "batching")
    return batched, which_batched(batched.body.results, function.body.results)
