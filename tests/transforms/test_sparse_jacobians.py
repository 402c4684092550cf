"""`sparse=True` gives the dense matrix, in a pattern that holds for every call."""

import numpy as np
import pytest
from scipy import integrate, ndimage, optimize, sparse

import zymase as zy
from zymase.passes import sparsity

pytestmark = pytest.mark.quick_code
RNG = np.random.default_rng(0)
X = RNG.normal(size=12)
EDGES = np.array([[0, 1], [1, 5], [7, 2], [11, 3]])
BAND = np.eye(12) - np.eye(12, k=2)


def stencil(u):
    g = np.pad(u.reshape(n := int(np.sqrt(u.size)), n), 1)
    return (
        g[2:, 1:-1] + g[:-2, 1:-1] + g[1:-1, 2:] + g[1:-1, :-2] - 4 * np.sin(g[1:-1, 1:-1])
    ).ravel()


def springs(x):
    force = np.zeros_like(x)
    np.add.at(force, EDGES[:, 0], np.tanh(x[EDGES[:, 0]] - x[EDGES[:, 1]]))
    return force


def scalar_loop(x):
    x = np.tile(x, 20)
    r, total = np.zeros(len(x)), 0.0
    for i in range(1, len(x) - 1):
        r[i] = x[i - 1] * x[i + 1] if x[i] > 0 else x[i]
        total += x[i] ** 2
    return np.append(r, total)


def newton(x):
    y = np.ones_like(x)
    while np.max(np.abs(y * y - x * x)) > 1e-12:
        y = (y + x * x / y) / 2
    return y


def arrow(x):
    x = np.tile(x, 1)
    return np.append(x[1:] * x[0], np.sum(x**2))


@pytest.mark.parametrize(
    ("f", "entries"),
    [
        (lambda x: stencil(x[:9]), 33),
        (springs, 8),
        (lambda x: BAND @ np.sin(x), 22),
        (lambda x: sparse.csr_array(BAND) @ x**2, 22),
        (scalar_loop, 3 * 238 + 12),
        (newton, 12),
        (arrow, 34),
        (lambda x: np.where(x > 0, x, np.roll(x, 1)), 24),
        (lambda x: np.cumsum(x**2), 78),
        (lambda x: np.convolve(x, [1, 0, 2], "valid"), 20),
        (lambda x: ndimage.laplace(x.reshape(3, 4)), 46),
        (lambda x: x.reshape(4, 3).max(1) * np.floor(x[:4]), 12),
        (lambda x: np.linalg.solve(x.reshape(3, 2, 2), np.ones((3, 2, 1))), 24),
        (lambda x: np.sort(x.reshape(4, 3)), 36),
        (lambda x: x[np.argmax(x[:3])] * x[5:7], 26),
        (lambda x: np.ones(2), 0),
    ],
)
def test_it_equals_the_dense_one(f, entries):
    jacobian, dense = zy.jacobian(f, sparse=True), zy.jacobian(f)
    for x in X, -X[::-1].copy():
        found = jacobian(x)
        assert type(found) is sparse.csr_array and found.nnz <= entries
        np.testing.assert_allclose(found.toarray(), dense(x).reshape(found.shape), atol=1e-12)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_structures_are_flattened(mode):
    def f(a, b):
        return {"p": a * b["u"][0], "q": b["u"].astype(np.float32)}, "aux"

    found, aux = zy.jacobian(f, (0, 1), True, mode=mode, sparse=True)(X[:2], {"u": X[2:4]})
    expected = [[X[2], 0, X[0], 0], [0, X[2], X[1], 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(found.toarray(), expected)
    assert aux == "aux"


def test_indices_that_change():
    index = np.array([0, 1])
    captured = zy.jacobian(lambda x: x[index] ** 2, sparse=True)
    passed = zy.jacobian(lambda x, index: x[index] ** 2, sparse=True)
    assert captured(X).nnz == 2
    for index[0] in 3, 7:
        expected = 2 * np.diag(X)[index]
        np.testing.assert_allclose(captured(X).toarray(), expected)
        np.testing.assert_allclose(passed(X, index).toarray(), expected)


def test_few_colours(monkeypatch):
    counts, real = [], sparsity.compressions
    monkeypatch.setattr(sparsity, "compressions", lambda *a: counts.append(real(*a)) or counts[-1])
    assert zy.jacobian(stencil, sparse=True)(np.ones(900)).nnz == 5 * 900 - 120
    x = RNG.normal(size=200)
    np.testing.assert_allclose(zy.jacobian(arrow, sparse=True)(x).toarray(), zy.jacobian(arrow)(x))
    assert [sum(part.passes for part in parts) for parts in counts] == [7, 3]


@pytest.mark.parametrize("f", [lambda x: x / x.sum(), np.cumsum, np.sort])
def test_a_large_dense_pattern_is_refused(f):
    with pytest.raises(zy.UnsupportedError, match="too dense"):
        zy.jacobian(f, sparse=True)(np.ones(100_000))


def test_scipys_solvers_take_them():
    hessian = zy.hessian(optimize.rosen, sparse=True)
    np.testing.assert_allclose(hessian(X).toarray(), optimize.rosen_hess(X))
    assert hessian(X).nnz == 34
    for option in {"hess": hessian}, {"hessp": lambda x, p: zy.hvp(optimize.rosen, (x,), (p,))}:
        found = optimize.minimize(
            optimize.rosen, np.zeros(3), method="trust-constr", jac=optimize.rosen_der, **option
        )
        np.testing.assert_allclose(found.x, 1, 1e-4)
    fit = optimize.least_squares(stencil, np.full(9, 0.1), zy.jacobian(stencil, sparse=True))
    assert fit.cost < 1e-12

    def heat(t, u):
        return stencil(u)

    ends = [
        integrate.solve_ivp(heat, (0, 1), X[:9], "BDF", jac=jac, rtol=1e-7, atol=1e-9).y[:, -1]
        for jac in (None, zy.jacobian(heat, 1, sparse=True))
    ]
    np.testing.assert_allclose(*ends, atol=1e-5)
