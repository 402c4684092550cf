"""Tables, graphs, bits and searches."""

import jax
import jax.numpy as jnp
from jax import lax


def floyd_warshall(path):
    return lax.fori_loop(0, len(path), lambda k, p: jnp.minimum(p, p[:, k, None] + p[k]), path)


def dijkstra(lengths):
    def visit(_, state):
        distance, done = state
        u = jnp.argmin(jnp.where(done, jnp.inf, distance))
        return jnp.minimum(distance, distance[u] + lengths[u]), done.at[u].set(True)

    n = len(lengths)
    return lax.fori_loop(0, n, visit, (jnp.full(n, jnp.inf).at[0].set(0), jnp.zeros(n, bool)))[0]


def crc16(data, polynomial=0x8408):
    def absorb(crc, bits):
        for _ in range(8):
            crc, bits = (crc >> 1) ^ jnp.where((crc ^ bits) & 1, polynomial, 0), bits >> 1
        return crc, None

    crc = ~lax.scan(absorb, jnp.int32(0xFFFF), data.astype(jnp.int32))[0] & 0xFFFF
    return ((crc << 8) | (crc >> 8)) & 0xFFFF


def edit_distance(s, t):
    """By antidiagonals, whose cells are independent."""
    n, m = len(s), len(t)
    backwards = jnp.pad(t[::-1], n)

    def advance(d, diagonals):
        older, old = diagonals
        cost = s != lax.dynamic_slice_in_dim(backwards, n + m + 1 - d, n)
        cells = jnp.minimum(jnp.minimum(old[:-1], old[1:]) + 1, older[:-1] + cost)
        return old, jnp.concatenate([old[:1] + 1, cells])

    far = jnp.full(n + 1, n + m, jnp.int32)
    return lax.fori_loop(1, n + m + 1, advance, (far, far.at[0].set(0)))[1][n]


def nussinov(bases):
    """By diagonals, whose cells are independent."""
    n = len(bases)
    i = jnp.arange(n)

    def fill(span, table):
        j = i + span
        is_between = (i[:, None] <= i) & (i < j[:, None])
        splits = table + jnp.roll(table, (-1, -span), (0, 1)).T
        paired = table[i + 1, j - 1] + ((span > 1) & (bases + bases[j] == 3))
        best = jnp.maximum(jnp.where(is_between, splits, 0).max(axis=1), paired)
        return table.at[i, j].set(best, mode="drop", unique_indices=True)

    return lax.fori_loop(1, n, fill, jnp.zeros((n, n), jnp.int32))


def knapsack(weights, values, capacity):
    def offer(best, item):
        weight, value = item
        fits = jnp.arange(capacity + 1) >= weight
        return jnp.where(fits, jnp.maximum(best, jnp.roll(best, weight) + value), best), None

    return lax.scan(offer, jnp.zeros(capacity + 1), (weights, values))[0][capacity]


def insertion_sort(a):
    places = jnp.arange(len(a))

    def insert(i, a):
        before = jnp.concatenate([jnp.array([-jnp.inf]), a[:-1]])
        return jnp.where(places <= i, jnp.maximum(before, jnp.minimum(a, a[i])), a)

    return lax.fori_loop(1, len(a), insert, a)


def viterbi(transition, emission, seen):
    def advance(score, emitted):
        candidates = score[:, None] + transition
        return candidates.max(axis=0) + emitted, candidates.argmax(axis=0)

    emitted = emission.T[seen]
    score, back = lax.scan(advance, emitted[0], emitted[1:])
    first, rest = lax.scan(lambda at, row: (row[at], at), score.argmax(), back, reverse=True)
    return jnp.append(first, rest)


def k_means(points, k):
    def improve(state):
        centres = state[1]
        labels = jnp.argmin(((points[:, None] - centres) ** 2).sum(-1), axis=1)
        totals = jax.ops.segment_sum(points, labels, k)
        return centres, totals / jnp.bincount(labels, length=k)[:, None], labels

    start = jnp.full_like(points[:k], jnp.inf), points[:k], jnp.zeros(len(points), int)
    centres, _, labels = lax.while_loop(lambda s: ~jnp.allclose(s[1], s[0]), improve, start)
    return centres, labels
