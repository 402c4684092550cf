"""How the time of zymase's own stages grows with the size of a program."""

import gc
import itertools
import linecache
import time
import tracemalloc

import numpy as np

import zymase as zy
from benchmarks import tables
from benchmarks.race import Options

_DEPTHS = (10, 100)


def _loss(layers, x):
    for weight, bias in layers:
        centred = x - x.mean(axis=1, keepdims=True)
        x = x + np.tanh(centred @ weight + bias)
    return np.mean(x**2)


def _own_seconds(depth: int, device: str) -> tuple[int, float, float]:
    """The ops of a training step, and its first call's time outside and inside LLVM and XLA."""

    @zy.compile(device=device)
    def step(layers, x):
        for layer, slopes in zip(layers, zy.grad(_loss)(layers, x), strict=True):
            for parameter, slope in zip(layer, slopes, strict=True):
                parameter -= 0.01 * slope

    layers = [(np.eye(16, dtype=np.float32), np.zeros(16, np.float32)) for _ in range(depth)]
    x = np.ones((8, 16), np.float32)
    start = time.perf_counter()
    step(layers, x)
    seconds = time.perf_counter() - start
    report = step._specializations[0].report
    native = sum(report._seconds.get(f"{name} compilation", 0) for name in ("LLVM", "XLA"))
    return report._ops.total(), seconds - native, native


_numbers = itertools.count()


def _function(lines, **names):
    """One of `x`, with a source that zymase can find."""
    source, file = "\n".join(["def f(x):", *lines, ""]), f"generated_{next(_numbers)}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["f"]


# Each takes a size and a factor. A new factor makes a new module, which no cache holds.
def _returns(size, factor):
    exits = [f"    if x[0] < {i}: return x * {i + factor}" for i in range(size)]
    return _function([*exits, "    return -x"]), np.ones(3)


def _elifs(size, factor):
    arms = [f"    {'el' * bool(i)}if x[0] < {i}: y = x * {i + factor}" for i in range(size)]
    return _function([*arms, "    else: y = -x", "    return y"]), np.ones(3)


def _captured(size, factor):
    branches = [f"    if x[0] < {i}: x = x * table[{i}]" for i in range(20)]
    table = {i: i + factor for i in range(size)}
    return _function([*branches, "    return x + 1"], table=table), np.ones(3)


def _rows(size, factor):
    lines = ["    previous = x[0]", "    for row in x[1:]:"]
    lines += [f"        row[{i}] += previous[{i}] * {factor}" for i in range(3)]
    return _function([*lines, "        previous = row"]), np.ones((size, 3))


_GROWING = {
    "early returns": (_returns, 10),
    "`elif`s": (_elifs, 10),
    "captured items under 20 branches": (_captured, 1000),
    "rows, keeping the previous one": (_rows, 50),
}


def _first_call(make, size: int, device: str) -> tuple[float, int]:
    """Its whole CPU time, and the peak of Python's memory in another first call."""
    f, x = make(size, np.random.default_rng().random())
    gc.collect()
    start = time.process_time()
    zy.compile(f, device=device)(x)
    seconds = time.process_time() - start
    f, x = make(size, np.random.default_rng().random())
    gc.collect()
    tracemalloc.start()
    try:
        zy.compile(f, device=device)(x)
        return seconds, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _growth(device: str) -> None:
    tables.print_header("First call", "CPU, s", "10 times as many", "Time grows", "Memory grows")
    for name, (make, size) in _GROWING.items():
        (small, little), (large, much) = (_first_call(make, n, device) for n in (size, 10 * size))
        cells = f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}x", f"{much / little:.1f}x"
        tables.print_row(f"{size:,} {name}", *cells)


def suite(options: Options) -> None:
    _own_seconds(1, options.device)  # The first trace of a process also rewrites the source.
    columns = "Ops", "zymase, s", "LLVM and XLA, s", "zymase, us an op"
    tables.print_header("First call of a step", *columns)
    for depth in _DEPTHS:
        ops, own, native = _own_seconds(depth, options.device)
        cells = f"{ops:,}", f"{own:.2f}", f"{native:.2f}", f"{own / ops * 1e6:.0f}"
        tables.print_row(f"{depth} residual layers", *cells)
    _growth(options.device)
