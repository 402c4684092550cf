"""Objects, and None, that a traced condition chooses between."""

import dataclasses
import math

import numpy as np
import pytest
from support.agreement import agrees, central_differences, is_left_to_python

import zymase as zy

X = np.array([1.5, -2.0, 3.25])


@dataclasses.dataclass(eq=False)
class Sphere:
    centre: np.ndarray
    radius: float

    def distance(self, direction):
        along = direction @ self.centre
        gap = along**2 - self.centre @ self.centre + self.radius**2
        if gap < 0:
            return None
        t = along - math.sqrt(gap)
        return t if t > 0 else None


def scene(c):
    return [Sphere(c, 1.0), Sphere(np.array([1.5, 0, 4]), 0.8), Sphere(-c, 2.0)]


def nearest_hit(spheres, direction):
    best = None
    for sphere in spheres:
        t = sphere.distance(direction)
        if t is not None and (best is None or t < best[0]):
            best = (t, sphere)
    return best


def brightness(c):
    total, spheres = 0.0, scene(c)
    for slope in np.linspace(-1, 1, 40):
        direction = np.array([slope, 0.1, 1]) / math.hypot(slope, 0.1, 1)
        hit = nearest_hit(spheres, direction)
        if not hit:
            continue
        t, sphere = hit
        total += (t * direction - sphere.centre)[2] / sphere.radius
    return total


def test_a_result_may_be_none_for_a_caller_that_tests_it():
    c = np.array([0.2, 0.0, 3.0])
    agrees(brightness, (c,), (c * 2,), traces=1)
    np.testing.assert_allclose(zy.grad(brightness)(c), central_differences(brightness, c), 1e-5)


def test_none_that_is_used_all_the_same_raises():
    def f(x):
        found = x[0] if x[0] > 0 else None
        if found is None:
            x = -x
        found += 1
        return x * found

    compiled = agrees(f, (X,))
    with pytest.raises(zy.TraceError, match=r"(?s)`found` is None here.*found \+= 1"):
        compiled(-X)


@pytest.mark.parametrize("use", [lambda f, x: f(x), lambda f, x: [y is None for y in map(f, [x])]])
def test_none_reaches_no_code_that_cannot_tell(use):
    def positive(x):
        if x[0] > 0:
            return x

    is_left_to_python(lambda x: use(positive, x), (X,), (-X,), because="None")


def test_a_traced_index_chooses_among_objects():
    def f(c, i):
        sphere = scene(c)[i]
        return sphere.centre * sphere.radius

    agrees(f, *[(X, np.array(i)) for i in (0, 1, 2, -1, 3)], traces=1)


def test_a_loop_that_indexes_objects_by_its_counter_is_unrolled():
    def f(x, layers):
        for i in range(len(layers)):
            x = np.tanh(np.sin(x) * layers[i].centre + np.cos(x) * layers[i].radius)
        return x

    layers = scene(X) * 20
    assert "stablehlo.case" not in str(agrees(f, (X, layers)).lower(X, layers))


@pytest.mark.parametrize("ask", [lambda a, b: a is b, lambda a, b: a == b, lambda a, b: a in [b]])
def test_asking_which_object_was_chosen_raises(ask):
    def f(c):
        first, second, _ = scene(c)
        return ask(first if c[0] > 0 else second, first)

    with pytest.raises(zy.TraceError, match="which object this is"):
        zy.jit(f)(X)


def test_a_list_that_is_chosen_on_one_path_cannot_change_unseen():
    def f(x, write_the_choice):
        old = [x[0], x[1]]
        chosen = old if x[0] > 0 else [x[1], x[0]]
        (chosen if write_the_choice else old)[0] = 5.0
        return old[0] + chosen[0]

    for write_the_choice in (True, False):
        calls = [(x, write_the_choice) for x in (X, -X)]
        is_left_to_python(f, *calls, because="`chosen` is a different object")


def test_a_list_that_replaces_another_may_change():
    def ordered(pair):
        if pair[0] < pair[1]:
            return pair
        return [pair[1], pair[0]]

    def f(x):
        pair = [x[0], x[1]]
        pair = ordered(pair)
        while pair[1] > 1:
            pair = ordered([pair[0] * 0.9, pair[1] / 2])
        pair[0] += 1
        return pair

    agrees(f, (np.array([1.0, 3.0]),), (np.array([3.0, 1.0]),), traces=1)


def test_none_does_not_slip_through_a_built_in_that_calls_back():
    def f(x):
        def positive(v):
            return v if v > 0 else None

        found = list(map(positive, x))
        return sum(v is None for v in found) if found else 0

    is_left_to_python(f, (np.array([1.0, -1.0]),), (np.ones(2),), because="None on another")


def replaced_twice(x):
    old = chosen = [x[0]]
    for v in x:
        if v > 9:
            chosen = [v]
    chosen[0] = 5.0
    return old[0]


def shared_on_one_path(x):
    if x[0] > 0:
        chosen = other = [x[0]]
    else:
        chosen, other = [x[0]], [x[1]]
    chosen[0] = 5.0
    return other[0]


@pytest.mark.parametrize("f", [replaced_twice, shared_on_one_path])
def test_a_copy_remembers_all_that_it_stands_for(f):
    is_left_to_python(f, (np.ones(2),), (-np.ones(2),), because="`chosen` is a different object")


@pytest.mark.parametrize("size", [4, 500])
def test_a_search_may_start_from_none(size):
    def f(x):
        best, where, row = 0.0, None, None
        for i in range(len(x)):
            if x[i, 0] > best:
                best, where, row = x[i, 0], i, x[i].copy()
        return where, row * best

    x = np.random.default_rng(0).random((size, 2))
    compiled = agrees(f, (x,), (x[::-1].copy(),), traces=1)
    with pytest.raises(zy.TraceError, match="`where` is None here"):
        compiled(-x)


def test_pow_takes_a_modulus_only_with_python_ints():
    agrees(lambda x, n: pow(x, 2) * pow(n, 5, 7), (np.ones(2), 3), (np.ones(2), 4))
    with pytest.raises(zy.UnsupportedError, match="with a modulus"):
        zy.compile(lambda x: pow(x[0], 5, 7))(np.arange(3))
