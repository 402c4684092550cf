"""The distributions of scipy.stats on traced values, against SciPy."""

import numpy as np
import pytest
import scipy.stats
from support.agreement import agrees, central_differences

import zymase as zy

SHAPES = {"lognorm": [0.7], "t": [3.5], "gamma": [2.5], "chi2": [3.0], "beta": [2.0, 3.5]}
SHAPES |= {name: [] for name in ("norm", "uniform", "expon", "laplace", "logistic", "cauchy")}
SHAPES |= {"weibull_min": [1.5], "gumbel_r": [], "pareto": [2.0]}
DISCRETE = {"poisson": [2.5], "bernoulli": [0.3], "binom": [7.0, 0.3]}
POINTS = np.array([-30.0, -1.0, 0.0, 0.5, 0.9, 1.0, 2.0, 2.5, 7.0, 40.0, np.nan])


@pytest.mark.parametrize("name", [*SHAPES, *DISCRETE])
def test_values_and_slopes(name):
    distribution = getattr(scipy.stats, name)
    methods = ["logpmf", "pmf"] if name in DISCRETE else ["logpdf", "pdf"]
    methods += ["cdf", "sf", *["logcdf", "logsf", "ppf", "isf"] * (name in ("norm", "gamma"))]
    given = np.array(DISCRETE.get(name) or [*SHAPES.get(name, []), 0.5, 2.0])

    def f(p):
        return [getattr(distribution, method)(POINTS, *p) for method in methods]

    def likelihood(p):
        return getattr(distribution(*given[:-1], p[0]), methods[0])(3 if name == "pareto" else 1)

    agrees(f, (given,), (-given,), traces=1)
    slope = central_differences(likelihood, given[-1:])
    np.testing.assert_allclose(zy.grad(likelihood)(given[-1:]), slope, 1e-6)


def test_the_multivariate_normal():
    normal, points = (
        scipy.stats.multivariate_normal,
        np.random.default_rng(0).normal(size=(4, 3, 2)),
    )
    fixed = normal([1, 2], [[2, 1], [1, 3]])

    def f(x, mean, cov):
        return (
            normal.logpdf(x, mean, cov),
            normal(mean=mean, cov=cov).pdf(x[0, 0]),
            normal.pdf(x[0], mean, cov=np.diag(cov)),
            normal.logpdf(x[0, :, 0], cov=cov[0, 0]),
            fixed.logpdf(x) + scipy.stats.norm(1, scale=2).cdf(x[..., 0]),
        )

    agrees(f, (points, np.array([0.5, -1.0]), np.array([[2.0, 0.3], [0.3, 1.0]])))


def test_a_formula_that_cannot_be_traced_is_refused_by_name():
    with pytest.raises(zy.UnsupportedError, match=r"_skewnorm_cdf cannot take"):
        zy.jit(lambda x: scipy.stats.skewnorm.cdf(x, 1), strict=True)(np.ones(2))
