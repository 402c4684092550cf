"""Scalar loops in plain Python. Each is differentiated with respect to its first argument."""

import numpy as np

from benchmarks.kernels.registry import Kernel


def gaussian_mixture(parameters, points):
    """The log likelihood. A component has a log weight, a mean and a triangular factor.

    They are the rows of `parameters[k]`, of whose first only the first element counts. The factor
    is that of the precision, with logarithms on its diagonal.
    """
    components, d = len(parameters), points.shape[1]
    constants, scales = np.zeros(components), np.zeros((components, d))
    for k in range(components):
        constants[k] = parameters[k, 0, 0]
        for r in range(d):
            constants[k] += parameters[k, 2 + r, r]
            scales[k, r] = np.exp(parameters[k, 2 + r, r])
    total, terms = 0.0, np.zeros(components)
    for i in range(len(points)):
        for k in range(components):
            squared = 0.0
            for r in range(d):
                y = scales[k, r] * (points[i, r] - parameters[k, 1, r])
                for c in range(r):
                    y += parameters[k, 2 + r, c] * (points[i, c] - parameters[k, 1, c])
                squared += y * y
            terms[k] = constants[k] - 0.5 * squared
        largest = terms.max()
        total += largest + np.log(np.exp(terms - largest).sum())
    return total


def polynomial_fit(coefficients, xs, ys):
    """The sum of squared residuals, with the powers as a running product."""
    total = 0.0
    for i in range(len(xs)):
        residual, power = -ys[i], 1.0
        for j in range(len(coefficients)):
            residual += coefficients[j] * power
            power *= xs[i]
        total += residual * residual
    return total


def spring_energy(positions, edges, lengths):
    """It reads through a table of indices, so its adjoint scatters. A slack spring has none."""
    total = 0.0
    for e in range(len(edges)):
        a, b = edges[e, 0], edges[e, 1]
        squared = 0.0
        for axis in range(3):
            squared += (positions[a, axis] - positions[b, axis]) ** 2
        stretch = np.sqrt(squared) - lengths[e]
        if stretch > 0:
            total += 0.5 * stretch * stretch
    return total


def soft_alignment(s, t):
    """Soft dynamic time warping. A cell depends on three earlier ones, so the table is a tape."""
    table = np.full((len(s) + 1, len(t) + 1), 1e9)
    table[0, 0] = 0.0
    for i in range(len(s)):
        for j in range(len(t)):
            a, b, c = table[i, j], table[i, j + 1], table[i + 1, j]
            least = min(a, b, c)
            weight = np.exp(least - a) + np.exp(least - b) + np.exp(least - c)
            table[i + 1, j + 1] = (s[i] - t[j]) ** 2 + least - np.log(weight)
    return table[-1, -1]


def volatility(parameters, returns):
    """The negative log likelihood of GARCH(1, 1): one long chain through a scalar."""
    total, variance = 0.0, 1.0
    for t in range(len(returns)):
        squared = returns[t] * returns[t]
        total += np.log(variance) + squared / variance
        variance = parameters[0] + parameters[1] * squared + parameters[2] * variance
    return total


def _mixture(rng, points, components, d):
    return rng.normal(0, 0.3, (components, d + 2, d)), rng.normal(size=(points, d))


def _samples(rng, points, terms):
    return rng.normal(size=terms), rng.uniform(-1, 1, points), rng.normal(size=points)


def _springs(rng, edges, nodes):
    first = rng.integers(nodes, size=edges)
    ends = np.stack([first, (first + rng.integers(1, nodes, edges)) % nodes], axis=1)
    return rng.normal(size=(nodes, 3)), ends, rng.uniform(0, 3, edges)


def _series(rng, n, m):
    return rng.normal(size=n), rng.normal(size=m)


def _returns(rng, steps):
    return np.array([0.1, 0.15, 0.75]), rng.normal(size=steps)


PROBLEMS = [
    Kernel(gaussian_mixture, _mixture, (12, 3, 4), (1000, 25, 10)),
    Kernel(polynomial_fit, _samples, (30, 5), (16_000, 64)),
    Kernel(spring_energy, _springs, (40, 9), (200_000, 20_000)),
    Kernel(soft_alignment, _series, (9, 12), (300, 320)),
    Kernel(volatility, _returns, (50,), (200_000,)),
]
