import random

import numpy as np
import pytest
from numpy.random import default_rng, standard_normal
from support.agreement import agrees, assert_same, central_differences

import zymase as zy

pytestmark = pytest.mark.quick_code


X = np.array([0.2, 0.3, 0.5])


def many_draws(x, rng):
    shuffled = x * 1
    rng.shuffle(shuffled)
    drawn = rng.normal(size=3), rng.random(), rng.integers(9), rng.random(2, np.float32)
    moved = rng.normal(x, 2 * x), rng.uniform(x[0], 4, size=2), rng.exponential(x[1])
    chosen = rng.choice(x, 2), rng.permutation(x), rng.choice(3, p=x), rng.binomial(5, x)
    return shuffled, drawn, moved, chosen, rng.poisson(3.0)


def test_a_passed_generator_advances_as_in_the_plain_function():
    compiled, ours, theirs = zy.jit(many_draws), np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(3):
        assert_same(compiled(X, ours), many_draws(X, theirs))
        assert ours.random() == theirs.random()
    assert compiled.cache_info().traces == 1


def test_captured_and_global_generators():
    captured = np.random.default_rng()

    def f(x):
        legacy = np.random.rand(3) + standard_normal() + np.random.randint(5)
        return x + captured.normal(size=3) + legacy + random.gauss(0, 1)

    def three_calls(f):
        captured.bit_generator.state = np.random.default_rng(1).bit_generator.state
        np.random.seed(2)
        random.seed(3)
        return [f(X) for _ in range(3)]

    assert_same(three_calls(zy.jit(f)), three_calls(f))


def test_a_generator_made_inside():
    agrees(
        lambda x, seed: x + np.random.default_rng(seed).random(3),
        *[(X, s) for s in (1, 2, 3, 3)],
        traces=2,
    )
    unseeded = zy.jit(lambda: np.random.default_rng().random())
    assert unseeded() != unseeded()


def test_draws_in_loops_and_branches():
    def walk(x, rng):
        for _ in range(400):
            x = x + rng.normal(size=3)
        while x[0] ** 2 < 900:
            x = x + (rng.normal() if rng.random() < 0.5 else 1.0)
        return x, rng.random()

    agrees(walk, *[(X, np.random.default_rng(seed)) for seed in range(2)], traces=1)


def test_a_scaled_draw_has_a_derivative():
    found = zy.grad(lambda s, rng: rng.normal(0, s).sum())(X, np.random.default_rng(0))
    assert_same(found, np.random.default_rng(0).normal(size=3))


def test_a_failed_call_leaves_the_generator_as_it_was():
    agrees(lambda x, rng: x[rng.integers(5, 9)], (X, np.random.default_rng(0)))


def test_a_module_with_host_randomness_refuses_to_be_saved(tmp_path):
    module = zy.jit(lambda x, rng: x + rng.random()).lower(X, np.random.default_rng(0))
    with pytest.raises(zy.Error):
        module.save(tmp_path / "module")


def test_bit_generators_made_inside_or_passed():
    def f(x, bits, seed):
        made = np.random.Generator(np.random.PCG64(seed))
        return x + made.random(3) + np.random.Generator(bits).random(3)

    compiled, ours, theirs = zy.jit(f), np.random.Philox(1), np.random.Philox(1)
    for seed in (1, 2, 3):
        assert_same(compiled(X, ours, seed), f(X, theirs, seed))


def test_lists_of_numbers_are_shuffled_and_sampled_anew():
    def f(x, rng):
        order = [0, 1, 2]
        rng.shuffle(order)
        return x[order], rng.sample(range(9), 2), rng.triangular(0, x[2])

    compiled, ours, theirs = zy.jit(f), random.Random(0), random.Random(0)
    for _ in range(4):
        assert_same(compiled(X, ours), f(X, theirs))


def test_a_seed_sequence_needs_entropy():
    with pytest.raises(zy.TraceError, match="entropy"):
        zy.jit(lambda: np.random.default_rng(np.random.SeedSequence()).random())()


def test_a_draw_by_a_library_is_not_frozen():
    from scipy import stats

    def draws(transform):
        own = stats.norm()
        own.random_state = np.random.default_rng(0)
        np.random.seed(0)
        functions = [transform(lambda d=each: d.rvs()) for each in (stats.norm, own)]
        return [f() for f in functions * 2]

    assert draws(zy.jit) == draws(lambda f: f)


def test_permuted_in_place():
    agrees(lambda x, rng: rng.permuted(x, out=x), (X, np.random.default_rng(3)))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_more_draws_with_traced_parameters(make):
    def smooth(x):
        rng = make(0)
        positive = rng.lognormal(x[0], x[1]) * rng.rayleigh(x) * rng.gamma([1, 2.5], x[0], (3, 2))
        return np.sum(positive * rng.multivariate_normal(x, np.eye(2) + 1, 3))

    def f(x):
        rng = make(1)
        return smooth(x), rng.triangular(-9, x[0], 9), rng.triangular(right=x, mode=0, left=-1)

    x = np.array([0.5, 1.5])
    agrees(f, (x,), (2 * x,))
    agrees(lambda x: make(2).gamma(x, x[0]), (x,))
    np.testing.assert_allclose(zy.grad(smooth)(x), central_differences(smooth, x), 1e-6)


def test_an_unseeded_generator_from_an_imported_name_draws_anew():
    compiled = zy.jit(lambda x: x + default_rng().random())
    assert len({compiled(1.0) for _ in range(3)}) == 3


def test_a_subclass_of_pythons_generator_is_refused():
    class Dice(random.Random):
        pass

    dice = Dice(0)
    with pytest.raises(zy.TraceError, match="every call would repeat"):
        zy.jit(lambda x: x + dice.random())(X)
