"""Time steps and sweeps over grids."""

import jax.numpy as jnp
from jax import lax

from benchmarks.kernels.stencils import diffused


def _alternated(sweep, a, b, rounds):
    """`sweep(old, new)` from `a` to `b` and back. With two arrays, XLA writes each in place."""

    def there_and_back(_, pair):
        b = sweep(*pair)
        return sweep(b, pair[0]), b

    return lax.fori_loop(0, rounds, there_and_back, (a, b))


def jacobi_1d(steps, a, b):
    def sweep(old, new):
        return new.at[1:-1].set(0.33333 * (old[:-2] + old[1:-1] + old[2:]))

    return _alternated(sweep, a, b, steps - 1)


def jacobi_2d(steps, u):
    def sweep(u, new):
        mean = 0.25 * (u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])
        return new.at[1:-1, 1:-1].set(mean)

    u, new = _alternated(sweep, u, u, steps // 2)
    return sweep(u, new) if steps % 2 else u, u


def gauss_seidel(steps, a):
    def sweep_row(i, a):
        above, row, below = lax.dynamic_slice_in_dim(a, i - 1, 3)
        both = above + below
        known = row[1:-1] + row[2:] + both[:-2] + both[1:-1] + both[2:]
        new = lax.scan(lambda left, x: ((x + left) / 9.0,) * 2, row[0], known)[1]
        return lax.dynamic_update_slice(a, new[None], (i, 1))

    return lax.fori_loop(0, steps - 1, lambda _, a: lax.fori_loop(1, len(a) - 1, sweep_row, a), a)


def over_relaxation(most_sweeps, u, f):
    def relax(left, cell):
        old, known = cell
        return (old + 1.7 * ((known + left) / 4 - old),) * 2

    def sweep_row(i, u):
        above, row, below = lax.dynamic_slice_in_dim(u, i - 1, 3)
        known = (above + below - f[i])[1:-1] + row[2:]
        new = lax.scan(relax, row[0], (row[1:-1], known))[1]
        return lax.dynamic_update_slice(u, new[None], (i, 1))

    def sweep(state):
        _, count, old = state
        new = lax.fori_loop(1, len(old) - 1, sweep_row, old)
        return jnp.abs(new - old).max(), count + 1, new

    def goes_on(state):
        return (state[0] >= 1e-4) & (state[1] < most_sweeps - 1)

    return lax.while_loop(goes_on, sweep, (1.0, -1, u))[1:]


def _implicit_columns(u, a, d):
    """Solves down the inner columns, with ones at both ends."""

    def eliminate(last, source):
        pivot = a * last[0] + 1 - 2 * a
        return ((-a / pivot, (source - a * last[1]) / pivot),) * 2

    sources = -d * u[1:-1, :-2] + (1 + 2 * d) * u[1:-1, 1:-1] - d * u[1:-1, 2:]
    ones = jnp.ones(len(u) - 2)
    factors = lax.scan(eliminate, (0.0, ones), sources)[1]
    inner = lax.scan(lambda x, pq: (pq[0] * x + pq[1],) * 2, ones, factors, reverse=True)[1]
    return jnp.pad(inner, 1, constant_values=1.0)


def adi(steps, u):
    a = -(len(u) ** 2) / steps

    def advance(_, u):
        v = _implicit_columns(u, a, a / 2)
        return u.at[1:-1].set(_implicit_columns(v.T, a / 2, a).T[1:-1])

    return lax.fori_loop(0, steps, advance, u)


def heat_3d(steps, a, b):
    def sweep(old, new):
        return new.at[1:-1, 1:-1, 1:-1].set(diffused(old))

    return _alternated(sweep, a, b, steps - 1)


def fdtd(ex, ey, hz, source):
    def advance(fields, pulse):
        ex, ey, hz = fields
        ey = jnp.concatenate([jnp.full_like(ey[:1], pulse), ey[1:] - 0.5 * (hz[1:] - hz[:-1])])
        ex -= jnp.pad(0.5 * (hz[:, 1:] - hz[:, :-1]), ((0, 0), (1, 0)))
        hz -= jnp.pad(0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]), (0, 1))
        return (ex, ey, hz), None

    return lax.scan(advance, (ex, ey, hz), source)[0]


def game_of_life(steps, noise):
    def advance(alive, _):
        cells, (n, m) = jnp.pad(alive.astype(jnp.int8), 1, mode="wrap"), alive.shape
        shifts = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
        neighbours = sum(cells[i : i + n, j : j + m] for i, j in shifts)
        alive = (neighbours == 3) | (alive & (neighbours == 2))
        return alive, jnp.count_nonzero(alive)

    return lax.scan(advance, noise < 0.4, length=steps)


def wave(steps, u):
    def advance(_, state):
        before, u, after = state
        return u, after.at[1:-1].set(2 * u[1:-1] - before[1:-1] + 0.25 * jnp.diff(u, 2)), before

    def ten_steps(state, _):
        state = advance(0, state)
        # Three steps bring the arrays back to their places, so XLA need not copy them.
        return lax.fori_loop(0, 9, advance, state, unroll=3), state[1]

    state, snapshots = lax.scan(ten_steps, (u, u, jnp.zeros_like(u)), length=steps // 10)
    return snapshots, state[(1 - steps) % 3]
