"""Loops stay loops when their counters decide the lengths of slices and of new arrays."""

import numpy as np
import pytest
import scipy.linalg
from support.agreement import agrees

import zymase as zy
from zymase.testing import check_grads

N = 150
rng = np.random.default_rng(0)
A, X = rng.random((N, N)), rng.random(N)


def short_last_block(a, x):
    for i in range(0, a.size, 37):
        block = a.ravel()[i : i + 37]
        block[:] = np.sort(block) * len(block)


def window_past_both_ends(a, x):
    for i in range(N):
        a[i, 0] = x[i - 2 : i + 3].sum()


def blocks_backwards(a, x):
    for i in reversed(range(0, N, 4)):
        for j in range(0, N, 4):
            a[i : i + 4, j : j + 4] += np.outer(x[i : i + 4], x[j : j + 4])


def new_arrays(a, x):
    for i in range(1, N):
        w = np.zeros((2, i))
        w[1] = np.full(i, x[i]) + np.arange(3 * i, 0, -3)
        a[i, : i + 1] = np.append(np.ones(2) @ w, 5)


def reflections(a, x):
    for k in range(N - 1):
        v = x[k:] / 30
        a[k:, k:] = (np.eye(N - k) - np.multiply.outer(v, v)) @ a[k:, k:]


def diagonals(a, x):
    for d in range(1, N):
        i = np.arange(N - d)
        a[i, i + d] = np.minimum(a[i, i + d - 1], a[i + 1, i + d]) + x[d]


def triangles(a, x):
    for i in range(2, N):
        x[i] = (
            np.trace(a[1:i, :i], 1) + np.triu(a[:i, i // 2 :], -1).sum() - np.tril(a[:3, :i]).max()
        )


def leading_systems(a, x):
    a += N * np.eye(N)
    corner = a[:20, :20]
    for i in range(1, N):
        k = i % 21
        a[i, :k] += np.linalg.solve(corner[:k, :k], x[:k])


def over_a_slice(a, x):
    for i in range(1, N):
        for j, value in enumerate(x[:i]):
            a[i, j] += value


@pytest.mark.parametrize(
    "f",
    [
        *(short_last_block, window_past_both_ends, blocks_backwards, new_arrays, reflections),
        *(diagonals, triangles, leading_systems, over_a_slice),
    ],
)
def test_the_loop_is_rolled_and_gives_what_numpy_gives(f):
    module = str(agrees(f, (A, X)).lower(A, X))
    assert "stablehlo.while" in module and module.count("stablehlo.") < 1000


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, k: scipy.linalg.solve_triangular(a[:k, :k], b[:k], lower=True, trans="T"),
        lambda a, b, k: scipy.linalg.solve(a[-k:, :k], b[1 : k + 1]),
        lambda a, b, k: np.linalg.inv(a[:k, -k:]) @ b[:k],
        lambda a, b, k: np.linalg.cholesky(a[-k:] @ a[-k:].T) @ b[:k],
        lambda a, b, k: scipy.linalg.cholesky(a[:k] @ a[:k].T) @ b[:k],
        lambda a, b, k: b[:k] * np.linalg.det(a[:k, -k:]) + np.linalg.slogdet(a[-k:, :k])[1],
        lambda a, b, k: np.linalg.lstsq(a[: k + 1, :k], b[: k + 1], rcond=None)[0],
        lambda a, b, k: np.linalg.lstsq(a[:k, :3], a[-k:, 3:])[0][:, 1],
        lambda a, b, k: np.linalg.lstsq(a[:k, :3], a[-k:, 3:])[1],
        lambda a, b, k: np.linalg.lstsq(a[:3, :k], b[:3])[1],
        lambda a, b, k: b[: np.linalg.lstsq(a[:k, :3], b[:k])[2]],
        lambda a, b, k: np.linalg.lstsq(a[:k, :3], b[:k])[3],
    ],
)
def test_linear_algebra_on_a_block_of_traced_size(f):
    def padded(a, b, k):
        found, result = f(a, b, k), np.zeros(6)
        result[: len(found)] = found
        return result, len(found)

    a, b = rng.normal(size=(6, 6)), X[:6]
    agrees(padded, *((a, b, np.array(k)) for k in (2, 1, 5, 3)), traces=1)
    check_grads(lambda a, b: padded(a, b, np.sum(b > -1) - 2)[0], (a, b), 1, ["reverse"])


def test_a_short_last_block_needs_no_check():
    a, expected = A.copy(), A.copy()
    zy.compile(short_last_block, checks=False)(a, X)
    short_last_block(expected, X)
    np.testing.assert_array_equal(a, expected)


def test_a_while_loop_with_a_short_last_block():
    def f(x):
        start, total = 0, 0.0
        while start < len(x):
            total += np.sin(x[start : start + 7]).max() * np.cos(x[start]) + x[start] / 3
            start += 7
        return total

    agrees(f, (A.ravel()[:400],))


def test_a_negative_length_is_refused():
    def f(x):
        for i in range(N):
            x[i] += np.ones(100 - i).sum()

    with pytest.raises(ValueError, match="negative dimensions"):
        zy.compile(f)(X.copy())
