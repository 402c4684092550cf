"""Particles, fractals and flows."""

import jax.numpy as jnp
from jax import lax

from benchmarks.kernels.physics import across, neighbours, rate, upward


def _offsets(position):
    offsets = [x - x[:, None] for x in position.T]
    return offsets, sum(d**2 for d in offsets)


def _accelerations(position, mass):
    offsets, squared = _offsets(position)
    inverse_cube = lax.rsqrt(squared + 0.1**2) ** 3
    return jnp.hstack([(d * inverse_cube) @ mass for d in offsets])


def _energy(position, velocity, mass):
    potentials = jnp.triu(mass * mass.T * lax.rsqrt(_offsets(position)[1]), 1)
    return 0.5 * jnp.sum(mass * velocity**2) - jnp.sum(potentials)


def n_body(position, velocity, mass, steps, dt):
    def leap(state, _):
        position, velocity, acceleration = state
        velocity += acceleration * dt / 2.0
        position += velocity * dt
        acceleration = _accelerations(position, mass)
        velocity += acceleration * dt / 2.0
        return (position, velocity, acceleration), _energy(position, velocity, mass)

    velocity -= jnp.mean(mass * velocity, axis=0) / jnp.mean(mass)
    start = position, velocity, _accelerations(position, mass)
    last, energies = lax.scan(leap, start, length=steps)
    return jnp.append(_energy(position, velocity, mass), energies), *last[:2]


def _steps_inside(xs, ys, most_steps, is_inside):
    def advance(_, state):
        z, counts = state
        inside = is_inside(z.real**2 + z.imag**2)
        return jnp.where(inside, z * z + c, z), counts + inside

    c = xs + ys[:, None] * 1j
    return lax.fori_loop(0, most_steps, advance, (0 * c, jnp.zeros(c.shape, jnp.int32)))[1]


def mandelbrot_by_masks(xs, ys, most_steps):
    counts = _steps_inside(xs, ys, most_steps, lambda squared: squared < 4)
    return jnp.where(counts == most_steps, 0, counts - 1)


def mandelbrot_by_points(xs, ys, most_steps):
    return _steps_inside(xs, ys, most_steps, lambda squared: squared <= 4)


def _pressure(p, u, v, h, dt):
    ux, uy, vx, vy = across(u, h), upward(u, h), across(v, h), upward(v, h)
    b = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2

    def relax(_, p):
        return jnp.pad((neighbours(p) - h**2 * b) / 4, 1, mode="edge").at[-1].set(0)

    return lax.fori_loop(0, 50, relax, p)


def cavity_flow(u, v, p, viscosity):
    h = 2 / (len(u) - 1)
    dt = 0.1 * h**2 / viscosity

    def advance(state):
        _, steps, un, vn, p = state
        p = _pressure(p, un, vn, h, dt)
        u = un.at[1:-1, 1:-1].add(dt * (rate(un, un, vn, h, viscosity) - across(p, h)))
        v = vn.at[1:-1, 1:-1].add(dt * (rate(vn, un, vn, h, viscosity) - upward(p, h)))
        u = u.at[-1].set(1)
        return jnp.sum(jnp.abs(u - un)) / jnp.sum(jnp.abs(u)), steps + 1, u, v, p

    return lax.while_loop(lambda state: state[0] > 1e-3, advance, (1.0, 0, u, v, p))[1:]


def ising(spins, chances):
    n = len(spins)

    def visit(left, site):
        spin, others, chance = site
        cost = 2 * spin * (others + left)
        return (jnp.where((cost <= 0) | (chance < jnp.exp(-0.4 * cost)), -spin, spin),) * 2

    def sweep_row(state, given):
        (flips, spins), (i, chance) = state, given
        old, vertical = spins[i], spins[(i + 1) % n] + spins[i - 1]
        left, new = lax.scan(visit, old[-1], (old[:-1], vertical[:-1] + old[1:], chance[:-1]))
        new = jnp.append(new, visit(left, (old[-1], vertical[-1] + new[0], chance[-1]))[0])
        return (flips + jnp.sum(new != old), spins.at[i].set(new)), None

    rows = jnp.tile(jnp.arange(n), len(chances))
    return lax.scan(sweep_row, (0, spins), (rows, chances.reshape(-1, n)))[0]


def runge_kutta(start, steps, h):
    def oscillator(state):
        x, v = state
        return jnp.array([v, (1 - x**2) * v - x])

    def advance(y, _):
        k1 = oscillator(y)
        k2 = oscillator(y + h / 2 * k1)
        k3 = oscillator(y + h / 2 * k2)
        k4 = oscillator(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return lax.scan(advance, start, length=steps + 1)[1]
