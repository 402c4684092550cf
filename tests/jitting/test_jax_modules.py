"""Modules that JAX wrote give JAX's values, and derivatives that match finite differences."""

import subprocess
import sys

import numpy as np
import pytest
from support.programs.jax_functions import FUNCTIONS, exported

import zymase as zy

pytestmark = pytest.mark.quick_code


QUICK = ("transformer block", "max pool", "cumprod", "scatter max", "solve", "eigh", "while")


def cases(quick):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in FUNCTIONS]


@pytest.mark.parametrize("name", cases(QUICK))
def test_text(name):
    text, args, expected = exported(name)
    module = zy.Module.parse(text)
    found = module(*args)
    for result, wanted in zip(found if len(expected) > 1 else [found], expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-9, 1e-9, strict=True)
    zy.testing.check_grads(module, args, order=1)


def test_a_module_with_the_newest_ops_can_be_saved():
    import jax

    def f(x):
        return jax.jit(jax.numpy.exp2)(x / 2**29), jax.numpy.log2(x)

    x = np.array([2**29, 3, 0.125], np.float32)
    if hasattr(jax.lax, "fma"):
        saved = zy.Module.parse(jax.jit(jax.lax.fma).lower(x, x, x).as_text()).serialize()
        np.testing.assert_allclose(zy.Module.parse(saved)(x, x, x), x * x + x, rtol=1e-6)
    module = zy.Module.parse(zy.Module.parse(jax.jit(f).lower(x).as_text()).serialize())
    np.testing.assert_allclose(module(x), [np.exp2(x / 2**29), np.log2(x)], rtol=1e-6)
    slopes = zy.grad(lambda x: module(x)[1].sum())(x)
    np.testing.assert_allclose(slopes, 1 / (x * np.log(2)), rtol=1e-6)


def test_jax_still_works_after_zymase_is_imported():
    script = "import zymase, jax; jax.jit(jax.numpy.linalg.cholesky).lower(jax.numpy.eye(2))"
    subprocess.run([sys.executable, "-c", script], check=True)
