"""Rules of factorisations and solves, to second order in both modes, and their batching."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from support.ir.batching import assert_batches
from support.ir.derivatives import assert_derivatives
from support.ir.modules import build
from support.matrices import exported, of_rank, positive_definite, random

from zymase import hlo
from zymase.hlo.composites import factorizations, solves, spectra

pytestmark = pytest.mark.quick_code


slow = pytest.mark.slow
TALL, WIDE, SQUARE = (2, 4, 3), (2, 3), (2, 3, 3)


def complete_qr(a):
    return factorizations.q_and_r(*factorizations.householder(a), a.shape[-2])


def solve_both_ways(a, b):
    return [solves.solve(solves.factor(a), b, adjoint=adjoint) for adjoint in (False, True)]


CASES = {
    "lu, tall": (factorizations.lu, TALL),
    "lu, wide": (factorizations.lu, WIDE),
    "qr, tall": (factorizations.qr, TALL),
    "qr, wide": (factorizations.qr, WIDE),
    "complete qr": (complete_qr, (4, 2)),
    "householder, wide": (factorizations.householder, WIDE),
    "eigh, lower": (lambda a: spectra.eigh(a, lower=True, vectors=True), SQUARE),
    "eigh, upper": (lambda a: spectra.eigh(a, lower=False, vectors=True), (3, 3)),
    "eigh, values": (lambda a: spectra.eigh(a, lower=False, vectors=False), (3, 3)),
    "eig": (lambda a: spectra.eig(a, vectors=True), SQUARE),
    "svd, tall": (lambda a: spectra.svd(a, vectors=True, full=False), TALL),
    "svd, wide and full": (lambda a: spectra.svd(a, vectors=True, full=True), (3, 4)),
    "svd, values": (lambda a: spectra.svd(a, vectors=False, full=False), WIDE),
    "solve": (solve_both_ways, SQUARE, (2, 3, 2)),
    "slogdet": (lambda a: solves.slogdet(*solves.factor(a)), SQUARE),
    "det": (lambda a: solves.det(solves.factor(a)), (2, 4, 4)),
    "small det": (lambda a: solves.det(solves.factor(a)), SQUARE),
}


def case(name, dtype, *lanes):
    body, *shapes = CASES[name]
    return build(body, *(random(*shape, dtype=dtype) for shape in shapes)), [
        random(*lanes, *shape, dtype=dtype) for shape in shapes
    ]


@pytest.mark.parametrize(("dtype", "order"), [(complex, 1), pytest.param(float, 2, marks=slow)])
@pytest.mark.parametrize("name", CASES)
def test_rules(name, dtype, order):
    function, args = case(name, dtype)
    if "full" in name and dtype is complex:  # The phase of the last vector is arbitrary.
        function = build(lambda a: [y * hlo.conj(y) for y in function(a)], *args)
    assert_derivatives(function, args, order=order)


@pytest.mark.parametrize("name", ["lu, tall", "complete qr", "eigh, lower", "solve", "small det"])
def test_batching(name):
    assert_batches(*case(name, float, 3))


@slow
def test_cholesky_reads_one_triangle():
    a = positive_definite(2, 3, dtype=complex)
    assert_derivatives(build(lambda a: [hlo.cholesky(a, x) for x in (True, False)], a), [a])


@pytest.mark.parametrize(("dtype", "order"), [(complex, 1), pytest.param(complex, 2, marks=slow)])
def test_triangular_solve_with_every_attribute(dtype, order):
    names, flags = ("lower", "left_side", "unit_diagonal", "transpose_a"), (False, True)
    choices = list(itertools.product(flags, flags, flags, ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")))
    args = [random(2, 3, 3, dtype=dtype) + 3 * np.eye(3), random(2, 3, 3, dtype=dtype, seed=1)]

    def body(a, b):
        return [hlo.triangular_solve(a, b, **dict(zip(names, x, strict=True))) for x in choices]

    assert_derivatives(build(body, *args), args, order=order)


@slow
def test_det_to_second_order_at_singular_matrices():
    stack = [of_rank(rank, 4, 4, complex) for rank in range(5)] + [np.eye(4), np.eye(4, k=1)]
    a = np.array(stack) / 4
    assert_derivatives(build(CASES["det"][0], a), [a])


@slow
def test_det_to_third_order():
    a = np.array([random(4, 4, dtype=complex), np.eye(4)])
    assert_derivatives(build(CASES["det"][0], a), [a], order=3)


EXPORTED = {
    "solve": lambda a: jnp.linalg.solve(a, a[0]),
    "det": lambda a: jnp.linalg.det(jnp.pad(a, (0, 1)) + jnp.eye(4)),
    "cho_solve": lambda a: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a @ a.T), True), a),
    "qr": jnp.linalg.qr,
    "eigh": jnp.linalg.eigh,
    "svd": lambda a: jnp.linalg.svd(a[:2], full_matrices=False),
    "svdvals": jnp.linalg.svdvals,
}


@pytest.mark.parametrize(
    ("name", "platform"),
    [
        *((name, "cpu") for name in ("cho_solve", "qr", "eigh", "svd")),
        *(pytest.param(name, "cuda", marks=slow) for name in EXPORTED),
    ],
)
def test_library_calls_of_another_producer(name, platform):
    a = random(3, 3)
    function = hlo.parse(exported(EXPORTED[name], a, platform))
    assert_derivatives(function, [a], order=1)
    if name in ("qr", "svd"):
        assert_batches(function, [random(2, 3, 3)])


@slow
def test_left_and_right_eigenvectors_of_another_producer():
    a = random(3, 3)
    assert_derivatives(hlo.parse(exported(jax.lax.linalg.eig, a)), [a], order=1)


@slow
def test_tridiagonal_solve_of_another_producer():
    a = random(2, 4, 5, dtype=complex)

    def solve(a):
        return jax.lax.linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 4, a[..., 2], a[..., 3:])

    assert_derivatives(hlo.parse(exported(solve, a)), [a])
