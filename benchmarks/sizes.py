"""What it costs that sizes vary: from call to call, and with the values."""

import gc
import time
import warnings
from functools import partial

import jax
import numpy as np

import zymase as zy
from benchmarks import tables, with_jax, with_zymase
from benchmarks.race import OURS, Options, Side, median_seconds
from benchmarks.training import layer, normal

_BATCHES, _SAMPLE = 300, 30
_WIDTH, _HEADS, _RATE = 64, 2, 0.01


def _block(ops, p, x):
    first_norm, qkv, merge, second_norm, up, down = p
    attended = ops.causal_attention(ops.dense(ops.layer_norm(x, *first_norm), *qkv), _HEADS)
    y = x + ops.dense(attended, *merge)
    y = y + ops.dense(ops.gelu(ops.dense(ops.layer_norm(y, *second_norm), *up)), *down)
    return ops.mean_squared_error(y, x)


def _layers():
    rng, w = np.random.default_rng(0), _WIDTH
    norms = [(1 + normal(rng, w, 0.1), normal(rng, w, 0.1)) for _ in range(2)]
    qkv, merge, up, down = (layer(rng, s) for s in ((w, 3 * w), (w, w), (w, 4 * w), (4 * w, w)))
    return [norms[0], qkv, merge, norms[1], up, down]


def _our_step(layers, x):
    loss, gradients = zy.value_and_grad(partial(_block, with_zymase.Ops))(layers, x)
    for parameters, slopes in zip(layers, gradients, strict=True):
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter -= _RATE * slope
    return loss


@partial(jax.jit, donate_argnums=0)
def _jax_step(layers, x):
    loss, gradients = jax.value_and_grad(partial(_block, with_jax.Ops))(layers, x)
    return jax.tree.map(lambda p, g: p - _RATE * g, layers, gradients), loss


def _timed(f, *args):
    start = time.perf_counter()
    return f(*args), time.perf_counter() - start


def _batches(device: str) -> None:
    rng = np.random.default_rng(0)
    shapes = zip(rng.integers(1, 33, _BATCHES), rng.integers(8, 513, _BATCHES), strict=True)
    batches = [normal(rng, (*shape, _WIDTH)) for shape in shapes]
    step, layers = zy.jit(_our_step), zy.to_device(_layers(), device)
    jax_layers = jax.device_put(_layers(), jax.devices(device)[0])

    def ours(x, step=step):
        return float(step(layers, x))

    def theirs(x):
        nonlocal jax_layers
        jax_layers, loss = _jax_step(jax_layers, x)
        return float(loss)

    runs = np.array([[_timed(side, x) for side in (ours, theirs)] for x in batches])
    np.testing.assert_allclose(runs[:, 0, 0], runs[:, 1, 0], rtol=1e-3)
    seconds, compiles = runs[:, :, 1].sum(0), step.cache_info().compiles
    name = f"{_BATCHES} batches, in {compiles} compiles"
    tables.print_table("Whole run", [(name, {OURS: seconds[0], "jax.jit": seconds[1]})], "s")

    exact, totals = zy.jit(_our_step, dynamic=False), np.zeros(2)
    for x in batches[:: _BATCHES // _SAMPLE]:
        with warnings.catch_warnings(action="ignore"):  # `exact` is traced for each shape.
            turns = [[_timed(ours, x, f)[1] for f in (step, exact)] for _ in range(4)]
        totals += np.median(turns[1:], axis=0)
    tables.print_header("Once compiled", "Padded, s", "Exact, s", "Ratio")
    cells = *(f"{total:.2f}" for total in totals), f"{totals[0] / totals[1]:.2f}x"
    tables.print_row(f"{_SAMPLE} of those batches", *cells)


def _solver(stiffness):
    """It takes over 10,000 steps, and keeps them."""
    y, t, path = np.ones(2), 0.0, []
    while t < 10:
        step = 0.001 / (1 + 0.01 * np.abs(y).sum())
        y, t = y + step * np.array([y[1], -stiffness[0] * y[0]]), t + step
        path.append(y)
    return np.array(path)[:, 0].mean()


def _resampled(x):
    weights = np.exp(-(x**2))
    cumulative, kept, i = np.cumsum(weights / weights.sum()), [], 0
    for particle in range(len(x)):
        while (particle + 0.5) / len(x) > cumulative[i]:
            i += 1
        kept.append(x[i])
    return np.mean(kept)


def _first_calls(device: str) -> None:
    tables.print_header("First call with the gradient", "Seconds", "Traces")
    particles = np.random.default_rng(0).normal(size=100)
    cases = ("10,000 appends", _solver, np.array([2.0])), ("100 searches", _resampled, particles)
    for name, f, x in cases:
        gc.collect()
        compiled = zy.jit(zy.value_and_grad(f), device=device)
        (value, slope), seconds = _timed(compiled, x)
        expected = f(x), (f(x + 1e-8) - f(x - 1e-8)) / 2e-8
        np.testing.assert_allclose((value, slope.sum()), expected, rtol=1e-4)
        tables.print_row(name, f"{seconds:.2f}", str(compiled.cache_info().traces))


def _masked(x):
    return np.cumsum(np.tanh(x[x > 0])).sum()


def _repeated(x):
    return np.sum(np.repeat(x, (x > 0) * 3) * np.arange(3 * np.sum(x > 0)))


def _appended(x):
    kept = []
    for item in x:
        if item > 0:
            kept.append(item * item)
    return np.sum(kept)


def _growth(options: Options, size: int = 20_000) -> None:
    tables.print_header(f"Gradient of {size:,} elements", "ms", "10 times: time", "Memory")
    for f in _masked, _repeated, _appended:
        sides, memory = [], []
        for n in size, 10 * size:
            compiled = zy.jit(zy.grad(f), device=options.device)
            compiled(x := np.random.default_rng(0).normal(size=n))
            sides.append(Side(str(n), partial(compiled, x), list))
            used = with_zymase.memory_of(compiled)
            memory.append(used.temporary + 2 * x.nbytes)
        small, large = median_seconds(sides, options.seconds).values()
        cells = f"{small * 1e3:.2f}", f"{large / small:.1f}x", f"{memory[1] / memory[0]:.1f}x"
        tables.print_row(f.__name__.strip("_").capitalize(), *cells)


def suite(options: Options) -> None:
    zy.jit(zy.grad(_masked), device=options.device)(np.ones(3))  # The process pays for its start.
    _first_calls(options.device)
    _growth(options)
    _batches(options.device)
