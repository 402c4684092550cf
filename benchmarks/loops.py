"""What the gradients of loops cost."""

import concurrent.futures
import multiprocessing
import re
import time
from pathlib import Path

import numpy as np

import zymase as zy
from benchmarks import tables
from benchmarks.kernels import linear_algebra, stencils
from benchmarks.kernels.registry import positive_definite
from benchmarks.race import Options, Side, median_seconds

rng = np.random.default_rng(0)


def pendulum(x, steps):
    angle, speed = x[0], x[1]
    for _ in range(steps):
        speed = speed - 1e-3 * np.sin(angle)
        angle = angle + 1e-3 * speed
    return angle


def reaction(u, steps):
    for _ in range(steps):
        u = u + 1e-5 * np.tanh(u)
    return np.sum(u**2)


def diffusion(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def burgers(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.01 * u[1:-1] * (u[2:] - u[:-2])
    return np.sum(u**2)


def recurrent(w, steps):
    h = w[:32]
    for _ in range(steps):
        h = np.tanh(h @ w)
    return np.sum(h**2)


def one_element(x, steps):
    x = x.copy()
    for i in range(1, steps):
        x[i] += np.sin(x[i - 1]) * x[i]
    return np.sum(x**2)


def jacobi(u, steps):
    return np.sum(stencils.jacobi_2d(steps, u.copy()) ** 2)


def cholesky(a, _):
    a = a.copy()
    linear_algebra.cholesky(a)
    return np.sum(np.tril(a))


def gram_schmidt(a, _):
    return np.sum(linear_algebra.gram_schmidt(a.copy())[1])


LOOPS = [
    ("Pendulum, 100,000 steps", pendulum, rng.random(2), 100_000),
    ("Reaction, 1,000 x 1,000 steps", reaction, rng.random(1000), 1000),
    ("Diffusion, 10,000 x 500 steps", diffusion, rng.random(10_000), 500),
    ("Burgers, 1,000 x 1,000 steps", burgers, rng.random(1000), 1000),
    ("RNN, 32 x 128 x 200 steps", recurrent, rng.normal(size=(128, 128)) / 8, 200),
    ("One element a step, 10,000", one_element, rng.random(10_000), 10_000),
    ("One element a step, 100,000", one_element, rng.random(100_000), 100_000),
    ("Jacobi, 200 x 200 x 200 steps", jacobi, rng.random((200, 200)), 200),
    ("Cholesky, 200 x 200", cholesky, positive_definite(rng, 200), None),
    ("Gram-Schmidt, 200 x 100", gram_schmidt, rng.normal(size=(200, 100)), None),
]


def check_slope(value, gradient, x):
    direction, step = rng.normal(size=x.shape), 1e-7
    slope = (value(x + step * direction) - value(x - step * direction)) / (2 * step)
    np.testing.assert_allclose(np.vdot(gradient(x), direction), slope, rtol=1e-2)


def time_loop(name, loop, x, steps, options):
    value = zy.compile(lambda x: loop(x, steps), device=options.device)
    both = zy.compile(zy.value_and_grad(value), device=options.device)
    check_slope(value, lambda x: both(x)[1], x)
    sides = [Side("value", lambda: value(x), list), Side("both", lambda: both(x), list)]
    alone, with_gradient = median_seconds(sides, options.seconds / 3).values()
    temporary = int(re.search(r"([\d,]+) temporary", str(both.explain(x)))[1].replace(",", ""))
    times = (f"{seconds * 1e3:.2f}" for seconds in (alone, with_gradient))
    tables.print_row(name, *times, f"{with_gradient / alone:.1f}x", f"{temporary / 1e6:.2f}")


def long_loop(device):
    start = time.perf_counter()
    zy.compile(zy.grad(lambda u: reaction(u, 100_000)), device=device)(rng.random(10_000))
    report = (
        f"The gradient of 100,000 steps on 10,000 doubles takes {time.perf_counter() - start:.1f} s"
    )
    status = Path("/proc/self/status")  # `getrusage` would count the parent's peak.
    peak = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return report + (
        f", and its process peaks at {int(peak[1]) * 1024 / 1e6:.0f} MB." if peak else "."
    )


def suite(options: Options) -> None:
    tables.print_header("Loop", "Value, ms", "With gradient, ms", "Ratio", "Temporary, MB")
    for row in options.chosen(LOOPS):
        time_loop(*row, options)
    if options.only:
        return
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        print(f"\n{fresh.submit(long_loop, options.device).result()}")
