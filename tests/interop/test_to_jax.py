import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zymase as zy
from zymase.interop import to_jax

X = np.array([0.3, -1.2, 0.8, 2.0])
W = np.array([0.5, 2.0])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def smoothed(u, w):
    for _ in range(3):
        u[1:-1] += w[0] * np.sin(u[2:] - u[:-2])
    return u * w[1]


def smoothed_in_jax(u, w):
    u = jnp.asarray(u)
    for _ in range(3):
        u = u.at[1:-1].add(w[0] * jnp.sin(u[2:] - u[:-2]))
    return u * w[1]


def total(f):
    return lambda *args: (f(*args) ** 2).sum()


USES = {
    "call": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.grad(total(f), (0, 1)),
    "jacfwd": lambda f: jax.jacfwd(f, 1),
    "hessian": lambda f: jax.jit(jax.hessian(total(f))),
    "reverse over forward": lambda f: jax.jit(jax.jacrev(jax.jacfwd(f, 1))),
    "grad of vmap": lambda f: jax.grad(
        total(lambda u, w: jax.vmap(f, (1, None))(jnp.outer(u, w), w)), 1
    ),
    "scan": lambda f: jax.grad(
        lambda u, w: jax.lax.scan(lambda u, _: (f(u, w), None), u, length=2)[0].sum()
    ),
}


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10, strict=True), found, expected)


@pytest.mark.parametrize("use", USES)
def test_it_composes_as_jax_code_does(use):
    args = jnp.asarray(X), jnp.asarray(W)
    assert_same(USES[use](to_jax(smoothed))(*args), jax.jit(USES[use](smoothed_in_jax))(*args))
    np.testing.assert_array_equal(args[0], X)


def test_under_jit_it_is_part_of_the_program():
    text = jax.jit(to_jax(smoothed)).lower(X, W).as_text()
    assert "stablehlo.sine" in text and "callback" not in text


def test_complex_gradients_follow_jax():
    def f(z, numpy=np):
        return numpy.sum(numpy.abs(z * (1 + 2j) + z**2))

    z = jnp.asarray(X + 1j * X[::-1])
    assert_same(jax.grad(to_jax(f))(z), jax.grad(f)(z, jnp))


def test_a_linear_function_transposes():
    (found,) = jax.linear_transpose(to_jax(np.cumsum), X)(X)
    assert_same(found, X[::-1].cumsum()[::-1])


def test_structures_integers_and_a_loop_that_jax_cannot_reverse():
    def f(p, *, limit):
        y, steps = p["a"], 0
        while y < limit:
            y, steps = y * p["a"], steps + 1
        return y * p["n"], {"steps": steps, "note": "done"}

    def loss(a):
        y, aux = to_jax(f)({"a": a, "n": jnp.int32(2)}, limit=50)
        assert aux["note"] == "done"
        return y, aux["steps"]

    assert jax.jit(jax.grad(loss, has_aux=True))(3.0) == (216, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_without_x64_only_the_results_are_narrowed(wrap):
    tiny = np.array([1e-12])
    with jax.enable_x64(False):
        f = to_jax(lambda x: ((x + tiny) - x).sum() * 1e12 * x[0])
        value, gradient = wrap(jax.value_and_grad(f))(jnp.ones(1))
    assert value.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(value, 1, 1e-3)


def test_a_derivative_sees_what_its_call_captured():
    held = {"scale": 2.0, "rng": np.random.default_rng(0)}
    f = to_jax(lambda x: x * held["scale"] * held["rng"].normal(size=4))
    plain, calls = np.random.default_rng(0), []
    for held["scale"] in (2.0, 3.0, 4.0):
        calls.append((jax.vjp(f, jnp.ones(4)), held["scale"] * plain.normal(size=4)))
    for (value, pullback), expected in calls:
        assert_same((value, *pullback(jnp.ones(4))), (expected, expected))


def test_a_generator_on_the_device_advances():
    rng, plain = zy.random.default_rng(1), zy.random.default_rng(1)
    f = to_jax(lambda x: x * rng.random(4))
    for _ in range(2):
        assert_same(jax.grad(lambda x: f(x).sum())(jnp.ones(4)), np.asarray(plain.random(4)))


def test_a_reverse_rule_is_enough():
    clipped = zy.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert_same(jax.grad(total(to_jax(clipped)))(X), np.clip(2 * X, -1, 1))


@pytest.mark.parametrize(("wrap", "error"), [(lambda f: f, IndexError), (jax.jit, Exception)])
def test_checks_still_raise(wrap, error):
    f = wrap(jax.value_and_grad(to_jax(lambda x, i: x[i] ** 2)))
    assert_same(f(X, jnp.int32(3)), (np.float64(4), np.array([0, 0, 0, 4.0])))
    with pytest.raises(error, match="index 7 is out of bounds"):
        jax.block_until_ready(f(X, jnp.int32(7)))


def test_the_faults_of_xla_stay_out_under_jit():
    x = np.ones((64, 256), np.float32)
    x[3, 5] = np.nan
    assert np.isnan(jax.jit(to_jax(np.max))(x))
    assert jax.jit(to_jax(lambda x: np.floor(x / 49.0)))(49.0) == 1


def test_lapack_under_jit():
    a = np.diag(W) + 0.1
    f = to_jax(zy.jit(lambda a: np.linalg.slogdet(a)[1], checks=False))
    assert_same(jax.jit(jax.grad(f))(a), np.linalg.inv(a))


def test_state_that_depends_on_the_arrays_is_refused():
    running, state = np.zeros(4), {}

    def writes(x):
        running[:] += x
        return x

    def assigns(x):
        state["last"] = x * 2
        return x

    for f in (writes, assigns):
        with pytest.raises(zy.TraceError, match="Return "):
            to_jax(f)(jnp.ones(4))
    assert not running.any() and not state


@pytest.mark.parametrize("x64", [False, True])
def test_jax_and_zymase_leave_each_other_alone(x64):
    def in_jax():
        # JAX remembers its conversion of an array by identity, also one made with x64 on by another
        # test, for as long as that result lives. So it gets an array that it has not seen.
        return jax.jit(jax.grad(lambda x: jnp.sum(x * x / 3)))(X.copy())

    def nested(x):
        return x * float(jax.grad(jnp.square)(1.5))

    with jax.enable_x64(x64), jax.default_matmul_precision("bfloat16"):
        before = in_jax()
        np.testing.assert_allclose(zy.jit(lambda x: x @ x / 3)(X), X @ X / 3, 1e-15, strict=True)
        np.testing.assert_array_equal(zy.jit(nested)(X), X * 3, strict=True)
        inside = jax.jit(lambda y: y * zy.grad(lambda x: np.sum(x**2))(X))(1.0)
        np.testing.assert_allclose(inside, 2 * X, 1e-6)
        np.testing.assert_array_equal(in_jax(), before, strict=True)
        assert jax.config.jax_enable_x64 == x64 and before.dtype == ("f8" if x64 else "f4")


def test_an_array_in_another_layout():
    from jax.experimental.layout import Format, Layout

    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = jax.device_put(values, Format(Layout((2, 0, 1)), jax.numpy.zeros(1).sharding))
    assert x.format.layout.major_to_minor == (2, 0, 1)
    same = zy.interop.to_jax(lambda v: v + 0)
    for found in (same(x), jax.jit(same)(x), jax.vjp(same, x)[1](x)[0], zy.to_device(x)):
        np.testing.assert_array_equal(found, values)
