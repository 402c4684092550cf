"""The steps from a simplified module to the one that XLA gets, in order, for each target.

`prepare` is the whole way: it chooses forms, generates a CPU's kernels, works round XLA's faults,
and fits the function to the way it is called. docs/xla.md says what each step is for.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from zymase import hlo
from zymase.backends import linear_algebra, options
from zymase.backends.cpu import codegen, costs, scans, sorts
from zymase.backends.cpu import forms as cpu_forms
from zymase.backends.cpu.loops import hoisting, ordering, watching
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
from zymase.hlo.abi import Kernel, KernelSource, NumpyKernel
from zymase.hlo.rewrite import Patterns, rebuilt
from zymase.passes import effects

PATTERN_FILES = (
    *(cpu_forms, linear_algebra, scans, sorts, hoisting),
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
    lendable: Collection[int]
    """The NumPy arguments that the program may read in the caller's memory."""
    direct_below: float = -1
    """A function that is one kernel, and takes at most so many nanoseconds, is called without XLA.
    It then gets the caller's own arrays to write."""


class Prepared(NamedTuple):
    """The module and the options for XLA, and what the caller must know to run it."""

    function: Function
    options: dict[str, Any]
    kernels: KernelSource | None
    """With any, their directory is one more argument."""
    is_direct: bool
    addressed: Sequence[int]
    """The arguments in whose place it takes their addresses."""
    sites: Sequence[Op]
    """The checks and callbacks. With any, the status is one more result."""
    is_watched: bool
    """Whether Ctrl-C can stop its loops. If so, the log of signals is one more argument."""
    library_calls: Counter[str]
    nanoseconds: float
    """A rough time for one run, or infinity."""


def prepare(
    function: Function, target: Target, convention: Convention, is_profiled: bool = False
) -> Prepared:
    """On a mesh, `with_shardings` must follow."""
    donated, expendable, lendable, direct_below = convention
    restored = {i: result for i, result in donated.items() if i not in expendable}
    kernels, is_direct, addressed = None, False, []
    with hlo.stage("lowering", function):
        function = _with_forms(function, target)
        library_calls = _library_calls(function)
        nanoseconds = costs.duration(function.body) if target.is_one_cpu else math.inf
    if target.processor:
        with hlo.stage("code generation", function):
            unit = codegen.Unit(target.processor, is_profiled)
            if codegen.is_whole_kernel(function.body) and function.body.results:
                is_direct = nanoseconds <= direct_below
                kernel = unit.kernel(function, donated, donated if is_direct else restored)
                function, restored = _call_of(kernel, function), {}
            else:
                function = unit.with_kernels(function)
            kernels = unit.source()
    with hlo.stage("lowering", function):
        for_xla = function = _for_xla(function, target)
        is_watched = target.is_one_cpu and watching.has_long_loop(function.body)
        if is_watched := is_watched or bool(kernels and any(x.is_watched for x in kernels.kernels)):
            function = watching.with_loops_watched(function)
        if kernels:
            addressed = [] if is_direct else codegen.read_in_place(function, lendable)
            function = codegen.linked(function, len(kernels.kernels), addressed, is_watched)
        if sites := effects.effect_sites(function):
            unstopped = loops_that_run_out(function) if target.platform == "gpu" else ()
            function = effects.with_status(function, sites, restored, target.platform, unstopped)
        chosen = options.compiler_options(for_xla, target)
        if donated and target.mesh is None:
            function = effects.with_donations(function, donated)
    return Prepared(
        function,
        chosen,
        kernels,
        is_direct,
        addressed,
        sites,
        is_watched,
        library_calls,
        nanoseconds,
    )


def _call_of(kernel: Kernel, like: Function) -> Function:
    return hlo.build(
        lambda *args: hlo.generated_call(kernel, args, like.result_types), like.arg_types
    )


def lower(function: Function, target: Target) -> Function:
    """A function of the same signature for XLA alone, without composites or calls."""
    with hlo.stage("lowering", function):
        return _for_xla(_with_forms(function, target._replace(processor=None)), target)


def _for_xla(function: Function, target: Target) -> Function:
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
    while _has_calls(function.body, target):
        function = emitted_calls.apply(function)
    return function


def _has_calls(block: hlo.Block, target: Target) -> bool:
    calls = (op for op in block.ops if op.name in _CALLS)
    if not all(target.processor and codegen.is_supported(op) for op in calls):
        return True
    return any(_has_calls(region, target) for op in block.ops for region in op.regions)


def _with_workarounds(function: Function, target: Target) -> Function:
    inline = WORKAROUNDS.bind(target, PATTERN_FILES).inline
    return rebuilt(function, lambda body, args: [*map(arithmetic.unsealed, inline(body, args))])


def _library_calls(lowered: Function) -> Counter[str]:
    """The kernels outside XLA that a lowered function calls."""
    calls = [op for op in lowered.body.walk() if op.name == "custom_call"]
    others = (LAYOUT_CONSTRAINT, hlo.CHECK, hlo.CALLBACK)
    names = [op.kind.lstrip("@") for op in calls if op.kind not in others]
    return Counter(names + [op.host.name for op in calls if isinstance(op.host, NumpyKernel)])
