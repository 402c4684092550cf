"""`tools/fuzz_codegen.py` runs as many more as it is asked to."""

from collections import Counter
from unittest import mock

import pytest
from support import kernel_campaign, processors
from support.ir.lowering import xla_alone
from support.programs.kernels import DTYPES, draw_case

from zymase import hlo
from zymase.backends.cpu.blocking import emission
from zymase.backends.cpu.codegen import is_supported, regions, scope
from zymase.backends.cpu.codegen.llvm import kernel, tiles, values
from zymase.backends.cpu.codegen.ops import reductions
from zymase.hlo.composites.cumulative import CUMULATIVE

pytestmark = processors.MARKS
RARE_PATHS = [
    (emission, "_in_blocks"),
    (reductions, "_in_blocks"),
    (kernel.Writer, "_shared_loop"),
    (kernel.Writer, "_share"),
    (values.Values, "transposed"),
    (tiles, "emit_block"),
    (scope, "_exchanged"),
    (regions, "_outline"),
]


def failures_at_each_width_in_turn(first, count, most_ops=4):
    size, widths = kernel_campaign.TOGETHER, processors.WIDTHS
    return [
        failure
        for seed in range(first, first + count, size)
        for failure in kernel_campaign.campaign(
            range(seed, seed + size), [widths[seed // size % len(widths)]], most_ops
        )
    ]


def test_programs_agree_with_numpy_and_reach_the_rare_paths(monkeypatch):
    reached = Counter()

    def counted(key, function):
        return lambda *args: reached.update([key]) or function(*args)

    for path in RARE_PATHS:
        monkeypatch.setattr(*path, counted(path, getattr(*path)))
    assert failures_at_each_width_in_turn(0, 160) == []
    assert [path for path in RARE_PATHS if not reached[path]] == []


@pytest.mark.slow
def test_longer_programs_agree_with_numpy():
    assert failures_at_each_width_in_turn(1000, 160, most_ops=10) == []


def test_xla_alone_gives_the_same_results():
    with xla_alone():
        cases = [draw_case(seed) for seed in range(12)]
        kernel_campaign.check(
            kernel_campaign.joined([x for x in cases if type(x.expected) is list])
        )


@pytest.mark.slow
def test_the_programs_have_every_supported_op_and_dtype():
    ops = [op for seed in range(900) for op in draw_case(seed, most_ops=8).function.body.walk()]
    ops = [op for op in ops if is_supported(op)]
    others = {"reduce", "reduce_window", "select_and_scatter", "scatter", "while", "case"}
    wanted = {*regions._PLAIN, *regions._ON_COMPLEX, *hlo.PRODUCTS, *others, CUMULATIVE}
    # Only a GPU's forms and hand-written modules have these.
    assert wanted - {op.kind for op in ops} <= {regions.LAYOUT_CONSTRAINT, "if"}
    assert {y.dtype for op in ops for y in op.results} == {*DTYPES}
    assert {x.name for x in regions.DTYPES - {*DTYPES}} <= {"bfloat16"}


def test_a_planted_fault_is_found():
    """A write in place no longer spares the values that still read the old contents."""
    with mock.patch.object(scope.Scope, "readers", lambda *_: []):
        failures = kernel_campaign.campaign(range(400), processors.WIDTHS[:1])
        assert any(isinstance(error, AssertionError) for *_, error in failures)
