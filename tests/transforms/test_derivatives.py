import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.agreement import assert_same, central_differences

import zymase as zy
from zymase import nn
from zymase.testing import check_grads

X = np.array([0.5, -1.0, 2.0])


def dense(rng, inputs, outputs):
    return {"w": rng.normal(size=(inputs, outputs)) / inputs**0.5, "b": rng.normal(size=outputs)}


def softmax(xp, z):
    e = xp.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@pytest.fixture
def rng():
    with jax.enable_x64():
        yield np.random.default_rng(0)


def assert_like_jax(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-14), ours, theirs)


def test_convolution_then_dense(rng):
    params = {"k": rng.normal(size=(3, 3, 1, 8)), "c": rng.normal(size=8), **dense(rng, 8192, 10)}
    x, y = rng.normal(size=(100, 32, 32, 1)), np.eye(10)[rng.integers(10, size=100)]

    def loss(p, xp=np, conv=lambda x, k: nn.conv(x, k, padding="same")):
        hidden = xp.maximum(conv(x, p["k"]) + p["c"], 0).reshape(100, -1)
        return xp.mean((softmax(xp, hidden @ p["w"] + p["b"]) - y) ** 2)

    def jax_conv(x, k):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, k, (1, 1), "SAME", dimension_numbers=layout)

    assert_like_jax(
        zy.jit(zy.grad(loss))(params), jax.jit(jax.grad(lambda p: loss(p, jnp, jax_conv)))(params)
    )


def test_a_broadcast_bias(rng):
    w, x, b = (rng.normal(size=shape) for shape in ((5, 10), (10, 3), (5, 1)))
    slope = 1 - np.tanh(w @ x + b) ** 2
    found = zy.grad(lambda w, x, b: np.sum(np.tanh(w @ x + b)), (0, 1, 2))(w, x, b)
    assert_same(found, (slope @ x.T, w.T @ slope, slope.sum(1, keepdims=True)))


def test_jvp_with_one_object_as_primal_and_tangent(rng):
    params, x = {"first": dense(rng, 5, 4), "second": dense(rng, 4, 4)}, rng.normal(size=(2, 5))

    def model(p, xp=np):
        z = x @ p["first"]["w"] + p["first"]["b"]
        return z / (1 + xp.exp(-z)) @ p["second"]["w"] + p["second"]["b"]

    expected = jax.jvp(lambda p: model(p, jnp), (params,), (params,))
    assert_like_jax(zy.jvp(model, (params,), (params,)), expected)
    assert_like_jax(zy.jit(lambda p: zy.jvp(model, (p,), (p,)))(params), expected)


def test_forward_mode_through_a_closure(rng):
    @zy.jit
    def slope(p, x, v):
        return zy.jvp(lambda x: np.tanh(x @ p["w"] + p["b"]), (x,), (v,))[1]

    p, x, v = dense(rng, 2, 2), rng.normal(size=2), rng.normal(size=2)
    assert_same(slope(p, x, v), (1 - np.tanh(x @ p["w"] + p["b"]) ** 2) * (v @ p["w"]))


def test_gradient_and_update_are_one_executable(rng):
    params, x = [dense(rng, 10, 5), dense(rng, 5, 2)], rng.normal(size=(4, 10))

    def loss(p, xp=np):
        hidden = xp.tanh(x @ p[0]["w"] + p[0]["b"])
        return -xp.log(softmax(xp, hidden @ p[1]["w"] + p[1]["b"])[:, 0]).sum()

    @zy.jit
    def step(p):
        for layer, gradient in zip(p, zy.grad(loss)(p), strict=True):
            for name in layer:
                layer[name] -= 0.1 * gradient[name]

    on_device, jax_gradient = zy.to_device(params), jax.jit(jax.grad(lambda p: loss(p, jnp)))
    for _ in range(3):
        step(on_device)
        params = jax.tree.map(lambda p, g: p - 0.1 * g, params, jax_gradient(params))
    assert_like_jax(zy.to_host(on_device), params)
    assert step.cache_info() == (2, 1, 1)


def test_transforms_nest_without_confusing_their_variables():
    assert zy.grad(lambda x: x * zy.grad(lambda y: x + y)(1.0))(1.0) == 1.0
    assert zy.grad(lambda x: zy.jvp(lambda y: x * y * y, (x,), (1.0,))[1])(3.0) == 12.0
    third = zy.grad(zy.jit(zy.grad(zy.grad(np.sin))))
    assert_same(third(0.3), -float(np.cos(0.3)))


def test_each_argument_has_its_own_derivative_even_if_they_are_one_array():
    assert_same(zy.grad(lambda a, b: (a * b * b).sum(), (0, 1))(X, X), (X * X, 2 * X * X))
    assert_same(zy.grad(lambda a: (a * X).sum())(X), X)


