"""What one jaxlib saved, any supported jaxlib runs and differentiates.

A stored artifact stands for users' files, so it is never written again to make a test pass.
"""

import subprocess
import sys

import numpy as np
import pytest
from support.exported import ARGUMENTS, ARTIFACTS, smooth

import zymase as zy

A, X = ARGUMENTS


@pytest.mark.parametrize("jaxlib", ["0.10.2", "0.12.1"])
def test_a_stored_artifact(jaxlib):
    module = zy.Module.load(ARTIFACTS / f"format-1-jaxlib-{jaxlib}.mlirbc")

    def total(a, x):
        values = module(a, x)[0]
        return values.sum(), values

    @zy.compile
    def everything(a, x):
        return *zy.grad(total, has_aux=True)(a, x), *zy.value_and_grad(lambda x: module(a, x)[1])(x)

    gradient, values, with_rules, by_rules = everything(A, X)
    np.testing.assert_allclose(values, smooth(A, X), 1e-12)
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    differences = [(smooth(A + step, X) - smooth(A - step, X)).sum() / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), differences, 1e-6, 1e-7)
    np.testing.assert_allclose(with_rules, np.sum(2 * X + X**2))
    np.testing.assert_allclose(by_rules, 5 + np.minimum(X, 0.5))


def test_another_process_runs_and_differentiates_a_saved_module(tmp_path):
    zy.jit(lambda a: np.linalg.slogdet(a * A)[1]).lower(A).save(tmp_path / "saved")
    script = """if True:
        import numpy as np, zymase as zy
        np.savez("found", *zy.value_and_grad(zy.Module.load("saved"))(np.ones((3, 3))))"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    value, gradient = np.load(tmp_path / "found.npz").values()
    np.testing.assert_allclose(value, np.log(np.linalg.det(A)))
    np.testing.assert_allclose(gradient, np.linalg.inv(A).T * A)


def test_an_artifact_holds_no_source_paths():
    assert b"test_artifacts" not in zy.jit(lambda x: np.sin(x)).lower(X).serialize()


def test_a_saved_stencil_has_no_write_that_reads_its_destination():
    def shifted(u):
        u = 3 * u
        u[1:, 1:3] = u[:-1, :2] + u[1:, 2:]
        return u

    u = np.arange(20.0).reshape(5, 4)
    module = zy.Module.parse(zy.jit(shifted).lower(u).serialize())
    assert "dynamic_update_slice" not in str(module)
    np.testing.assert_array_equal(module(u), shifted(u))


@pytest.mark.parametrize("place", [np.array, zy.to_device])
def test_a_prototype_that_is_also_captured_stays_a_constant(place):
    weights = place(np.array([2.0, 3.0, 5.0]))

    def f(x):
        x *= weights
        return x.sum()

    value, written = zy.jit(f).lower(weights)(np.ones(3))
    assert [value, *written] == [10, 2, 3, 5]
