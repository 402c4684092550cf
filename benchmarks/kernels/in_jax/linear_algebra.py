"""Factorisations, solvers and products, with masks in the place of growing slices."""

import jax
import jax.numpy as jnp
from jax import lax


def lu(a):
    index = jnp.arange(len(a))

    def finish(k, a):
        a = a.at[k].add(-jnp.where(index >= k, jnp.where(index < k, a[k], 0) @ a, 0))
        column = (a[:, k] - a @ jnp.where(index < k, a[:, k], 0)) / a[k, k]
        return a.at[:, k].set(jnp.where(index > k, column, a[:, k]))

    return lax.fori_loop(0, len(a), finish, a)


def gaussian_elimination(a, b):
    n = len(b)
    index = jnp.arange(n)

    def eliminate(k, system):
        pair = jnp.array([k, jnp.argmax(jnp.where(index >= k, jnp.abs(system[0][:, k]), -1))])
        a, b = (x.at[pair].set(x[pair[::-1]]) for x in system)
        factors = jnp.where(index > k, a[:, k] / a[k, k], 0)
        return a - jnp.outer(factors, jnp.where(index >= k, a[k], 0)), b - factors * b[k]

    a, b = lax.fori_loop(0, n - 1, eliminate, (a, b))
    return _substituted(a, b, reverse=True), a, b


def cholesky(a):
    index = jnp.arange(len(a))

    def finish(j, a):
        column = a[:, j] - a @ jnp.where(index < j, a[j], 0)
        return a.at[:, j].set(jnp.where(index >= j, column / jnp.sqrt(column[j]), a[:, j]))

    return lax.fori_loop(0, len(a), finish, a)


def _substituted(a, b, reverse):
    """The unknowns still to come are zero, so a row needs no mask."""

    def solve(x, i):
        return x.at[i].set((b[i] - a[i] @ x) / a[i, i]), None

    return lax.scan(solve, jnp.zeros_like(b), jnp.arange(len(b)), reverse=reverse)[0]


def triangular_solve(lower, b):
    return _substituted(lower, b, reverse=False)


def thomas(rows):
    def eliminate(last, row):
        below, diagonal, above, b = row
        w = below / last[0]
        return ((diagonal - w * above, b - w * last[1]),) * 2

    def substitute(x, row):
        diagonal, above, b = row
        return ((b - above * x) / diagonal,) * 2

    below, diagonal, above, b = rows
    first = diagonal[0], b[0]
    rest = lax.scan(eliminate, first, (below[1:], diagonal[1:], above[:-1], b[1:]))[1]
    diagonal, b = map(jnp.append, first, rest)
    x = lax.scan(substitute, 0.0, (diagonal, above, b), reverse=True)[1]
    return x, jnp.stack([below, diagonal, above, b])


def durbin(r):
    def extend(k, state):
        y, alpha, beta = state
        beta *= 1.0 - alpha * alpha
        flipped = jnp.roll(y[::-1], k)  # It is zero from `k` on, as `y` is.
        alpha = -(r[k] + r @ flipped) / beta
        return (y + alpha * flipped).at[k].set(alpha), alpha, beta

    return lax.fori_loop(1, len(r), extend, (jnp.zeros_like(r).at[0].set(-r[0]), -r[0], 1.0))[0]


def gram_schmidt(a):
    index = jnp.arange(a.shape[1])

    def project(columns, k):
        norm = jnp.linalg.norm(columns[k])
        q = columns[k] / norm
        r = jnp.where(index > k, columns @ q, 0)
        return columns - jnp.outer(r, q), (q, r.at[k].set(norm))

    columns, (q, r) = lax.scan(project, a.T, index)
    return q.T, r, columns.T


def householder(a):
    rows, columns = map(jnp.arange, a.shape)

    def reflect(k, a):
        v = jnp.where(rows >= k, a[:, k], 0)
        v = v.at[k].add(jnp.copysign(jnp.linalg.norm(v), v[k]))
        v /= jnp.linalg.norm(v)
        return a - 2 * jnp.outer(v, jnp.where(columns >= k, v @ a, 0))

    return lax.fori_loop(0, a.shape[1], reflect, a)


def syrk(alpha, beta, c, a):
    return jnp.where(jnp.tri(len(c), dtype=bool), beta * c + alpha * (a @ a.T), c)


def trmm(alpha, a, b):
    return alpha * (b + jnp.tril(a, -1).T @ b)


def symm(alpha, beta, a, b, c):
    return beta * c + alpha * (jnp.where(jnp.tri(len(a), dtype=bool), a, a.T) @ b)


def covariance(data):
    data -= data.mean(axis=0)
    return data.T @ data / (len(data) - 1.0), data


def conjugate_gradients(a, b):
    def improve(state):
        x, r, p, old = state
        ap = a @ p
        alpha = old / (p @ ap)
        r -= alpha * ap
        new = r @ r
        return x + alpha * p, r, r + (new / old) * p, new

    start = jnp.zeros_like(b), b, b, b @ b
    return lax.while_loop(lambda state: jnp.sqrt(state[3]) >= 1e-10, improve, start)[0]


def csr_by_rows(starts, columns, values, x):
    rows = jnp.cumsum(jnp.zeros(len(values), jnp.int32).at[starts[1:]].add(1, mode="drop"))
    return jax.ops.segment_sum(values * x[columns], rows, len(starts) - 1, indices_are_sorted=True)


csr_by_elements = csr_by_rows
