import dataclasses
import functools

import numpy as np
import pytest
import scipy.special

import zymase as zy

pytestmark = pytest.mark.quick_code


X = np.array([0.3, -1.2, 0.8])


def orders(f, x, count):
    """f and its derivatives at a scalar, by alternating modes."""
    found = []
    for order in range(count + 1):
        found.append(f(x))
        f = zy.grad(f) if order % 2 == 0 else functools.partial(slope, f)
    return found


def slope(f, x):
    return zy.jvp(f, (x,), (1.0,))[1]


@zy.custom_jvp
def odd_exp(x):
    """exp, with a rule that doubles the slope, so that any use of the true one shows."""
    return np.exp(x)


@odd_exp.defjvp
def _(primals, tangents):
    y = odd_exp(*primals)
    return y, 2 * y * tangents[0]


@zy.custom_vjp
def odd_exp_reversed(x):
    return np.exp(x)


odd_exp_reversed.defvjp(lambda x: (odd_exp_reversed(x),) * 2, lambda y, g: (2 * y * g,))
BOTH = pytest.mark.parametrize("f", [odd_exp, odd_exp_reversed], ids=["jvp", "vjp"])


@BOTH
def test_plain_values_run_the_plain_function(f):
    assert type(f(X)) is np.ndarray
    np.testing.assert_array_equal(f(X), np.exp(X))


@BOTH
def test_the_rule_holds_at_every_order(f):
    np.testing.assert_allclose(orders(f, 0.5, 6), np.exp(0.5) * 2.0 ** np.arange(7))
    assert slope(functools.partial(slope, f), 0.0) == 4
    assert zy.grad(zy.grad(zy.grad(f)))(0.0) == 8


def test_rules_that_call_each_other():
    sin, cos = zy.custom_jvp(lambda x: np.sin(x)), zy.custom_jvp(np.cos)
    sin.defjvp(lambda p, t: (sin(*p), 2 * cos(*p) * t[0]))
    cos.defjvps(lambda t, _, x: -3 * sin(x) * t)
    s, c = np.sin(1.0), np.cos(1.0)
    np.testing.assert_allclose(orders(sin, 1.0, 5), [s, 2 * c, -6 * s, -12 * c, 36 * s, 72 * c])


def test_a_rule_that_calls_its_function_with_other_fixed_arguments():
    @functools.partial(zy.custom_jvp, nondiff_argnums=(1,))
    def power(x, n):
        assert n >= 0
        return x**n

    @power.defjvp
    def _(n, primals, tangents):
        return power(*primals, n), 10 * power(*primals, n - 1) * tangents[0]

    assert orders(lambda x: power(x, 9), 1.0, 4) == [1, 10, 100, 1000, 10_000]
    with pytest.raises(zy.UnsupportedError, match="only to order 4"):
        orders(lambda x: power(x, 9), 1.0, 5)
    assert orders(lambda x: power(x, 2), 1.0, 2) == [1, 10, 100]
    with pytest.raises(zy.UnsupportedError, match="raised AssertionError"):
        orders(lambda x: power(x, 2), 1.0, 3)


def test_a_linear_function_that_is_its_own_rule():
    flip = zy.custom_jvp(lambda x: 3 * x[::-1])
    flip.defjvp(lambda p, t: (flip(*p), flip(*t)))
    zy.testing.check_grads(lambda x: flip(x) * x, (X,))


def test_a_rule_takes_the_place_of_an_op_without_one():
    @zy.custom_jvp
    def straight_through(x):
        return np.floor(x)

    straight_through.defjvps(lambda t, y, x: t)
    found = zy.grad(lambda x: np.sum(straight_through(x) ** 2))(X)
    np.testing.assert_array_equal(found, 2 * np.floor(X))


@dataclasses.dataclass
class Affine:
    w: np.ndarray
    b: float
    name: str = "affine"

    @zy.custom_vjp
    def apply(self, x, scale=2.0, *, shift=0):
        return {"y": scale * self.w * x + self.b + shift, "sign": x > 0}

    def _forward(self, x, scale, shift=0):
        return self.apply(x, scale, shift=shift), (self, x, scale, x.shape)

    @staticmethod
    def _backward(residuals, cotangent, shift=0):
        self, x, scale, shape = residuals
        assert shape == (3,) and cotangent["sign"] is None
        return Affine(scale * x * cotangent["y"], None), scale * self.w * cotangent["y"], None

    apply.defvjp(_forward, _backward)


def test_structures_methods_defaults_and_none():
    def loss(model, x):
        found = model.apply(x=x, shift=1)
        return np.sum(found["y"] * found["sign"])

    value, (by_model, by_x) = zy.value_and_grad(loss, (0, 1))(Affine(X * X, 0.5), X)
    np.testing.assert_allclose(value, loss(Affine(X * X, 0.5), X))
    np.testing.assert_allclose(by_model.w, 2 * X * (X > 0))
    np.testing.assert_allclose(by_x, 2 * X * X * (X > 0))
    assert by_model.b == 0