def test_aux_and_keywords():
    def f(x, *, k):
        y = x * k
        return y.sum(), {"y": y, "n": 3}

    assert_same(zy.grad(f, has_aux=True)(X, k=2), (np.full(3, 2.0), {"y": 2 * X, "n": 3}))
    assert_same(zy.value_and_grad(f, has_aux=True)(X, k=2)[0], f(X, k=2))
    assert_same(
        zy.grad(lambda x: zy.grad(f, has_aux=True)(x, k=3)[1]["y"].sum())(X), np.full(3, 3.0)
    )


def test_a_pullback_can_be_used_many_times_inside_and_outside_a_trace():
    x = X.copy()
    y, pullback = zy.vjp(lambda x, p: {"y": np.sin(x) * p["k"]}, x, {"k": 2.0, "n": 1})
    x[:] = y["y"][:] = 0
    for ct in (np.ones(3), X):
        expected = (2 * np.cos(X) * ct, {"k": float(np.sin(X) @ ct), "n": 1})
        assert_same(pullback({"y": ct}), expected)
        assert_same(zy.jit(lambda ct: pullback({"y": ct}))(ct), expected)


def test_stop_gradient():
    assert_same(zy.grad(lambda x: (x * zy.stop_gradient({"x": x})["x"]).sum())(X), X)
    assert_same(zy.stop_gradient([X]), [X])


def test_complex_gradients_descend():
    z = np.array([1 + 2j, -3j])
    assert_same(zy.grad(lambda z: np.sum(abs(z) ** 2))(z), 2 * z)
    assert_same(zy.vjp(lambda z: 2j * z, z)[1](z), (-2j * z,))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: zy.grad(np.sin)(X), r"real floating scalar, not float64\[3\].*np.sum"),
        (lambda: zy.grad(lambda x: (x.sum(), 1))(X), "has_aux=True"),
        (lambda: zy.grad(np.sum, has_aux=True)(X), "pair"),
        (lambda: zy.grad(np.sum)(np.arange(3)), r"argument 0.*astype\(float\)"),
        (lambda: zy.grad(lambda n: n * 1.0)(2), "argument 0"),
        (lambda: zy.grad(np.sum, 1)(X), "argnums=1"),
        (lambda: zy.jvp(np.sin, X, X), "tuples"),
        (
            lambda: zy.jvp(lambda p: p["a"][0], ({"a": [X]},), ({"b": [X]},)),
            r"tangents\[0\] lacks \['a'\]",
        ),
        (
            lambda: zy.jvp(lambda p: p["a"][0], ({"a": [X]},), ({"a": [X[1:]]},)),
            r"\[0\]\['a'\]\[0\] is float64\[2\]",
        ),
        (lambda: zy.vjp(np.sin, X)[1](X.astype("f")), "cotangent is float32"),
    ],
)
def test_bad_input_says_what_to_do(call, words):
    with pytest.raises(zy.TraceError, match=words) as caught:
        call()
    assert __file__ in str(caught.value)


def written_twice(v):
    y = np.zeros(3)
    y[[1, 1, 0]] = v
    return y @ [10, 20, 30]


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (written_twice, [1, 2, 3], [0, 20, 10]),
        (lambda x: np.where(x > 1, np.sqrt(x - 1), 3 * x).sum(), [0, 5], [3, 0.25]),
        (lambda t: np.sum([4, 5, 6] * t ** np.array([0.0, 1.0, 2.0])), 0, 5),
        (np.prod, [3, 0, 5], [0, 15, 0]),
        (lambda x: np.cumprod(x).sum(), [3, 0, 5], [1, 18, 0]),
        (lambda t: np.maximum(t, 0) + np.log1p(np.exp(-abs(t))), 0, 0.5),
        (lambda a: np.einsum("ij,ij->", a, [[2], [5]]), np.ones((2, 3)), [[2, 2, 2], [5, 5, 5]]),
        (
            lambda x: np.sum(nn.max_pool(x[None, :, None], (3,), 2, 1) ** 2),
            [-5, -1, -4, -3, -2],
            [0, -4, 0, 0, -4],
        ),
        (lambda t: np.imag(2 * np.exp(3j * t)), 0, 6),
        (lambda x: np.sum(abs(np.fft.rfft(x)) ** 2), [1, 0, 2], [6, 3, 9]),
        (lambda x: np.sum(abs(np.fft.rfft(x)) ** 2), [1, 0, 2, 0], [10, 0, 14, 0]),
        (np.max, [2, 2, 1], [0.5, 0.5, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
    ],
)
def test_conventions_at_kinks_and_zeros(f, x, expected):
    x = np.array(x, float)
    np.testing.assert_allclose(zy.grad(f)(x), expected, atol=1e-12)
    np.testing.assert_allclose(zy.jacobian(f, mode="forward")(x), expected, atol=1e-12)


def test_a_second_derivative_where_a_cotangent_happens_to_be_zero():
    assert zy.grad(zy.grad(lambda x: np.sin(x) ** 2))(0.0) == 2.0


