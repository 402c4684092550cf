"""The kernels that Numba accepts but that have independent steps, as loops with `prange`.

Inner loops count from 0, since Numba does not vectorise where an index may be negative.
"""

import numpy as np
from numba import prange

from benchmarks.kernels.signals import deriche_weights


def _project_out(columns, q, r, k):
    for j in prange(k + 1, len(columns)):
        column, product = columns[j], 0.0
        for i in range(len(q)):
            product += q[i] * column[i]
        for i in range(len(q)):
            column[i] -= q[i] * product
        r[j] = product


def gram_schmidt(a):
    columns = a.T.copy()
    q, r = np.zeros_like(columns), np.zeros((len(columns), len(columns)))
    for k in range(len(columns)):
        r[k, k] = np.linalg.norm(columns[k])
        np.divide(columns[k], r[k, k], q[k])
        _project_out(columns, q[k], r[k], k)
    for i, j in np.ndindex(a.shape):
        a[i, j] = columns[j, i]
    return q.T, r


def syrk(alpha, beta, c, a):
    for i in prange(len(a)):
        for j in range(i + 1):
            product = 0.0
            for k in range(a.shape[1]):
                product += a[i, k] * a[j, k]
            c[i, j] = beta * c[i, j] + alpha * product


def trmm(alpha, a, b):
    old = b.copy()
    for i in prange(len(b)):
        for k in range(i + 1, len(b)):
            factor = a[k, i]
            for j in range(b.shape[1]):
                b[i, j] += factor * old[k, j]
        for j in range(b.shape[1]):
            b[i, j] *= alpha


def symm(alpha, beta, a, b, c):
    for i in prange(len(c)):
        for j in range(c.shape[1]):
            c[i, j] *= beta
        for k in range(len(c)):
            factor = alpha * (a[i, k] if k < i else a[k, i])
            for j in range(c.shape[1]):
                c[i, j] += factor * b[k, j]


def csr_by_elements(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        product = 0.0
        for k in range(starts[i], starts[i + 1]):
            product += values[k] * x[columns[k]]
        y[i] = product
    return y


csr_by_rows = csr_by_elements


def _smoothed_and_transposed(image, alpha):
    a1, a2, a3, a4, b1, b2 = deriche_weights(alpha)
    n, m = image.shape
    out = np.empty((m, n))
    for i in prange(n):
        forwards = np.empty(m)
        x1 = y1 = y2 = 0.0
        for j in range(m):
            x1, y1, y2 = image[i, j], a1 * image[i, j] + a2 * x1 + b1 * y1 + b2 * y2, y1
            forwards[j] = y1
        x1 = x2 = y1 = y2 = 0.0
        for j in range(m - 1, -1, -1):
            x1, x2, y1, y2 = image[i, j], x1, a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2, y1
            out[j, i] = forwards[j] + y1
    return out


def deriche(image, alpha):
    return _smoothed_and_transposed(_smoothed_and_transposed(image, alpha), alpha)


def sliding_convolution(batch, weights):
    k, _, inputs, outputs = weights.shape
    height, width = batch.shape[1] - k + 1, batch.shape[2] - k + 1
    out = np.zeros((len(batch), height, width, outputs))
    for i in prange(height):
        for n, j, di, dj, c in np.ndindex(len(batch), width, k, k, inputs):
            x = batch[n, i + di, j + dj, c]
            for o in range(outputs):
                out[n, i, j, o] += x * weights[di, dj, c, o]
    return out


def radial_profile(data, radius, bins):
    largest, means = radius.max(), np.empty(bins)
    for i in prange(bins):
        inner, outer = largest * i / bins, largest * (i + 1) / bins
        summed, count = 0.0, 0
        for j in range(len(data)):
            x, is_inside = data[j], (inner <= radius[j]) & (radius[j] < outer)
            summed, count = summed + (x if is_inside else 0.0), count + is_inside
        means[i] = summed / count
    return means


def _average(u, new):
    for i in prange(len(u) - 2):
        above, row, below, out = u[i], u[i + 1], u[i + 2], new[i + 1]
        for j in range(len(row) - 2):
            out[j + 1] = 0.25 * (row[j] + row[j + 2] + below[j + 1] + above[j + 1])


def jacobi_2d(steps, u):
    new = u.copy()
    for _ in range(steps):
        _average(u, new)
        u, new = new, u
    return u


def _weigh_neighbours(u, out, own, each, shift):
    for i in prange(u.shape[0] - 2):
        for j in range(u.shape[1] - 2):
            row, target = u[i + 1, j + 1], out[i + shift, j + shift, shift:]
            a, b, c, d = u[i, j + 1], u[i + 2, j + 1], u[i + 1, j], u[i + 1, j + 2]
            for k in range(len(row) - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + row[k] + row[k + 2]
                target[k] = own * row[k + 1] + each * around


def heat_3d(steps, a, b):
    for _ in range(1, steps):
        _weigh_neighbours(a, b, 0.25, 0.125, 1)
        _weigh_neighbours(b, a, 0.25, 0.125, 1)


def stencil_3d(u):
    out = np.empty((u.shape[0] - 2, u.shape[1] - 2, u.shape[2] - 2))
    _weigh_neighbours(u, out, -6.0, 1.0, 0)
    return out


def fdtd(ex, ey, hz, source):
    n, m = hz.shape
    for t in range(len(source)):
        for i in prange(n):
            above = hz[max(np.int64(i) - 1, 0)]
            for j in range(m):
                ey[i, j] = ey[i, j] - 0.5 * (hz[i, j] - above[j]) if i else source[t]
            for j in range(m - 1):
                ex[i, j + 1] -= 0.5 * (hz[i, j + 1] - hz[i, j])
        for i in prange(n - 1):
            for j in range(m - 1):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


def add(a, b):
    out = np.empty_like(a)
    for i in prange(len(a)):
        out[i] = a[i] + b[i]
    return out


def total(x):
    summed = 0.0
    for i in prange(len(x)):
        summed += x[i]
    return summed


def plus_transpose(a):
    out = np.empty_like(a)
    for i in prange(len(a)):
        for j in range(len(a)):
            out[i, j] = a[i, j] + a[j, i]
    return out
