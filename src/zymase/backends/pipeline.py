"""The steps from a simplified module to the one that XLA gets, in order, for each target.

`prepare` is the whole way. It starts with `lower`, which keeps the function's signature, and then
fits the function to the way it is called. docs/xla.md says what each step is for.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from zymase import hlo
from zymase.backends import linear_algebra, options
from zymase.backends.cpu import (
    costs,
    products,
    scans,
    sharing,
    sorts,
    stencils,
    streaming,
    sums,
    updates,
)
from zymase.backends.cpu.loops import hoisting, ordering, small_loops, small_steps, watching
from zymase.backends.cpu.masks import rewrites, selects
from zymase.backends.cpu.windows import convolution, pooling
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.backends.gpu import forms, precision
from zymase.backends.gpu.loops import loops_that_run_out
from zymase.backends.target import FORMS, PARTITIONING, WORKAROUNDS, Target
from zymase.backends.workarounds import (
    arithmetic,
    checkpoints,
    communication,
    movement,
    sharding,
    zeta,
)
from zymase.hlo import Function, Op
from zymase.hlo.abi import NumpyKernel
from zymase.hlo.rewrite import Patterns, rebuilt
from zymase.passes import effects

PATTERN_FILES = (
    linear_algebra,
    *(products, small_steps, streaming, convolution, pooling),
    *(scans, sorts, selects, hoisting, sharing),
    *(forms, precision),
    *(arithmetic, checkpoints, communication, movement, sharding, zeta),
)
"""The files that fill the tables of `target.py`. An earlier file's patterns get an op first."""

_CALLS = ("composite", "func.call")


class Convention(NamedTuple):
    """How a function will be called. Arguments and results are given by position."""

    donated: Mapping[int, int]
    """For an argument, the result that takes over its memory."""
    expendable: Collection[int]
    """The donated arguments whose values need not survive a failed check or callback."""
    streamable: Collection[int]
    """The NumPy arguments that the program may read in the caller's memory."""


class Prepared(NamedTuple):
    """The module and the options for XLA, and what the caller must know to run it."""

    function: Function
    options: dict[str, Any]
    streamed: Sequence[int]
    sites: Sequence[Op]
    """The checks and callbacks. With any, the status is one more result."""
    is_watched: bool
    """Whether Ctrl-C can stop its loops. If so, the log of signals is one more argument."""
    library_calls: Counter[str]
    nanoseconds: float
    """A rough time for one run, or infinity."""


def prepare(function: Function, target: Target, convention: Convention) -> Prepared:
    """On a mesh, `with_shardings` must follow."""
    donated, expendable, streamable = convention
    streamed, nanoseconds, is_watched = [], math.inf, False
    with hlo.stage("lowering", function):
        if target.is_one_cpu:
            streamed = streaming.streamed_arguments(function, streamable)
            function = streaming.with_arguments_streamed(function, streamed)
    function = lower(function, target)
    with hlo.stage("lowering", function):
        library_calls = _library_calls(function)
        if target.is_one_cpu:
            nanoseconds = costs.duration(function.body)
            function = updates.with_updates_last(function, donated)
            if is_watched := watching.has_long_loop(function.body):
                function = watching.with_loops_watched(function)
        if sites := effects.effect_sites(function):
            restored = {i: result for i, result in donated.items() if i not in expendable}
            unstopped = loops_that_run_out(function) if target.platform == "gpu" else ()
            function = effects.with_status(function, sites, restored, target.platform, unstopped)
        chosen = options.compiler_options(function, target)
        if target.is_one_cpu and target.jaxlib_version < (0, 12):
            function = small_loops.with_loops_as_kernels(function)
        if donated and target.mesh is None:
            function = effects.with_donations(function, donated)
    return Prepared(function, chosen, streamed, sites, is_watched, library_calls, nanoseconds)


def lower(function: Function, target: Target) -> Function:
    """A function of the same signature, without composites or calls."""
    with hlo.stage("lowering", function):
        if target.is_one_cpu:
            function = rewrites.with_masked_work_skipped(function)
        return finish(_with_forms(function, target), target)


def finish(function: Function, target: Target) -> Function:
    """The steps of `lower` that follow the choice of forms."""
    if target.is_one_cpu:
        function = stencils.with_pads_as_slices(function)
        function = sums.SUMS.apply(function)
        function = sharing.with_arrays_shared(function)
    if target.mesh:
        function = PARTITIONING.bind(target, PATTERN_FILES).apply(function)
    if target.platform == "cpu":
        function = ordering.with_reads_before_writes(function)
    return _with_workarounds(function, target)


def with_shardings(
    function: Function,
    mesh: hlo.Shape,
    donated: Mapping[int, int],
    args: Sequence[hlo.Split | None],
    results: Sequence[hlo.Split | None],
) -> Function:
    """A prepared function with its splits and donations in its signature. XLA chooses for None."""
    with hlo.stage("lowering", function):
        marks = effects.donation_marks(function, donated)
        return hlo.partitioned(function, mesh, args, results, marks)


def _with_forms(function: Function, target: Target) -> Function:
    """Apply `FORMS`, and expand the composites and calls that no form takes.

    From here on a host kernel counts as an effect, since it must carry the status.
    """
    patterns, emitted_calls = FORMS.bind(target, PATTERN_FILES), Patterns()
    patterns.on(*_CALLS)(lambda op, inputs: patterns.inline(op.callee_body, inputs))
    patterns.on(hlo.CALLBACK)(lambda op, inputs: hlo.callback(op.host, inputs, op.result_types))
    emitted_calls.on(*_CALLS)(patterns.visit)
    function = patterns.apply(function)
    while any(op.name in _CALLS for op in function.body.walk()):
        function = emitted_calls.apply(function)
    return function


def _with_workarounds(function: Function, target: Target) -> Function:
    inline = WORKAROUNDS.bind(target, PATTERN_FILES).inline
    return rebuilt(function, lambda body, args: [*map(arithmetic.unsealed, inline(body, args))])


def _library_calls(lowered: Function) -> Counter[str]:
    """The kernels outside XLA that a lowered function calls."""
    calls = [op for op in lowered.body.walk() if op.name == "custom_call"]
    others = (LAYOUT_CONSTRAINT, hlo.CHECK, hlo.CALLBACK)
    names = [op.kind.lstrip("@") for op in calls if op.kind not in others]
    return Counter(names + [op.host.name for op in calls if isinstance(op.host, NumpyKernel)])
