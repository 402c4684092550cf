"""Every op, with attributes drawn by Hypothesis, against a Python loop over the lanes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir.batching import assert_batches, subsets
from support.ir.op_cases import DRAWN, ELEMENTWISE, together

from zymase.passes.batching import batch

pytestmark = pytest.mark.quick_code


def assert_case_batches(case, size=3):
    count = len(case.args)
    alone = [tuple(i == chosen for i in range(count)) for chosen in range(count)]
    choices = subsets(count) if count <= 4 else [*alone, (True,) * count]
    assert_batches(case.function, case.stacks(size), choices)
    for flags in choices:
        batch(case.function, 0, flags)  # Raises unless the result is valid.


@pytest.mark.slow
def test_elementwise_ops():
    case = together(list(ELEMENTWISE.values()))
    count = len(case.args)
    choices = [[i % 2 == parity for i in range(count)] for parity in (0, 1)] + [[True] * count]
    assert_batches(case.function, case.stacks(3), choices)


def test_elementwise_ops_need_no_loop():
    for name, case in ELEMENTWISE.items():
        batched, _ = batch(case.function, 3, [True] * len(case.args))
        assert "while" not in {op.kind for op in batched.body.walk()}, name


@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=1)
@given(data=st.data())
def test_other_ops(name, data):
    assert_case_batches(data.draw(DRAWN[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=max(5, settings().max_examples // 2))
@given(data=st.data(), size=st.integers(1, 4))
def test_other_ops_thoroughly(name, data, size):
    assert_case_batches(data.draw(DRAWN[name]), size)