def test_one_array_in_two_places_gets_both_cotangents():
    product = zy.custom_vjp(lambda pair: pair[0] * pair[1])
    product.defvjp(lambda pair: (product(pair), pair), lambda p, g: ([p[1] * g, 10 * p[0] * g],))
    np.testing.assert_allclose(zy.grad(lambda x: product([x, x]).sum())(X), 11 * X)


def test_constants_stay_python_values_and_have_zero_tangents():
    @zy.custom_jvp
    def power(x, n, sign=1.0):
        return x**n if sign > 0 else -(x**n)

    @power.defjvp
    def _(primals, tangents):
        (x, n, _), (dx, dn, d_sign) = primals, tangents
        return power(*primals), n * x ** (n - 1) * dx + np.log(x) * x**n * dn + d_sign

    assert zy.grad(lambda x: power(x, 3))(2.0) == 12


def test_a_pullback_and_a_closure_as_residuals():
    def inner(x):
        return np.sin(x) * x

    def forward(x):
        y, pullback = zy.vjp(inner, x)
        return y, (pullback, lambda g: g * x)

    f = zy.custom_vjp(inner)
    f.defvjp(forward, lambda kept, g: kept[0](kept[1](g)))
    np.testing.assert_allclose(zy.grad(f)(2.0), 2 * (np.sin(2) + 2 * np.cos(2)))


def test_complex_rules_are_conjugate_transposes():
    c = 2 + 3j
    by_vjp, by_jvp = zy.custom_vjp(lambda z: c * z * z), zy.custom_jvp(lambda z: c * z * z)
    by_vjp.defvjp(lambda z: (by_vjp(z), z), lambda z, g: (np.conj(2 * c * z) * g,))
    by_jvp.defjvps(lambda t, _, z: 2 * c * z * t)
    for f in by_vjp, by_jvp:
        zy.testing.check_grads(f, (X + 0.5j,))


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_closures(kind):
    def scaled(x, k, only_in_rule):
        if kind == "jvp":
            f = zy.custom_jvp(lambda x: np.exp(k * x))
            f.defjvps(lambda t, y, x: only_in_rule * y * t)
        else:
            f = zy.custom_vjp(lambda x: np.exp(k * x))
            f.defvjp(lambda x: (f(x),) * 2, lambda y, g: (only_in_rule * y * g,))
        return f(x)

    fifth = zy.jit(lambda k, r: orders(lambda x: scaled(x, k, r), 1.0, 5)[-1])
    np.testing.assert_allclose(fifth(np.array(0.5), np.array(3.0)), 3**5 * np.exp(0.5))
    for argnums in 1, 2:
        with pytest.raises(zy.TraceError, match="closes over a value that is being diff"):
            zy.grad(scaled, (0, argnums))(1.0, 0.5, 3.0)


def test_a_changed_global_of_a_rule_takes_effect():
    settings = {"factor": 2.0}
    f = zy.custom_jvp(lambda x: x * x)
    f.defjvps(lambda t, y, x: (settings["factor"] + 1) * y * t)
    second = zy.grad(zy.grad(f))
    for settings["factor"] in 2.0, 3.0, 4.0:
        assert second(1.0) == (settings["factor"] + 1) ** 2


@BOTH
def test_rules_survive_batching(f):
    def lanes(x):
        return zy.vmap(zy.vmap(f))(x).sum()

    x = np.outer(X, X[:2])
    np.testing.assert_allclose(zy.grad(lanes)(x), 2 * np.exp(x))
    np.testing.assert_allclose(zy.grad(lambda x: zy.grad(lanes)(x).sum())(x), 4 * np.exp(x))
    np.testing.assert_allclose(zy.vmap(zy.grad(zy.grad(f)))(X), 4 * np.exp(X))
    np.testing.assert_allclose(zy.jacobian(f, mode="forward")(X), np.diag(2 * np.exp(X)))


def test_an_unbatched_argument_gets_the_sum_over_lanes():
    by_vjp, by_jvp = zy.custom_vjp(lambda w, x: w * x), zy.custom_jvp(lambda w, x: w * x)
    by_vjp.defvjp(lambda w, x: (w * x, (w, x)), lambda r, g: (5 * r[1] * g, r[0] * g))
    by_jvp.defjvps(lambda t, y, w, x: 5 * x * t, lambda t, y, w, x: w * t)
    for f in by_vjp, by_jvp:
        by_w, by_x = zy.grad(lambda w, x, f=f: zy.vmap(f, (None, 0))(w, x).sum(), (0, 1))(2.0, X)
        np.testing.assert_allclose([by_w, *by_x], [5 * X.sum(), 2, 2, 2])


