"""Time steps and sweeps over grids."""

import numpy as np

from benchmarks.kernels.registry import grids, kernel


@kernel(grids(2, 1), small=(30, 60), realistic=(10_000, 2000))
def jacobi_1d(steps, a, b):
    for _ in range(1, steps):
        b[1:-1] = 0.33333 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.33333 * (b[:-2] + b[1:-1] + b[2:])


@kernel(grids(1, 2), small=(12, 61), realistic=(300, 201))
def jacobi_2d(steps, u):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])
        u, new = new, u
    return u


@kernel(grids(1, 2), small=(14, 10), realistic=(100, 20), is_scalar=True)
def gauss_seidel(steps, a):
    n = a.shape[0]
    for _ in range(steps - 1):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, :-2] + a[i - 1, 1:-1] + a[i - 1, 2:] + a[i, 2:]
            a[i, 1:-1] += a[i + 1, :-2] + a[i + 1, 1:-1] + a[i + 1, 2:]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 9.0


@kernel(grids(2, 2), small=(12, 200), realistic=(40, 500), is_scalar=True)
def over_relaxation(most_sweeps, u, f):
    n, m = u.shape
    for sweep in range(most_sweeps):  # noqa: B007
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                mean = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j]) / 4
                step = 1.7 * (mean - u[i, j])
                u[i, j] += step
                change = max(change, abs(step))
        if change < 1e-4:
            break
    return sweep


@kernel(grids(1, 2), small=(14, 10), realistic=(200, 20))
def adi(steps, u):
    n = u.shape[0]
    v = np.empty(u.shape, dtype=u.dtype)
    p = np.empty(u.shape, dtype=u.dtype)
    q = np.empty(u.shape, dtype=u.dtype)
    a = c = -n * n / steps
    d = f = a / 2
    b, e = 1 - 2 * a, 1 - 2 * d
    for _ in range(1, steps + 1):
        v[0, 1 : n - 1] = 1.0
        p[1 : n - 1, 0] = 0.0
        q[1 : n - 1, 0] = v[0, 1 : n - 1]
        for j in range(1, n - 1):
            pivot = a * p[1 : n - 1, j - 1] + b
            p[1 : n - 1, j] = -c / pivot
            source = -d * u[j, 0 : n - 2] + (1 + 2 * d) * u[j, 1 : n - 1] - f * u[j, 2:n]
            q[1 : n - 1, j] = (source - a * q[1 : n - 1, j - 1]) / pivot
        v[n - 1, 1 : n - 1] = 1.0
        for j in range(n - 2, 0, -1):
            v[j, 1 : n - 1] = p[1 : n - 1, j] * v[j + 1, 1 : n - 1] + q[1 : n - 1, j]
        v[:, 0] = v[:, -1] = 1.0

        u[1 : n - 1, 0] = 1.0
        q[1 : n - 1, 0] = u[1 : n - 1, 0]
        for j in range(1, n - 1):
            pivot = d * p[1 : n - 1, j - 1] + e
            p[1 : n - 1, j] = -f / pivot
            source = -a * v[0 : n - 2, j] + (1 + 2 * a) * v[1 : n - 1, j] - c * v[2:n, j]
            q[1 : n - 1, j] = (source - d * q[1 : n - 1, j - 1]) / pivot
        u[1 : n - 1, n - 1] = 1.0
        for j in reversed(range(1, n - 1)):
            u[1 : n - 1, j] = p[1 : n - 1, j] * u[1 : n - 1, j + 1] + q[1 : n - 1, j]


def diffused(old):
    inner = old[1:-1, 1:-1, 1:-1]
    return (
        0.125 * (old[2:, 1:-1, 1:-1] - 2.0 * inner + old[:-2, 1:-1, 1:-1])
        + 0.125 * (old[1:-1, 2:, 1:-1] - 2.0 * inner + old[1:-1, :-2, 1:-1])
        + 0.125 * (old[1:-1, 1:-1, 2:] - 2.0 * inner + old[1:-1, 1:-1, :-2])
        + inner
    )


@kernel(grids(2, 3), small=(7, 20), realistic=(50, 50))
def heat_3d(steps, a, b):
    for _ in range(1, steps):
        b[1:-1, 1:-1, 1:-1] = diffused(a)
        a[1:-1, 1:-1, 1:-1] = diffused(b)


def fields(rng, n, steps):
    return *(rng.random((n, n + 3)) for _ in range(3)), rng.random(steps)


@kernel(fields, small=(10, 30), realistic=(300, 100))
def fdtd(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@kernel(grids(1, 2), small=(12, 40), realistic=(200, 100))
def game_of_life(steps, noise):
    alive = noise < 0.4
    population = np.zeros(steps, dtype=int)
    for t in range(steps):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        neighbours = sum(np.roll(alive, shift, (0, 1)) for shift in shifts)
        alive = (neighbours == 3) | (alive & (neighbours == 2))
        population[t] = np.count_nonzero(alive)
    return alive, population


@kernel(grids(1, 1), small=(30, 100), realistic=(2000, 5000))
def wave(steps, u):
    before, after = u.copy(), np.zeros_like(u)
    snapshots = np.empty((steps // 10, len(u)))
    for t in range(steps):
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + 0.25 * np.diff(u, 2)
        before, u, after = u, after, before
        if t % 10 == 0:
            snapshots[t // 10] = u
    return snapshots
