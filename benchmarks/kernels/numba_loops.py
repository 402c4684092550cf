"""The kernels whose source Numba refuses, in what it accepts. On one thread `prange` is `range`."""

import numpy as np
from numba import prange

from benchmarks.kernels.physics import escape_time


def floyd_warshall(path):
    for k in range(len(path)):
        through = path[k].copy()
        for i in prange(len(path)):
            row, first = path[i], path[i, k]
            for j in range(len(row)):
                row[j] = min(row[j], np.int32(first + through[j]))


def dijkstra(lengths):
    n = len(lengths)
    distance, done = np.full(n, np.inf), np.zeros(n, np.bool_)
    distance[0] = 0
    for _ in range(n):
        u, nearest = 0, np.inf
        for v in range(n):
            if distance[v] < nearest and not done[v]:
                u, nearest = v, distance[v]
        done[u] = True
        for v in range(n):
            distance[v] = min(distance[v], nearest + lengths[u, v])
    return distance


def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):  # noqa: B905
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


def viterbi(transition, emission, seen):
    steps, states = len(seen), len(transition)
    back = np.zeros((steps, states), np.int64)
    score, new = emission[:, seen[0]].copy(), np.empty(states)
    for t in range(1, steps):
        for j in range(states):
            source, best = 0, -np.inf
            for i in range(states):
                if score[i] + transition[i, j] > best:
                    source, best = i, score[i] + transition[i, j]
            back[t, j], new[j] = source, best + emission[j, seen[t]]
        score, new = new, score
    path = np.empty(steps, np.int64)
    path[-1] = score.argmax()
    for t in range(steps - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path


def _label(points, centres, labels):
    for i in prange(len(points)):
        label, least = 0, np.inf
        for j in range(len(centres)):
            squared = 0.0
            for axis in range(points.shape[1]):
                squared += (points[i, axis] - centres[j, axis]) ** 2
            if squared < least:
                label, least = j, squared
        labels[i] = label


def k_means(points, k):
    centres, labels = points[:k].copy(), np.empty(len(points), np.int64)
    while True:
        _label(points, centres, labels)
        moved, counts = np.zeros_like(centres), np.zeros((k, 1))
        for i, label in enumerate(labels):
            counts[label, 0] += 1
            for axis in range(points.shape[1]):
                moved[label, axis] += points[i, axis]
        moved /= counts
        if np.allclose(moved, centres):
            return centres, labels
        centres = moved


def _eliminate_below(a, b, k):
    for i in prange(k + 1, len(b)):
        factor, row, pivot_row = a[i, k] / a[k, k], a[i, k:], a[k, k:]
        for j in range(len(row)):
            row[j] -= factor * pivot_row[j]
        b[i] -= factor * b[k]


def gaussian_elimination(a, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        for j in range(n):
            a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
        b[k], b[pivot] = b[pivot], b[k]
        _eliminate_below(a, b, k)
    x = np.zeros(n)
    for k in range(n - 1, -1, -1):
        x[k] = (b[k] - np.dot(a[k, k + 1 :], x[k + 1 :])) / a[k, k]
    return x


def covariance(data):
    count, m = data.shape
    data -= data.sum(axis=0) / count
    columns, cov = data.T.copy(), np.zeros((m, m))
    for i in range(m):
        products = columns[i:] @ columns[i]
        for j in range(i, m):
            cov[j, i] = cov[i, j] = products[j - i] / (count - 1.0)
    return cov


def _accelerate(position, mass, acceleration):
    """Returns the potential energy."""
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    potential = 0.0
    for i in prange(len(x)):
        ax = ay = az = own = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            squared = dx * dx + dy * dy + dz * dz
            pull = mass[j, 0] / ((squared + 0.1**2) * np.sqrt(squared + 0.1**2))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
            own += mass[j, 0] / np.sqrt(squared) if j > i else 0.0
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az
        potential += -mass[i, 0] * own
    return potential


def n_body(position, velocity, mass, steps, dt):
    velocity -= (mass * velocity).sum(axis=0) / mass.sum()
    acceleration, energies = np.empty_like(position), np.empty(steps + 1)
    energies[0] = _accelerate(position, mass, acceleration) + 0.5 * np.sum(mass * velocity**2)
    for i in range(steps):
        velocity += acceleration * dt / 2.0
        position += velocity * dt
        potential = _accelerate(position, mass, acceleration)
        velocity += acceleration * dt / 2.0
        energies[i + 1] = potential + 0.5 * np.sum(mass * velocity**2)
    return energies


def mandelbrot_by_masks(xs, ys, most_steps):
    counts = np.empty((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            z, n = 0j, 0
            while n < most_steps and z.real * z.real + z.imag * z.imag < 4:
                z, n = z * z + complex(xs[j], ys[i]), n + 1
            counts[i, j] = 0 if n == most_steps else n - 1
    return counts


def mandelbrot_by_points(xs, ys, most_steps):
    counts = np.empty((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j, x in enumerate(xs):
            counts[i, j] = escape_time(complex(x, ys[i]), most_steps)
    return counts


def stockham_fft(x, radix, stages):
    dft = np.empty((radix, radix), np.complex128)
    for row, column in np.ndindex(radix, radix):
        dft[row, column] = np.exp(-2.0j * np.pi * row * column / radix)
    y, twiddled = x.copy(), np.empty_like(x)
    for i in range(stages):
        done, left = radix**i, radix ** (stages - i - 1)
        source, target = y.reshape(done, radix, left), twiddled.reshape(radix, done, left)
        for row, column in np.ndindex(radix, done):
            twiddle = np.exp(-2.0j * np.pi * row * column / (done * radix))
            for k in range(left):
                target[row, column, k] = twiddle * source[column, row, k]
        np.dot(dft, twiddled.reshape(radix, done * left), y.reshape(radix, done * left))
    return y


def _implicit_columns(u, v, a, d):
    """Solves down the inner columns of `v`, with ones at both ends."""
    n = len(u)
    p, q = np.zeros(n), np.ones((n, n))
    for j in range(1, n - 1):
        pivot = a * p[j - 1] + 1 - 2 * a
        p[j] = -a / pivot
        for i in range(1, n - 1):
            source = -d * u[j, i - 1] + (1 + 2 * d) * u[j, i] - d * u[j, i + 1]
            q[j, i] = (source - a * q[j - 1, i]) / pivot
    v[0, 1:-1] = v[-1, 1:-1] = 1.0
    for j in range(n - 2, 0, -1):
        for i in range(1, n - 1):
            v[j, i] = p[j] * v[j + 1, i] + q[j, i]


def adi(steps, u):
    a, v = -(len(u) ** 2) / steps, np.ones_like(u)
    for _ in range(steps):
        _implicit_columns(u, v, a, a / 2)
        _implicit_columns(v.T, u.T, a / 2, a)


def _live(old, new):
    """Both have a border, which wraps round. Returns the population."""
    n, m = old.shape
    for i in range(n):
        old[i, 0], old[i, -1] = old[i, -2], old[i, 1]
    for j in range(m):
        old[0, j], old[-1, j] = old[-2, j], old[1, j]
    population = 0
    for i in prange(n - 2):
        above, row, below, count = old[i], old[i + 1], old[i + 2], 0
        for j in range(m - 2):
            neighbours = above[j] + above[j + 1] + above[j + 2] + row[j] + row[j + 2]
            neighbours += below[j] + below[j + 1] + below[j + 2]
            new[i + 1, j + 1] = is_alive = np.uint8(neighbours | row[j + 1]) == 3
            count += is_alive
        population += count
    return population


def game_of_life(steps, noise):
    old = np.zeros((noise.shape[0] + 2, noise.shape[1] + 2), np.uint8)
    for i, j in np.ndindex(noise.shape):
        old[i + 1, j + 1] = noise[i, j] < 0.4
    new, population = old.copy(), np.zeros(steps, np.int64)
    for t in range(steps):
        population[t] = _live(old, new)
        old, new = new, old
    return old[1:-1, 1:-1] == 1, population


def binned_means(values, places):
    totals, counts = np.zeros(100), np.zeros(100)
    for i, value in enumerate(values):
        index = int(places[i] * 100)
        totals[index] += value
        counts[index] += 1
    return totals / counts


def mlp(x, w1, b1, w2, b2, w3, b3):
    x = np.maximum(x @ w1 + b1, np.float32(0))
    x = np.maximum(x @ w2 + b2, np.float32(0)) @ w3 + b3
    for row in x:
        np.exp(row - row.max(), row)
        row /= row.sum()
    return x