@BOTH
def test_rules_survive_loops(f):
    def repeated(x):
        return zy.while_loop(lambda y: y < 2, f, x)

    def plain(x):
        return np.exp(np.exp(x))

    e = np.exp(0.1)
    expected = [plain(0.1), 4 * plain(0.1) * e, 4 * plain(0.1) * e * (4 * e + 2)]
    np.testing.assert_allclose(orders(repeated, 0.1, 2), expected)


@BOTH
@pytest.mark.parametrize("write", [str, zy.Module.serialize], ids=["text", "portable"])
def test_rules_survive_serialisation(f, write):
    module = zy.Module.parse(write(zy.jit(zy.checkpoint(zy.vmap(f))).lower(X)))
    found = orders(lambda t: module(t * X).sum(), 1.0, 3)
    np.testing.assert_allclose(found, [np.sum((2 * X) ** n * np.exp(X)) for n in range(4)])


def test_functions_and_rules_may_branch_and_loop():
    @zy.custom_jvp
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    @root.defjvp
    def _(primals, tangents):
        x = root(*primals)
        if x > 2:
            return x, 0 * tangents[0]
        return x, tangents[0] / (2 * x)

    np.testing.assert_allclose(
        orders(root, np.float64(2), 2), np.array([1, 1 / 4, -1 / 16]) * 2**0.5
    )
    assert zy.grad(root)(np.float64(9)) == 0


def test_a_host_function_with_a_rule():
    @functools.partial(zy.custom_jvp, nondiff_argnames=["order"])
    def bessel(order, x):
        return zy.callback(lambda x: scipy.special.jv(order, x), x, x)

    @bessel.defjvp
    def _(order, primals, tangents):
        rate = (bessel(order - 1, *primals) - bessel(order + 1, *primals)) / 2
        return bessel(order, *primals), rate * tangents[0]

    expected = [scipy.special.jvp(2, 1.5, n) for n in range(3)]
    np.testing.assert_allclose(orders(functools.partial(bessel, 2), np.float64(1.5), 2), expected)


@pytest.mark.parametrize("bend", [lambda g: np.minimum(g, 1.0), np.sign, lambda g: g * g])
def test_only_a_linear_rule_is_transposed(bend):
    by_vjp, by_jvp = zy.custom_vjp(lambda x: x), zy.custom_jvp(lambda x: x)
    by_vjp.defvjp(lambda x: (x, None), lambda _, g: (bend(g),))
    by_jvp.defjvps(lambda t, y, x: bend(t))
    assert zy.grad(lambda x: 3 * by_vjp(x))(1.0) == slope(lambda x: by_jvp(3 * x), 1.0) == bend(3)
    with pytest.raises(zy.UnsupportedError, match="not linear in the cotangents"):
        slope(by_vjp, 1.0)
    with pytest.raises(zy.UnsupportedError, match="not linear in the tangents"):
        zy.grad(by_jvp)(1.0)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p, t: t[0], r"must return a pair \(output, tangent\), not float64\[3\]"),
        (
            lambda p, t: (p[0], t[0].sum()),
            r"the tangent is float64\[\], but should be float64\[3\]",
        ),
        (lambda p, t: (p[0].astype("f4"), t[0]), r"the output is float32\[3\]"),
        (lambda p, t: (p[0], t), "the tangent is a tuple"),
        (None, r"no rule yet.*defjvp"),
    ],
)
def test_a_bad_jvp_rule(rule, message):
    f = zy.custom_jvp(lambda x: x)
    f.defjvp(rule)
    with pytest.raises(zy.TraceError, match=f"(?s){message}.*test_custom_rules.py"):
        zy.grad(lambda x: f(x).sum())(X)


@pytest.mark.parametrize(
    ("bwd", "message"),
    [
        (lambda _, g: g, r"a tuple of 1, .* not float64\[3\]"),
        (lambda _, g: (g, g), "a tuple of 1, .* not 2"),
        (lambda _, g: ({"b": g},), r"cotangents\[0\] lacks \['a'\]"),
        (lambda _, g: ({"a": g[:2]},), r"cotangents\[0\]\['a'\] is float64\[2\]"),
    ],
)
def test_a_bad_bwd_rule(bwd, message):
    f = zy.custom_vjp(lambda p: p["a"])
    f.defvjp(lambda p: (p["a"], None), bwd)
    with pytest.raises(TypeError, match=message):
        zy.grad(lambda x: f({"a": x}).sum())(X)


def test_a_function_with_a_rule_may_not_write_to_its_argument():
    @zy.custom_jvp
    def doubled(x):
        x *= 2
        return x

    doubled.defjvps(lambda t, y, x: 2 * t)
    with pytest.raises(zy.TraceError, match="changes an array"):
        zy.jit(doubled)(X.copy())
