"""More cases that may guide work on zymase, like those in `first.py`."""

from benchmarks.corpus.first import GREY, SERIES, TABLE, V3, V4


def utm():
    import utm

    yield "from_latlon", lambda x: utm.from_latlon(*x)[:2], [51.2, 7.5]
    yield "to_latlon", lambda x: utm.to_latlon(*x, 32, "U"), [395201, 5673135]


def psychrolib():
    import psychrolib as air

    air.SetUnitSystem(air.SI)
    yield "GetSatVapPres", lambda x: air.GetSatVapPres(x[0]), [25]
    yield "GetTDewPointFromRelHum", lambda x: air.GetTDewPointFromRelHum(*x), [25, 0.6]
    yield "GetHumRatioFromRelHum", lambda x: air.GetHumRatioFromRelHum(*x, 101325), [25, 0.6]
    yield "GetMoistAirDensity", lambda x: air.GetMoistAirDensity(*x, 101325), [25, 0.01]


def spatialmath():
    from spatialmath import base

    yield "rpy2r", lambda x: base.rpy2r(x), V3
    yield "trexp", lambda x: base.trexp(x), V3 * 2
    yield "tr2rpy", lambda x: base.tr2rpy(base.q2r(base.qunit(x))), V4
    yield "qslerp", lambda x: base.qslerp(base.qunit(x), base.qunit(x[::-1]), 0.3), V4
    yield "trinv", lambda x: base.trinv(base.trotx(x[0], t=x)), V3


def empyrical():
    import empyrical

    returns = SERIES / 50
    yield "sharpe_ratio", lambda x: empyrical.sharpe_ratio(x), returns
    yield "sortino_ratio", lambda x: empyrical.sortino_ratio(x), returns
    yield "max_drawdown", lambda x: empyrical.max_drawdown(x), returns
    yield "alpha_beta", lambda x: empyrical.alpha_beta(x, returns[::-1]), returns
    yield "value_at_risk", lambda x: empyrical.conditional_value_at_risk(x), returns


def blackscholes():
    from blackscholes import Black76Put, BlackScholesCall

    option = [55, 50, 1, 0.0025, 0.15]
    yield "price", lambda x: BlackScholesCall(*x).price(), option
    yield "gamma", lambda x: BlackScholesCall(*x).gamma(), option
    yield "Black76Put", lambda x: Black76Put(*x).price(), option


def pymoo():
    from pymoo import problems
    from pymoo.indicators.igd import IGD

    yield "ackley", lambda x: problems.get_problem("ackley", n_var=3).evaluate(x), TABLE
    yield "zdt3", lambda x: problems.get_problem("zdt3", n_var=16).evaluate(x), GREY
    yield "dtlz2", lambda x: problems.get_problem("dtlz2", n_var=16).evaluate(x), GREY
    yield "IGD", lambda x: IGD(TABLE / 2)(x), TABLE


def chemicals():
    import chemicals

    yield "Antoine", lambda x: chemicals.Antoine(x[0], 8.8, 395.7, -6.5), [100]
    yield "Rackett", lambda x: chemicals.Rackett(*x), [272, 369.8, 4.2e6, 0.276]
    yield "iapws97_rho", lambda x: chemicals.iapws97_rho(*x), [330, 8e5]
    yield "mu_IAPWS", lambda x: chemicals.mu_IAPWS(*x), [298, 998]
    split = chemicals.flash_inner_loop
    yield "flash_inner_loop", lambda x: split([0.5, 0.3, 0.2], list(x)), [1.685, 0.742, 0.532]


def findiff():
    from findiff import Diff, Laplacian

    yield "Diff", lambda x: (Diff(0, 0.1) ** 2)(x), SERIES
    yield "Laplacian", lambda x: Laplacian(h=[0.1, 0.2])(x), GREY


def padasip():
    from padasip import filters, preprocess

    yield "FilterRLS", lambda x: filters.FilterRLS(3, w="zeros").run(SERIES[:12], x)[0], TABLE
    yield "FilterNLMS", lambda x: filters.FilterNLMS(3, w="zeros").run(SERIES[:12], x)[1], TABLE
    yield "standardize", lambda x: preprocess.standardize(x), SERIES


def pybaselines():
    from pybaselines import polynomial, smooth, whittaker

    yield "asls", lambda x: whittaker.asls(x, 100)[0], SERIES
    yield "modpoly", lambda x: polynomial.modpoly(x)[0], SERIES
    yield "snip", lambda x: smooth.snip(x, 4)[0], SERIES


def pyrr():
    from pyrr import matrix44, quaternion, vector

    yield "create_look_at", lambda x: matrix44.create_look_at(x, [1, 2, 3], [0, 1, 0]), V3
    yield "create_from_eulers", lambda x: quaternion.create_from_eulers(x), V3
    yield "apply_to_vector", lambda x: quaternion.apply_to_vector(x, x[:3]), V4
    yield "normalize", lambda x: vector.normalize(x), TABLE


PACKAGES = [
    *(utm, psychrolib, spatialmath, empyrical, blackscholes, pymoo, chemicals, findiff, padasip),
    *(pybaselines, pyrr),
]
