"""Loops that work only on what a growing slice covers."""

import numpy as np
import pytest
from support.ir.modules import build, run
from support.programs.slices import program

import zymase as zy
from zymase import hlo
from zymase.backends.cpu.codegen import schedule

pytestmark = pytest.mark.cpu_only


rng = np.random.default_rng(0)


@pytest.fixture
def traced_ends(monkeypatch):
    """The ends of loops over elements that are known only at run time."""
    found, segments = [], schedule.segments

    def noting(along, whole, *rest):
        pieces = segments(along, whole, *rest)
        ends = {x for piece in pieces for x in piece[:2]} - {*whole[:2]}
        found.extend(x for x in ends if x.value is None)
        return pieces

    monkeypatch.setattr(schedule, "segments", noting)
    monkeypatch.setattr("zymase.backends.cpu.codegen.llvm.values.segments", noting)
    return found


def sums(a, x, low, high):
    return x[low:high] @ a[3, low:high] + np.sum(x[:high] ** 2) + x[low:].max(initial=-1.0)


def mirrored(a, x, low, high):
    return np.dot(np.flip(x[:high]), a[1, :high]) + np.sum(x[high:low:-1] * 2)


def products(a, x, low, high):
    return np.sum(a[:, low:high] @ x[low:high]) + np.sum(x[:70] @ a[:, low:] * x[low:])


def looked_up(a, x, low, high):
    places = (np.arange(len(x)) * 7 % 70) + (x > 2)
    return x[low:high] @ a[places[low:high], 0]


def row_written(a, x, low, high):
    a[2, low:high] += a[4, low:high] * x[low:high] * 0.1
    return a[2, -1]


def vector_written(a, x, low, high):
    x[:high] = 0.5 * x[:high] + 0.25 * x[:high][::-1]
    return x[0]


def block_written(a, x, low, high):
    a[low // 20 :, :high] -= 0.01 * np.outer(a[low // 20 :, 1], a[0, :high])
    return a[-1, 0]


STEPS = [sums, mirrored, products, looked_up, row_written, vector_written, block_written]
BOUNDS = np.array([[0, 0], [5, 6], [31, 97], [900, 100], [1090, 1103], [0, 1103], [-40, 2000]])


def looped(step):
    def function(a, x, bounds, count):
        a, x, total = a.copy(), x.copy(), 0.0
        for k in range(count):
            total += (k + 1) * step(a, x, bounds[k, 0], bounds[k, 1])
        return total + np.sum(a[:, ::7] ** 2) + np.sum(np.sin(x))

    return function


@pytest.mark.parametrize("step", STEPS)
def test_values(step, traced_ends):
    args = rng.random((70, 1103)), rng.random(1103), BOUNDS, np.int64(len(BOUNDS))
    np.testing.assert_allclose(zy.compile(looped(step))(*args), looped(step)(*args), rtol=1e-12)
    assert traced_ends


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_gradients(step):
    f, rest = looped(step), (BOUNDS, np.int64(len(BOUNDS)))
    a, da, x, dx = *rng.random((2, 70, 1103)), *rng.random((2, 1103))
    by_a, by_x = zy.grad(f, (0, 1))(a, x, *rest)
    slope = (f(a + 1e-7 * da, x + 1e-7 * dx, *rest) - f(a - 1e-7 * da, x - 1e-7 * dx, *rest)) / 2e-7
    np.testing.assert_allclose(np.vdot(by_a, da) + by_x @ dx, slope, rtol=1e-6)


def test_what_lies_outside_the_slice_does_not_count():
    def f(a, x):
        for i in range(len(x)):
            x[i] = (1 - a[i, :i] @ x[:i]) / 2
        return x

    a = rng.random((301, 301)) / 301 + np.triu(np.full((301, 301), np.nan))
    np.testing.assert_allclose(zy.compile(f)(a, np.full(301, np.inf)), f(a, np.empty(301)))


def test_only_a_bad_index_inside_the_slice_is_reported():
    @zy.compile
    def f(x, places, count):
        total = 0.0
        for i in range(count):
            total += x[places[i * 100 : 150 * i + 50]].sum()
        return total

    places = np.zeros(1000, int)
    places[[60, 170, 200]] = 14, 12, 13
    assert f(np.ones(5), places, np.int64(1)) == 50
    with pytest.raises(IndexError, match="index 12 is out of bounds"):
        f(np.ones(5), places, np.int64(2))


@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE"])
def test_a_mask_with_any_shift_and_limit(direction):
    def body(x, shifts, limits):
        def step(k, found):
            shift, limit = (
                hlo.reshape(hlo.dynamic_slice(y, [k], [1]), ()) for y in (shifts, limits)
            )
            ramp = hlo.iota(x.shape, 0) - shift
            both = hlo.compare(ramp, limit, direction), hlo.compare(limit, ramp, direction)
            row = [hlo.reduce_sum(hlo.select(mask, x, 0), [0]) for mask in both]
            row = hlo.concatenate([hlo.reshape(total, (1, 1)) for total in row], 1)
            return [k + 1, hlo.dynamic_update_slice(found, row, [k, 0])]

        start = [hlo.constant(0), hlo.full((shifts.size, 2), 0, x.dtype)]
        return hlo.while_(lambda k, _: k < shifts.size, step, start)[1]

    ends = [-(2**63), -(2**63) + 99, -(2**62), -(2**61), -1, 0, 33, 299, 300, 2**62, 2**63 - 1]
    x, (shifts, limits) = rng.integers(1, 99, 300), np.reshape(np.meshgrid(ends, ends), (2, -1))
    function = build(body, x, shifts, limits)
    compare = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
    pair = np.arange(300) - shifts[:, None], limits[:, None]
    expected = np.stack([compare[direction](*p) @ x for p in (pair, pair[::-1])], 1)
    np.testing.assert_array_equal(run(function, x, shifts, limits)[0], expected)


def check_random_program(seed, with_gradient):
    f, source, n = program(seed)
    generator = np.random.default_rng(seed)
    start, direction = ([generator.random(s) for s in [(n, n), (n, n), n]] for _ in "ab")

    def final(arrays, run=f):
        arrays = [x.copy() for x in arrays]
        run(*arrays)
        return arrays

    def loss(arrays):
        return sum(np.sum(x**2) for x in final(arrays))

    for found, wish in zip(final(start, zy.compile(f)), final(start), strict=True):
        np.testing.assert_allclose(found, wish, rtol=1e-9, atol=1e-12, err_msg=source)
    if with_gradient:
        ends = [
            loss([x + h * d for x, d in zip(start, direction, strict=True)]) for h in (1e-7, -1e-7)
        ]
        slope = sum(map(np.vdot, zy.grad(loss)(start), direction))
        np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-7, rtol=1e-6, err_msg=source)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_numpy(seed):
    check_random_program(seed, with_gradient=seed == 3)
