"""Every op, with attributes drawn from the whole specification, on arguments and on constants."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir.modules import build, run
from support.ir.op_cases import DRAWN, together

from zymase import hlo
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.quick_code


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=1)
@given(data=st.data())
def test_results_are_the_same_with_the_pass(name, data):
    case = together([data.draw(DRAWN[name]) for _ in range(3)])
    arrays = case.arrays()
    both = build(
        lambda *xs: case.function(*xs) + case.function(*map(hlo.constant, arrays)), *arrays
    )
    found = run(hlo.verify(simplify(both), "simplification"), *arrays)
    for result, expected in zip(found, run(case.function, *arrays) * 2, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-10, strict=True)
