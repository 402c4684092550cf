"""Random nested control flow against plain Python and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from support.agreement import agrees, central_differences
from support.programs.control import function_of, programs

import zymase as zy

pytestmark = pytest.mark.quick_code


XS = np.random.default_rng(0).uniform(-1, 1, size=(4, 4))
COUNTS = np.arange(4)


def check(source, batched=False):
    f = function_of(source)
    calls = [(x, np.array(n)) for x, n in zip(XS, COUNTS, strict=True)]
    agrees(f, *calls, traces=1)
    expected = [central_differences(lambda y, n=n: f(y, n), x) for x, n in calls]
    if batched:
        found = zy.vmap(zy.grad(f))(XS.copy(), COUNTS)
    else:
        gradient = zy.jit(zy.grad(f))
        found = [gradient(x.copy(), n) for x, n in calls]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@settings(max_examples=12)
@given(programs(depth=2))
def test_values_and_gradients_on_different_paths_through_one_trace(source):
    check(source)


@pytest.mark.slow
@settings(max_examples=8)
@given(programs(depth=3))
def test_deeper_programs_with_a_different_path_in_each_lane(source):
    check(source, batched=True)
