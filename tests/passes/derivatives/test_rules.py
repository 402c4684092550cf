"""Every rule, in both modes and to second order, against central differences.

`--hypothesis-profile=thorough` draws twenty times as many cases.
"""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir.derivatives import assert_derivatives
from support.ir.op_cases import DRAWN, ELEMENTWISE, together

pytestmark = pytest.mark.quick_code


EXAMPLES = settings().max_examples
# XLA takes seconds to compile these second derivatives, so only the slow tests go that far.
COSTLY = re.compile(
    r"complex .*|chlo\.(_.*|bessel.*|zeta|.*gamma)"
    r"|.*_(variadic|any_body)|prefix_extreme|cumulative|batch_norm|select_and_scatter"
)


def check(case, order):
    assert_derivatives(case.function, case.arrays(), order=order)


def slow_if_costly(names):
    return [pytest.param(n, marks=pytest.mark.slow) if COSTLY.fullmatch(n) else n for n in names]


@pytest.mark.parametrize("name", slow_if_costly(ELEMENTWISE))
def test_elementwise(name):
    check(ELEMENTWISE[name], order=2)


def test_complex_elementwise_to_first_order():
    names = [name for name in ELEMENTWISE if name.startswith("complex ") and "chlo.a" not in name]
    check(together([ELEMENTWISE[name] for name in names]), order=1)


@pytest.mark.parametrize("name", slow_if_costly(DRAWN))
@settings(max_examples=EXAMPLES // 5)
@given(data=st.data())
def test_drawn(name, data):
    check(data.draw(DRAWN[name]), order=2)


@pytest.mark.parametrize("name", list(filter(COSTLY.fullmatch, DRAWN)))
@settings(max_examples=EXAMPLES // 10)
@given(data=st.data())
def test_costly_drawn_to_first_order(name, data):
    check(data.draw(DRAWN[name]), order=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in DRAWN if not COSTLY.fullmatch(name)])
@given(data=st.data())
def test_more_drawn_to_first_order(name, data):
    check(data.draw(DRAWN[name]), order=1)
