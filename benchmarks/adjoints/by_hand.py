"""The value and the gradient of each problem, storing no more than the mathematics needs."""

import numpy as np


def gaussian_mixture(parameters, points):
    components, d = len(parameters), points.shape[1]
    constants, factors = parameters[:, 0, 0].copy(), parameters[:, 2:].copy()
    for k in range(components):
        for r in range(d):
            constants[k] += factors[k, r, r]
            factors[k, r, r] = np.exp(factors[k, r, r])
    total, slopes, terms = 0.0, np.zeros_like(parameters), np.empty(components)
    centred, ys = np.empty((components, d)), np.empty((components, d))
    for i in range(len(points)):
        largest = -np.inf
        for k in range(components):
            squared = 0.0
            for r in range(d):
                centred[k, r] = points[i, r] - parameters[k, 1, r]
                y = 0.0
                for c in range(r + 1):
                    y += factors[k, r, c] * centred[k, c]
                ys[k, r] = y
                squared += y * y
            terms[k] = constants[k] - 0.5 * squared
            largest = max(largest, terms[k])
        summed = 0.0
        for k in range(components):
            terms[k] = np.exp(terms[k] - largest)
            summed += terms[k]
        total += largest + np.log(summed)
        for k in range(components):
            share = terms[k] / summed
            slopes[k, 0, 0] += share
            for r in range(d):
                pull = share * ys[k, r]
                for c in range(r + 1):
                    slopes[k, 2 + r, c] -= pull * centred[k, c]
                    slopes[k, 1, c] += pull * factors[k, r, c]
    for k in range(components):
        for r in range(d):
            slopes[k, 2 + r, r] = slopes[k, 2 + r, r] * factors[k, r, r] + slopes[k, 0, 0]
    return total, slopes


def polynomial_fit(coefficients, xs, ys):
    total, slopes, powers = 0.0, np.zeros_like(coefficients), np.empty_like(coefficients)
    for i in range(len(xs)):
        residual, power = -ys[i], 1.0
        for j in range(len(coefficients)):
            powers[j] = power
            residual += coefficients[j] * power
            power *= xs[i]
        total += residual * residual
        for j in range(len(coefficients)):
            slopes[j] += 2 * residual * powers[j]
    return total, slopes


def spring_energy(positions, edges, lengths):
    total, slopes = 0.0, np.zeros_like(positions)
    for e in range(len(edges)):
        a, b = edges[e, 0], edges[e, 1]
        squared = 0.0
        for axis in range(3):
            squared += (positions[a, axis] - positions[b, axis]) ** 2
        distance = np.sqrt(squared)
        stretch = distance - lengths[e]
        if stretch > 0:
            total += 0.5 * stretch * stretch
            tension = stretch / distance
            for axis in range(3):
                pull = tension * (positions[a, axis] - positions[b, axis])
                slopes[a, axis] += pull
                slopes[b, axis] -= pull
    return total, slopes


def soft_alignment(s, t):
    n, m = len(s), len(t)
    table, shares = np.full((n + 1, m + 1), 1e9), np.empty((n, m, 3))
    table[0, 0] = 0.0
    for i in range(n):
        for j in range(m):
            a, b, c = table[i, j], table[i, j + 1], table[i + 1, j]
            least = min(a, b, c)
            a, b, c = np.exp(least - a), np.exp(least - b), np.exp(least - c)
            table[i + 1, j + 1] = (s[i] - t[j]) ** 2 + least - np.log(a + b + c)
            scale = 1 / (a + b + c)
            shares[i, j, 0], shares[i, j, 1], shares[i, j, 2] = a * scale, b * scale, c * scale
    slopes, adjoints = np.zeros(n), np.zeros((n + 1, m + 1))
    adjoints[n, m] = 1.0
    for i in range(n - 1, -1, -1):
        slope = 0.0
        for j in range(m - 1, -1, -1):
            adjoint = adjoints[i + 1, j + 1]
            slope += 2 * (s[i] - t[j]) * adjoint
            adjoints[i, j] += adjoint * shares[i, j, 0]
            adjoints[i, j + 1] += adjoint * shares[i, j, 1]
            adjoints[i + 1, j] += adjoint * shares[i, j, 2]
        slopes[i] = slope
    return table[n, m], slopes


def volatility(parameters, returns):
    floor, shock, memory = parameters
    total, variance, variances = 0.0, 1.0, np.empty_like(returns)
    for t in range(len(returns)):
        squared, variances[t] = returns[t] * returns[t], variance
        total += np.log(variance) + squared / variance
        variance = floor + shock * squared + memory * variance
    adjoint = by_floor = by_shock = by_memory = 0.0
    for t in range(len(returns) - 1, -1, -1):
        squared, variance = returns[t] * returns[t], variances[t]
        by_floor += adjoint
        by_shock += adjoint * squared
        by_memory += adjoint * variance
        adjoint = memory * adjoint + (variance - squared) / (variance * variance)
    return total, np.array([by_floor, by_shock, by_memory])
