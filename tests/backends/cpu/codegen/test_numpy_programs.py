"""Programs as people write them, against plain NumPy."""

import numpy as np
import pytest
from support import processors

import zymase as zy

pytestmark = processors.MARKS


def shortest_paths(d, _):
    d[:] = abs(d)
    for k in range(len(d)):
        np.minimum(d, d[:, k, None] + d[k], out=d)
    return d.max(axis=1).argmin()


def elimination(a, b):
    for k in range(len(a) - 1):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]], b[[k, p]] = a[[p, k]], b[[p, k]]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :] -= np.outer(factors, a[k])
        b[k + 1 :] -= factors * b[k]
    for k in range(len(a) - 1, -1, -1):
        b[k] = (b[k] - a[k, k + 1 :] @ b[k + 1 :]) / a[k, k]


def waves(u, source):
    before = u.copy()
    for t in range(41):
        after = 2 * u - before + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u)
        after[t % len(u), ::2] += source[::2]
        before[:] = u
        u[:] = after
    return before


def life(a, _):
    cells = (a > 0.3).astype(np.uint8)
    for _ in range(23):
        p = np.pad(cells, 1, mode="wrap")
        count = np.lib.stride_tricks.sliding_window_view(p, (3, 3)).sum((2, 3)) - cells
        cells = ((count == 3) | (cells & (count == 2))).astype(np.uint8)
    return cells


def clusters(x, _):
    centres = x[:5].copy()
    for _ in range(20):
        labels = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        totals, counts = np.zeros_like(centres), np.zeros(5)
        np.add.at(totals, labels, x)
        np.add.at(counts, labels, 1)
        centres = totals / np.maximum(counts, 1)[:, None]
    return centres, labels


def viterbi(moves, scores):
    back, path = np.zeros(moves.shape, np.int16), np.zeros(len(moves), np.int32)
    for t in range(len(moves)):
        options = scores[:, None] + moves
        back[t], scores = options.argmax(0), options.max(0) + moves[t]
    path[-1] = scores.argmax()
    for t in range(len(moves) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def insertion_sort(a, _):
    for row in range(len(a)):
        for i in range(1, a.shape[1]):
            j = i
            while j > 0 and a[row, j - 1] > a[row, j]:
                a[row, j - 1], a[row, j] = a[row, j], a[row, j - 1]
                j -= 1


def warping(a, x):
    cost = np.full((len(x) + 1, len(x) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(x)):
        for j in range(max(0, i - 9), min(len(x), i + 9)):
            best = min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
            cost[i + 1, j + 1] = abs(x[i] - a[0, j]) + best
    return cost


def matrix_exponential(a, x):
    for _ in range(17):
        scale = 1.0
        while np.abs(a).sum(0).max() * scale > 0.5:
            scale /= 2
        a = a + (a * scale) @ (a.T * scale) - np.triu(a) * scale
        x = np.exp(1j * x).real + np.cumsum(a @ x)[::-1] * scale**2
    return a, x


def hashes(a, _):
    h = (a * 1e6).astype(np.int64).astype(np.uint32)
    for i in range(1, len(h)):
        h[i] = (h[i - 1, ::-1] ^ (h[i] << 13) ^ (h[i] >> 7)) * np.uint32(2654435761)
    return h % 1000, np.bincount((h & 15).ravel(), minlength=16)[:16]


PROGRAMS = [shortest_paths, elimination, waves, life, clusters, viterbi, insertion_sort, warping]


@pytest.mark.parametrize("program", [*PROGRAMS, matrix_exponential, hashes])
@pytest.mark.parametrize(("n", "cores"), [(37, 3), pytest.param(131, 2, marks=pytest.mark.slow)])
def test_results_and_arguments_are_numpys(program, n, cores):
    rng = np.random.default_rng(0)
    args = rng.normal(size=(n, n)), rng.normal(size=n)
    own, found, expected = [x.copy() for x in args], [], []
    with processors.generating(cores=cores), processors.low_thresholds(*["threads"] * (n < 100)):
        zy.tree_map(found.append, [zy.compile(program)(*own), *own])
    zy.tree_map(expected.append, [program(*args), *args])
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-10)
