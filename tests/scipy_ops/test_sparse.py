"""Sparse matrices, against SciPy's own."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg
from support.agreement import agrees, assert_same
from support.library_cases import RNG, compiles

import zymase as zy

pytestmark = pytest.mark.quick_code
PLACES = tuple(RNG.integers(0, 6, (2, 25)))
V, X, COLUMNS = (RNG.normal(size=shape) for shape in (25, 6, (6, 2)))
FIXED = sparse.csr_matrix(np.where(RNG.random((6, 6)) < 0.4, 1.0, 0) + 3 * np.eye(6))
CLASSES = [
    sparse.csr_array,
    *(pytest.param(x, marks=pytest.mark.slow) for x in (sparse.csc_matrix, sparse.coo_array)),
]


def regular(v):
    return sparse.csr_array((v, PLACES), shape=(6, 6)) + 5 * sparse.eye_array(6)


def described(matrices):
    return [(x.toarray(), np.array([ord(letter) for letter in type(x).__name__])) for x in matrices]


@pytest.mark.parametrize("cls", CLASSES)
def test_products_with_dense_arrays(cls):
    def f(v, x, columns):
        a = cls((v, PLACES), shape=(6, 6))
        return a @ x, x @ a, a.T @ columns, a.dot(x), a.diagonal(), a.sum(), FIXED * columns

    compiles(f, V, X, COLUMNS)


@pytest.mark.parametrize("cls", CLASSES)
def test_arithmetic(cls):
    def f(v, x):
        a = cls((v, PLACES), shape=(6, 6))
        sums = a + FIXED, FIXED - a, 2 * a / x[0], x[1] * FIXED, -abs(a)
        return described(
            [*sums, a @ a.T, a * FIXED, a.multiply(x), a**2, sparse.kron(a, FIXED, "csr")]
        )

    compiles(f, V, X)


@pytest.mark.parametrize("cls", CLASSES)
def test_structure(cls):
    def f(v, x):
        a = cls((v, PLACES), shape=(6, 6))
        parts = a.tocsr()[1:4, ::2], a.tocsc()[[0, 2, 2], :], sparse.triu(a), a.reshape(4, 9)
        bands = sparse.diags([x[1:], 2 * x, [1.0] * 5], [-1, 0, 1])
        blocks = sparse.vstack([a, FIXED]), sparse.bmat([[a, None], [FIXED, bands]], format="csr")
        given = sparse.csr_matrix((v[: FIXED.nnz], FIXED.indices, FIXED.indptr))
        return described([*parts, bands, *blocks, given, a.todia()])

    compiles(f, V, X)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_boundary_conditions_are_written_in_place():
    def f(v, x):
        a = regular(v)
        a[[0, 1], :] = 0
        a[[0, 1], [0, 1]] = x[:2]
        a *= 2
        a.setdiag(a.diagonal() + 1)
        return linalg.spsolve(a, x)

    compiles(f, V, X)


def test_a_constant_matrix_takes_traced_values_or_refuses_them():
    def f(x):
        a, b = sparse.csr_array(np.eye(6)), FIXED.copy()
        a[0, 0] = x[0]
        b /= x[1]
        return a @ x, b @ x

    def write(matrix, x):
        matrix[0, 0] = x[0]

    compiles(f, X)
    for cls in sparse.lil_matrix, sparse.dok_array:
        with pytest.raises(zy.UnsupportedError, match="cannot hold traced values"):
            zy.jit(lambda x, cls=cls: write(cls((2, 2)), x))(X)
    with pytest.raises(zy.UnsupportedError, match="is a constant"):
        zy.jit(lambda x: write(FIXED, x))(X)


def test_solves():
    def f(v, x, columns):
        a = regular(v)
        return (
            [linalg.spsolve(a, x), linalg.spsolve(a * 1j, columns), linalg.spsolve(FIXED, x)],
            [linalg.splu(a.tocsc()).solve(x, "T"), linalg.factorized(FIXED.tocsc())(x)],
            [linalg.cg(a @ a.T, x, rtol=1e-13), linalg.gmres(a, x, rtol=1e-13)],
        )

    assert "scipy.sparse.linalg.splu" in compiles(f, V, X, COLUMNS).explain()


def test_a_solve_takes_every_transform():
    def sparsely(v):
        return np.sum(linalg.spsolve(regular(v), X) ** 2)

    def densely(v):
        return np.sum(np.linalg.solve(regular(v).toarray(), X) ** 2)

    assert_same(zy.hessian(sparsely)(V), zy.hessian(densely)(V), 1e-8)
    assert_same(zy.vmap(sparsely)(np.stack([V, -V])), np.array([sparsely(V), sparsely(-V)]))


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
def test_operators_and_factors_are_left_to_scipy():
    def f(x):
        operator = linalg.LinearOperator((6, 6), lambda v: v * (x * x + 1), dtype=float)
        return linalg.cg(operator, X)[0], linalg.splu(sparse.diags(x, format="csc")).U.diagonal()

    agrees(f, (X,), (2 * X,))


def test_a_singular_matrix():
    def f(v):
        return linalg.spsolve(sparse.diags(v, format="csc"), X)

    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(zy.jit(f)(0 * X)).all()
    agrees(lambda v: linalg.splu(sparse.diags(v, format="csc")).solve(X), (X,), (0 * X,))


def test_a_matrix_as_argument_and_result():
    f = zy.jit(lambda a, x: (a @ x, a.T * 2))
    for a in FIXED * 2, FIXED * 3, FIXED.T.tocsr() * 1:
        product, twice = f(a, X)
        assert_same((product, type(twice), twice.toarray()), (a @ X, type(a.T), 2 * a.T.toarray()))
    assert f.cache_info().traces == 2
    slope = zy.grad(lambda a: np.sum(a @ X))(FIXED)
    assert_same(slope.toarray(), (FIXED.toarray() != 0) * X)


def test_nothing_is_made_dense():
    def f(k):
        matrix = sparse.diags([-k[1:], 3 * k, -k[1:]], [-1, 0, 1], format="csc")
        return linalg.spsolve(matrix @ matrix, np.ones(len(k))).sum()

    k = np.ones(100_000)
    np.testing.assert_allclose(zy.grad(f)(k) @ k, -2 * f(k))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_results_that_are_matrices():
    def f(a):
        m = sparse.csr_matrix(a)
        whole, rows = m.todense(), m.sum(axis=1)
        own = np.matrix(a)
        own[0] *= 2
        results = [rows.A1, m.mean(0), whole * whole.T, whole**2, whole.I, m + a, m @ own]
        results += [a * own, np.multiply(own, own), np.sum(own, 0) * rows, own[1], own[1, 2]]
        return [np.asarray(x) for x in (*results, np.hstack([own, rows]), 2 - own[:, 1] / 3)]

    a = RNG.normal(size=(3, 3))
    compiles(f, a)
    _, aux = zy.grad(lambda a: (a.sum(), np.asmatrix(a) * 2), has_aux=True)(a)
    assert type(aux) is np.matrix and np.array_equal(aux, 2 * a)


@pytest.mark.parametrize("method", [linalg.cg, linalg.gmres])
def test_solves_with_an_operator(method):
    def f(a, b):
        def product(x):
            return a @ (a.T @ x) + x if method is linalg.cg else a @ x + 4 * x

        return method(linalg.LinearOperator((4, 4), product, dtype=float), b, rtol=1e-13)[0]

    compiles(f, RNG.normal(size=(4, 4)), RNG.normal(size=4))


def test_the_action_of_an_exponential():
    def f(k, b):
        return linalg.expm_multiply(sparse.diags([k[1:], -5 * k**2], [1, 0], format="csr"), b)

    compiles(f, RNG.normal(size=5), RNG.normal(size=(5, 2)))
