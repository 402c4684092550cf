"""Particles, fractals and flows."""

import numpy as np

from benchmarks.kernels.registry import kernel


def accelerations(position, mass):
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inverse_cube = dx**2 + dy**2 + dz**2 + 0.1**2
    inverse_cube[inverse_cube > 0] = inverse_cube[inverse_cube > 0] ** -1.5
    return np.hstack([(d * inverse_cube) @ mass for d in (dx, dy, dz)])


def energy(position, velocity, mass):
    r = np.sqrt(np.sum((position[:, None] - position) ** 2, axis=-1))
    r[r > 0] = 1.0 / r[r > 0]
    return 0.5 * np.sum(mass * velocity**2) - np.sum(np.triu(mass * mass.T * r, 1))


def bodies(rng, n, steps):
    return rng.normal(size=(n, 3)), rng.normal(size=(n, 3)), np.full((n, 1), 1 / n), steps, 0.01


@kernel(bodies, small=(6, 20), realistic=(100, 200))
def n_body(position, velocity, mass, steps, dt):
    velocity -= np.mean(mass * velocity, axis=0) / np.mean(mass)
    acceleration = accelerations(position, mass)
    energies = np.ndarray(steps + 1, dtype=np.float64)
    energies[0] = energy(position, velocity, mass)
    for i in range(steps):
        velocity += acceleration * dt / 2.0
        position += velocity * dt
        acceleration = accelerations(position, mass)
        velocity += acceleration * dt / 2.0
        energies[i + 1] = energy(position, velocity, mass)
    return energies


def plane(rng, n, most_steps):
    return np.linspace(-2.0, 0.5, n), np.linspace(-1.2, 1.2, n + 1), most_steps


@kernel(plane, small=(10, 40), realistic=(300, 60))
def mandelbrot_by_masks(xs, ys, most_steps):
    c = xs + ys[:, None] * 1j
    counts = np.zeros(c.shape, dtype=np.int64)
    z = np.zeros(c.shape, dtype=np.complex128)
    for n in range(most_steps):
        inside = np.less(abs(z), 2.0)
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    counts[counts == most_steps - 1] = 0
    return counts


def escape_time(c, most_steps):
    z = 0j
    for n in range(most_steps):
        if z.real * z.real + z.imag * z.imag > 4:
            return n
        z = z * z + c
    return most_steps


@kernel(plane, small=(10, 40), realistic=(150, 60), is_scalar=True)
def mandelbrot_by_points(xs, ys, most_steps):
    counts = np.empty((len(ys), len(xs)), dtype=int)
    for i, y in enumerate(ys):
        for j, x in enumerate(xs):
            counts[i, j] = escape_time(complex(x, y), most_steps)
    return counts


def across(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def upward(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def solve_pressure(p, u, v, h, dt):
    ux, uy, vx, vy = across(u, h), upward(u, h), across(v, h), upward(v, h)
    b = np.zeros_like(p)
    b[1:-1, 1:-1] = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
    for _ in range(50):
        old = p.copy()
        p[1:-1, 1:-1] = (neighbours(old) - h**2 * b[1:-1, 1:-1]) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def rate(f, u, v, h, viscosity):
    inner = f[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (inner - f[1:-1, :-2]) + v[1:-1, 1:-1] * (inner - f[:-2, 1:-1])
    return viscosity * (neighbours(f) - 4 * inner) / h**2 - carried / h


@kernel(lambda rng, n: (*(np.zeros((n, n)) for _ in range(3)), 0.1), small=(9,), realistic=(61,))
def cavity_flow(u, v, p, viscosity):
    h = 2 / (len(u) - 1)
    dt = 0.1 * h**2 / viscosity
    change, steps = 1, 0
    while change > 1e-3:
        un, vn = u.copy(), v.copy()
        solve_pressure(p, u, v, h, dt)
        u[1:-1, 1:-1] += dt * (rate(un, un, vn, h, viscosity) - across(p, h))
        v[1:-1, 1:-1] += dt * (rate(vn, un, vn, h, viscosity) - upward(p, h))
        u[-1, :] = 1
        change = np.sum(np.abs(u - un)) / np.sum(np.abs(u))
        steps += 1
    return steps


def lattice(rng, n, sweeps):
    return rng.choice([-1, 1], (n, n)), rng.random((sweeps, n, n))


@kernel(lattice, small=(8, 6), realistic=(64, 20), is_scalar=True)
def ising(spins, chances):
    n, flips = len(spins), 0
    for chance in chances:
        for i, j in np.ndindex(n, n):
            around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n]
            cost = 2 * spins[i, j] * (around + spins[i, j - 1])
            if cost <= 0 or chance[i, j] < np.exp(-0.4 * cost):
                spins[i, j] *= -1
                flips += 1
    return flips


def oscillator(state):
    x, v = state
    return np.array([v, (1 - x**2) * v - x])


@kernel(lambda rng, steps: (rng.random(2), steps, 0.01), small=(50,), realistic=(10_000,))
def runge_kutta(start, steps, h):
    path = np.zeros((steps + 1, 2))
    path[0] = start
    for i in range(steps):
        k1 = oscillator(path[i])
        k2 = oscillator(path[i] + h / 2 * k1)
        k3 = oscillator(path[i] + h / 2 * k2)
        k4 = oscillator(path[i] + h * k3)
        path[i + 1] = path[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path
