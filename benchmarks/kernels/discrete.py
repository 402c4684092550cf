"""Tables, graphs, bits and searches."""

import numpy as np

from benchmarks.kernels.registry import kernel


def distances(rng, n):
    return (rng.integers(1, 1000, (n, n), np.int32),)


def words(rng, n):
    return rng.integers(0, 4, n, np.int32), rng.integers(0, 4, n + 5, np.int32)


@kernel(distances, small=(100,), realistic=(400,))
def floyd_warshall(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


@kernel(distances, small=(40,), realistic=(1500,))
def dijkstra(lengths):
    n = len(lengths)
    distance = np.full(n, np.inf)
    distance[0] = 0
    done = np.zeros(n, dtype=bool)
    while not done.all():
        u = np.argmin(np.where(done, np.inf, distance))
        done[u] = True
        through = distance[u] + lengths[u]
        shorter = through < distance
        distance[shorter] = through[shorter]
    return distance


@kernel(
    lambda rng, n: (rng.integers(0, 256, n, np.uint8),),
    small=(40,),
    realistic=(20_000,),
    is_scalar=True,
)
def crc16(data, polynomial=0x8408):
    crc = 0xFFFF
    for byte in data:
        bits = 0xFF & int(byte)
        for _ in range(8):
            if (crc & 1) ^ (bits & 1):
                crc = (crc >> 1) ^ polynomial
            else:
                crc >>= 1
            bits >>= 1
    crc = ~crc & 0xFFFF
    return ((crc << 8) | ((crc >> 8) & 0xFF)) & 0xFFFF


@kernel(words, small=(20,), realistic=(400,), is_scalar=True)
def edit_distance(s, t):
    table = np.zeros((len(s) + 1, len(t) + 1), dtype=np.int64)
    table[:, 0] = np.arange(len(s) + 1)
    table[0, :] = np.arange(len(t) + 1)
    for i, a in enumerate(s, 1):
        for j, b in enumerate(t, 1):
            cost = 0 if a == b else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def pairs(first, second):
    if first + second == 3:
        return 1
    return 0


@kernel(lambda rng, n: words(rng, n)[:1], small=(16,), realistic=(100,), is_scalar=True)
def nussinov(bases):
    n = len(bases)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            if j - 1 >= 0:
                table[i, j] = max(table[i, j], table[i, j - 1])
            if i + 1 < n:
                table[i, j] = max(table[i, j], table[i + 1, j])
            if j - 1 >= 0 and i + 1 < n:
                if i < j - 1:
                    table[i, j] = max(table[i, j], table[i + 1, j - 1] + pairs(bases[i], bases[j]))
                else:
                    table[i, j] = max(table[i, j], table[i + 1, j - 1])
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


def goods(rng, n):
    return rng.integers(1, 20, n), rng.random(n), 4 * n


@kernel(goods, small=(20,), realistic=(250,), is_scalar=True)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@kernel(lambda rng, n: (rng.random(n),), small=(40,), realistic=(1000,), is_scalar=True)
def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


def chain(rng, n):
    return np.log(rng.random((8, 8))), np.log(rng.random((8, 5))), rng.integers(0, 5, n)


@kernel(chain, small=(60,), realistic=(10_000,))
def viterbi(transition, emission, seen):
    steps, states = len(seen), len(transition)
    back = np.zeros((steps, states), dtype=int)
    score = emission[:, seen[0]]
    for t in range(1, steps):
        candidates = score[:, None] + transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[:, seen[t]]
    path = np.empty(steps, dtype=int)
    path[-1] = score.argmax()
    for t in reversed(range(steps - 1)):
        path[t] = back[t + 1, path[t + 1]]
    return path


@kernel(lambda rng, n: (rng.random((n, 2)), 5), small=(60,), realistic=(20_000,))
def k_means(points, k):
    centres = points[:k].copy()
    while True:
        labels = np.argmin(((points[:, None] - centres) ** 2).sum(-1), axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            return centres, labels
        centres = moved
