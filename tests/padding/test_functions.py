"""Each function that takes variable lengths as they are, at the lengths 0, 1 and more."""

import warnings

import numpy as np
import pytest
import scipy.special
from support.agreement import agrees, central_differences
from support.fuzzing import sizes

import zymase as zy

pytestmark = pytest.mark.quick_code
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(6, 3))
MASKS = [np.array(bits, bool) for bits in ([1, 0, 1, 1, 0, 1], [0] * 6, np.eye(6)[2], [1] * 6)]
MASKS += [np.array([0, 1, 1, 0, 1, 0], bool)]  # As many rows as columns.

# Each group is one program, so one error hides the rest. Those that may raise stand alone.
GROUPS = {
    "reductions": lambda a, v: [
        *(f(a, axis) for f in (np.sum, np.prod, np.cumsum, np.cumprod) for axis in (0, 1, None)),
        *(f(a > 0, 0) for f in (np.all, np.any, np.count_nonzero)),
        *(f(a, 0) for f in (np.nansum, np.nanprod, np.nancumsum, np.nancumprod)),
        np.max(a, 0, initial=-9),
        np.linalg.norm(a),
        np.trace(a),
        np.add.accumulate(a),
    ],
    "moments": lambda a, v: [
        f(a, 0) for f in (np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd, np.median)
    ],
    "order": lambda a, v: [
        *(f(a, axis) for f in (np.sort, np.argsort) for axis in (0, 1, None)),
        np.lexsort((v, v > 0)),
        np.searchsorted(np.sort(v), ROWS[0]),
        np.digitize(v, [-1, 0, 1]),
        np.isin(v.round(), a.round()),
        np.histogram(v, 3, (-2, 2))[0],
    ],
    "products": lambda a, v: [
        *(a.T @ a, a @ a.T, v @ a, np.vdot(a, a), np.inner(v, v), np.kron(v, ROWS[0])),
        *(np.einsum("ij,i,ik->jk", a, v, a), np.tensordot(a, a, 2), np.cross(a, ROWS[0])),
        *(np.vecdot(a, a), np.multiply.outer(v, v), np.outer(v, a)),
    ],
    "shapes": lambda a, v: [
        *(a.ravel(), a.T.flatten(), a.reshape(len(a) * 3, 1), a[:, None].squeeze(1), a[::-2]),
        *(np.stack([v, v], 1), np.column_stack([v, a]), np.vstack([a, ROWS]), np.r_[v, 1, v]),
        *(np.tile(a, (2, 1)), np.repeat(a, 2, 0), np.roll(a, 1, 0), np.flip(a), np.append(a, v)),
        *(np.broadcast_to(v, (2, len(v))), np.block([[a, a]]), *np.split(a, [1], 1), np.diff(v)),
    ],
    "matrices": lambda a, v: [
        *(np.diag(v), np.diag(a), np.diagonal(a, 1), np.tril(a), np.triu(a, 1), np.diagflat(v)),
        *(np.linalg.solve(s := a @ a.T + np.eye(len(a)), v), np.linalg.inv(s), np.linalg.det(s)),
        np.linalg.cholesky(s),
    ],
    "indices": lambda a, v: [
        *(*np.nonzero(a > 0), np.argwhere(a > 0), np.flatnonzero(v > 0), np.extract(a > 0, a)),
        *(a[np.argsort(v)], np.take(a, [2, 0], 1), np.take_along_axis(a, a.argsort(0), 0)),
        *(np.delete(a, v > 0, 0), np.compress(v > 0, a, 0), np.insert(v, 0, 5), a[v > 0, 1:]),
        *(np.select([a > 1, a < 0], [a, -a], 3), np.choose(v > 0, [v, 1]), np.clip(a, 0, 1)),
    ],
    "max": lambda a, v: [a.max(0), v.min(), a.argmax(), a.argmin(0), np.ptp(v), np.nanmax(a, 0)],
    "quantile": lambda a, v: np.quantile(a, [0.3, 1], 0),
    "partition": lambda a, v: np.partition(v, 1)[1],
    "interp": lambda a, v: np.interp(ROWS[0], np.sort(v), v),
    "average": lambda a, v: np.average(a, 0, v**2),
    "squeeze": lambda a, v: np.squeeze(a),
    "broadcast": lambda a, v: a + v,
    "softmax": lambda a, v: scipy.special.softmax(a, 0),
    "item": lambda a, v: v.item(),
}


@pytest.mark.parametrize("name", GROUPS)
def test_values_are_numpys_whatever_lies_in_the_padding(name):
    def f(rows, mask):
        return GROUPS[name](rows[mask], rows[:, 0][mask])

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        compiled = agrees(f, *[(np.where(m[:, None], ROWS, np.nan), m) for m in MASKS])
    if name not in ("squeeze", "broadcast", "item"):
        assert compiled.cache_info().traces == 1, compiled.explain()


@pytest.mark.parametrize("name", ["reductions", "products", "shapes", "matrices", "max"])
def test_the_padding_reaches_no_derivative(name):
    def f(rows, mask):
        results = GROUPS[name](np.sqrt(rows[mask]), np.log(rows[:, 0][mask]))
        return sum(np.sum(np.sin(x * 1.0)) for x in results)

    slope = zy.grad(f)
    for mask in MASKS[0], MASKS[2]:
        rows = np.where(mask[:, None], abs(ROWS) + 0.2, [np.nan, -np.inf, 0])
        expected = central_differences(lambda x, mask=mask: f(x, mask), rows)
        np.testing.assert_allclose(slope(rows, mask), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    sizes.attempt(seed)
