"""Factorisations, solvers and products, from rows, columns and growing slices."""

import numpy as np

from benchmarks.kernels.registry import kernel, positive_definite


def matrix(rng, n):
    return (positive_definite(rng, n),)


def system(rng, n):
    return positive_definite(rng, n), rng.random(n)


def matrices(rng, n):
    return 1.5, 1.2, rng.random((n, n)), rng.random((n, n + 3)), rng.random((n, n + 3))


@kernel(matrix, small=(20,), realistic=(200,))
def lu(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, a.shape[0]):
            a[i, j] -= a[i, :i] @ a[:i, j]


@kernel(lambda rng, n: (rng.normal(size=(n, n)), rng.random(n)), small=(30,), realistic=(300,))
def gaussian_elimination(a, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            b[k], b[pivot] = b[pivot], b[k]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(n)
    for k in range(n - 1, -1, -1):
        x[k] = (b[k] - np.dot(a[k, k + 1 :], x[k + 1 :])) / a[k, k]
    return x


@kernel(matrix, small=(20,), realistic=(300,))
def cholesky(a):
    a[0, 0] = np.sqrt(a[0, 0])
    for i in range(1, a.shape[0]):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] -= np.dot(a[i, :i], a[i, :i])
        a[i, i] = np.sqrt(a[i, i])


@kernel(system, small=(60,), realistic=(2000,))
def triangular_solve(lower, b):
    x = np.empty_like(b)
    for i in range(x.shape[0]):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@kernel(
    lambda rng, n: (rng.random((4, n)) + 3 * np.eye(4, 1, -1),), (60,), (100_000,), is_scalar=True
)
def thomas(rows):
    below, diagonal, above, b = rows
    n = len(b)
    for i in range(1, n):
        w = below[i] / diagonal[i - 1]
        diagonal[i] -= w * above[i - 1]
        b[i] -= w * b[i - 1]
    x = np.empty(n)
    x[-1] = b[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (b[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


@kernel(lambda rng, n: (0.5 / np.arange(1, n + 1),), small=(40,), realistic=(2000,))
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@kernel(lambda rng, n: (rng.normal(size=(2 * n, n)),), small=(20,), realistic=(150,))
def gram_schmidt(a):
    q = np.zeros_like(a)
    r = np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@kernel(lambda rng, n: (rng.normal(size=(n + 5, n)),), small=(30,), realistic=(200,))
def householder(a):
    for k in range(a.shape[1]):
        v = a[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * np.outer(v, v @ a[k:, k:])


@kernel(lambda rng, n: matrices(rng, n)[:4], small=(16,), realistic=(150,))
def syrk(alpha, beta, c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


@kernel(lambda rng, n: matrices(rng, n)[1:4], small=(16,), realistic=(150,))
def trmm(alpha, a, b):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    b *= alpha


@kernel(matrices, small=(16,), realistic=(120,))
def symm(alpha, beta, a, b, c):
    sums = np.empty((c.shape[1],), dtype=c.dtype)
    c *= beta
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[:i, j] += alpha * b[i, j] * a[i, :i]
            sums[j] = b[:i, j] @ a[i, :i]
        c[i, :] += alpha * b[i, :] * a[i, i] + alpha * sums


@kernel(lambda rng, n: (rng.random((n + 20, n)),), small=(90,), realistic=(500,))
def covariance(data):
    count, m = data.shape
    data -= np.mean(data, axis=0)
    cov = np.zeros((m, m), dtype=data.dtype)
    for i in range(m):
        cov[i:m, i] = cov[i, i:m] = data[:, i] @ data[:, i:m] / (count - 1.0)
    return cov


@kernel(system, small=(30,), realistic=(1500,))
def conjugate_gradients(a, b):
    x = np.zeros(len(b))
    r = b - a @ x
    p = r.copy()
    old = r @ r
    for _ in range(len(b)):
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-10:
            return x
        p = r + (new / old) * p
        old = new
    raise RuntimeError("no convergence")


def sparse(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 20, n))]).astype(np.uint32)
    columns = rng.integers(0, n, starts[-1], np.uint32)
    return starts, columns, rng.random(len(columns)), rng.random(n)


@kernel(sparse, small=(60,), realistic=(4000,))
def csr_by_rows(starts, columns, values, x):
    y = np.empty(starts.size - 1, values.dtype)
    for i in range(starts.size - 1):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


@kernel(sparse, small=(60,), realistic=(20_000,), is_scalar=True)
def csr_by_elements(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y
