import numpy as np
import pytest
from support.ir.derivatives import both_modes, random_like
from support.ir.modules import run
from support.programs.modules import random_module

from zymase import hlo
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.quick_code


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(8, 50))
def test_values_are_numpys_to_the_bit_with_and_without_the_pass(seed):
    function, arrays, expected = random_module(seed, steps=40)
    for variant in (function, hlo.verify(simplify(function), "simplification")):
        for found, wish in zip(run(variant, *arrays), expected, strict=True):
            np.testing.assert_array_equal(found, wish, strict=True)
            assert (np.signbit(found) == np.signbit(wish))[wish == 0].all()


@pytest.mark.parametrize("seed", seeds(3, 15))
def test_derivatives_are_the_same_with_the_pass_before_and_after(seed):
    function, arrays, results = random_module(seed, steps=25, special=[1.0, -1.0, 2.0])
    rng, varied = np.random.default_rng(seed), [True, True, True, False]
    arrays += [random_like(rng, x) for x in (*arrays[:3], *results)]
    simplified = simplify(both_modes(simplify(function), varied))
    pairs = zip(run(simplified, *arrays), run(both_modes(function, varied), *arrays), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