def test_check_grads_passes_right_rules_and_catches_wrong_ones():
    check_grads(lambda p, z: np.tanh(p["x"] * p["k"]) * z, ({"x": X, "k": 0.3, "n": 2}, 1j * X))
    check_grads(np.tanh, (X.astype(np.float32),))

    def half_stopped(x):
        return x * zy.stop_gradient(x)

    def right_to_first_order(x):
        return 2 * x * zy.stop_gradient(x) - zy.stop_gradient(x * x)

    for mode in ("forward", "reverse"):
        with pytest.raises(AssertionError, match=f"the {mode} derivative"):
            check_grads(half_stopped, (X,), 1, (mode,))
    check_grads(right_to_first_order, (X,), order=1)
    with pytest.raises(AssertionError, match="over"):
        check_grads(right_to_first_order, (X,))


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobian_of_structures(mode, rng):
    def f(a, p, xp=np):
        return {"y": xp.sin(a @ p["v"]), "s": (a * p["k"]).sum()}, a[0]

    args = rng.normal(size=(2, 3)), {"v": X, "k": 2.0}
    expected = jax.jacobian(lambda *xs: f(*xs, jnp), (0, 1), has_aux=True)(*args)
    assert_like_jax(zy.jacobian(f, (0, 1), has_aux=True, mode=mode)(*args), expected)


def test_jacobian_with_a_complex_side():
    for mode in ("forward", "reverse"):
        assert_same(
            zy.jacobian(lambda x: np.exp(1j * x), mode=mode)(X), np.diag(1j * np.exp(1j * X))
        )
    with pytest.raises(zy.UnsupportedError, match="holomorphic"):
        zy.jacobian(np.conj)(1j * X)


def test_hessian_and_hvp():
    def f(x):
        return np.sum(np.sin(x) * x[::-1] ** 2)

    rows = [central_differences(lambda x, i=i: zy.grad(f)(x)[i], X) for i in range(3)]
    np.testing.assert_allclose(zy.hessian(f)(X), rows, atol=1e-7)
    np.testing.assert_allclose(zy.hvp(f, (X,), (X,)), rows @ X, atol=1e-7)
    assert_same(zy.hessian(lambda x: (f(x), x * 2), has_aux=True)(X)[1], X * 2)


def test_ravel_inside_and_outside_a_trace():
    params = {"b": X, "a": np.ones((1, 2), np.float32), "n": np.arange(2), "k": 0.5}
    params["tied"] = params["b"]
    vector, rebuild = zy.ravel(params)
    assert_same(vector, np.array([1, 1, *X, 0.5]))
    assert_same(rebuild(vector), params)

    def doubled(p):
        vector, rebuild = zy.ravel(p)
        return rebuild(2 * vector)

    assert_same(zy.jit(doubled)(params)["tied"], 2 * X)
    assert_same(zy.grad(lambda v: rebuild(v)["b"].sum())(vector), np.array([0.0, 0, 1, 1, 1, 0]))
    with pytest.raises(zy.TraceError, match=r"shape \(6,\)"):
        rebuild(X)


def test_jacobian_of_a_holomorphic_function():
    z, m = np.array([1 + 2j, 0.5 - 1j]), np.array([[1, 2j], [3, 4 - 1j]])
    assert_same(zy.jacobian(lambda z: m @ np.exp(z))(z), m * np.exp(z))


def test_a_small_part_that_is_not_holomorphic_is_noticed():
    with pytest.raises(zy.UnsupportedError, match="holomorphic"):
        zy.jacobian(lambda z: np.array([1e12 * z[0], np.conj(z[1])]))(1j * X)


def test_a_tangent_of_integers_is_not_ignored():
    for primal, tangent in ((2, 1), (2, 1.0), (np.arange(3), X)):
        with pytest.raises(zy.TraceError, match=r"primals\[0\].*no derivative"):
            zy.jvp(lambda n: n * 2.0, (primal,), (tangent,))
    for tangent in (None, 0):
        assert zy.jvp(lambda t, n: (t**n, np.argmax(t)), (3.0, 2), (1.0, tangent))[1] == (6, None)


def test_an_output_in_two_places_takes_a_cotangent_in_each():
    _, pullback = zy.vjp(lambda x: [2 * x] * 2, X)
    assert_same((pullback([X, 3 * X]), pullback([X, X])), ((8 * X,), (4 * X,)))


def test_a_tied_weight_has_one_tangent():
    assert_same(zy.jvp(sum, ([X, X],), ([2 * X, 2 * X],))[1], 4 * X)
    with pytest.raises(zy.TraceError, match="one shared object"):
        zy.jvp(sum, ([X, X],), ([2 * X, 3 * X],))


def test_a_weight_that_a_default_argument_holds():
    model = {"w": X, "f": lambda t, w=X: t * w, "g": lambda *, w=X: 3 * w}
    assert_same(zy.grad(lambda m: np.sum(m["f"](2) + m["g"]()))(model)["w"], np.full(3, 5.0))
