"""Checks the batching pass against a Python loop over the lanes."""

import itertools

import numpy as np

from support.ir.modules import build, runner
from zymase import hlo
from zymase.passes.batching import batch


def subsets(count):
    """Every non-empty choice among `count` arguments, as flags."""
    return [flags for flags in itertools.product((False, True), repeat=count) if any(flags)]


def assert_batches(function, stacks, choices=None, tolerance=1e-9):
    """Batch `function` over each choice of arguments. An unbatched one is lane 0 of its stack."""
    size = len(stacks[0])
    choices = choices or subsets(len(stacks))

    def every_choice(*args):
        firsts = [hlo.reshape(hlo.slice_axis(x, 0, 0, 1), x.shape[1:]) for x in args]
        outputs = []
        for flags in choices:
            batched, _ = batch(function, size, flags)
            results = batched(*[x if f else y for f, x, y in zip(flags, args, firsts, strict=True)])
            pairs = zip(results, function.result_types, strict=True)
            outputs += [hlo.broadcast_to(y, (size, *tensor.shape)) for y, tensor in pairs]
        return outputs

    found = iter(runner(build(every_choice, *stacks))(*stacks))
    one_lane = runner(function)
    for flags in choices:
        lanes = [
            one_lane(*[x[i if f else 0] for f, x in zip(flags, stacks, strict=True)])
            for i in range(size)
        ]
        for expected in map(np.stack, zip(*lanes, strict=True)):
            np.testing.assert_allclose(
                next(found),
                expected,
                tolerance,
                tolerance,
                strict=True,
                err_msg=f"batched: {flags}",
            )
