"""`scipy.special` where it is smooth. Its tails and edges are in test_special.py."""

import numpy as np
import scipy.special as sp

from support.numpy_cases import case, sample
from zymase.scipy_ops import special

UFUNCS = {
    name: getattr(sp._ufuncs, name)
    for name in (*special.IN_OWN_PRECISION, *special.IN_DOUBLE_PRECISION)
}
_ON_THE_UNIT_INTERVAL = ["entr", "erfcinv", "erfinv", "log1p", "loggamma", "logit", "ndtri"]
_SMOOTH_AT = {
    **dict.fromkeys(_ON_THE_UNIT_INTERVAL, ([0.03, 0.4, 0.5, 0.93],)),
    **dict.fromkeys(["cbrt", "gamma", "gammaln", "gammasgn", "psi"], ([-12.4, -0.5, 1, 2, 5.5],)),
    **dict.fromkeys(["erfcx", "i0e", "i1e"], ([-1, -0.3, 0.5, 9, 40],)),
    **dict.fromkeys(["i0", "i1", "exp10", "exp2", "expm1", "exprel"], ([-2, 0, 0.1, 1.5],)),
    "rgamma": ([-3, -0.5, 0, 1, 4.2],),
    "_riemann_zeta": ([-3.5, -2, 0, 0.5, 3],),
    "_zeta": ([1.5, 2, 7], [0.7, 30, 2]),
    "betainc": ([0.5, 2, 30], [3, 1, 25], [0.1, 0.9, 0.5]),
    "binom": ([5, 30, 2.5, -1.5], [2, 12, 4, 3]),
    "boxcox": ([0.5, 2, 3], [0, 1e-9, -1.5]),
    "xlogy": ([0, 2], [3, 0.5]),
}
_BY_ARITY = {1: ([-21.3, -2.4, -0.1, 0, 0.2, 1, 2, 9],), 2: ([0.1, 1, 3, 25], [0.6, 4, 3.5, 0.3])}


LONG_FORMULAS = (
    *("_riemann_zeta", "_zeta", "beta", "betainc", "betaln", "binom", "gammainc", "gammaincc"),
    *("i0", "i0e", "i1", "i1e"),
)
"""Every nesting of their derivatives takes too long to compile, so test_special.py checks one."""


def smooth_points(name):
    return [np.array(x, float) for x in _SMOOTH_AT.get(name) or _BY_ARITY[UFUNCS[name].nin]]


def cases():
    for name, ufunc in UFUNCS.items():
        yield case(ufunc, *smooth_points(name)).but(
            ulps=256, slow=True, grad=name not in LONG_FORMULAS
        )
    yield case(sp.gammaln, sample(3, "i1", 1, 2))
    yield case(sp.xlogy, 2, sample((2, 1), "f4", 1, 2), out=np.zeros((2, 2)))
    yield case(sp.logsumexp, sample((2, 3)), 1, sample(3, low=1))
    yield from (case(function, sample((2, 3)), -1) for function in (sp.softmax, sp.log_softmax))
    yield case(sp.factorial, np.array([-2, 0, 5, 20])).but(slow=True, ulps=256)
    yield case(sp.comb, np.array([[5], [30]]), np.array([-1, 0, 2, 7])).but(slow=True)
    yield case(sp.softplus, sample(3))
    yield case(sp.zeta, 3, sample(3, low=1))
