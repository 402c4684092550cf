"""Runs each package's cases in a process of its own, and prints what became of them."""

import argparse
import concurrent.futures
import multiprocessing
import os
import signal
import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np

import zymase as zy
from benchmarks.corpus import first, more, unseen

SETS = {"studied": first.PACKAGES + more.PACKAGES, "unseen": unseen.PACKAGES}
_SECONDS = 40


class Outcome(NamedTuple):
    name: str
    value: str
    """"ok", "WRONG", or the error."""
    slope: str
    is_on_host: bool = False
    seconds: float = 0.0


def _numbers(result):
    parts = result.values() if isinstance(result, dict) else result
    if isinstance(result, dict | list | tuple):
        return np.concatenate([_numbers(part) for part in parts])
    return np.concatenate([np.ravel(np.real(result)), np.ravel(np.imag(result))])


class TooSlow(BaseException):
    """No `Exception`, which would only lead to another trace."""


def _give_up(*_):
    raise TooSlow(f"no answer in {_SECONDS} s")


def _attempt(check):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_SECONDS)
    try:
        return "ok" if check() else "WRONG"
    except (Exception, TooSlow) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    finally:
        signal.alarm(0)


def _slope_agrees(f, x, scale):
    def total(x):
        return np.sum(np.cos(np.arange(len(scale))) * _numbers(f(x)) / scale)

    direction = np.random.default_rng(0).normal(size=x.shape) * np.maximum(abs(x), 1e-2)
    found = np.sum(zy.grad(total)(x) * direction)
    steps = 1e-4, 1e-6  # A solver's noise spoils the one, and curvature the other.
    slopes = [(total(x + h * direction) - total(x - h * direction)) / (2 * h) for h in steps]
    return np.isclose(found, slopes, 1e-4, 1e-7).any()


def _outcome(name, f, x):
    x = np.array(x, float)
    expected = _numbers(f(x.copy()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        start, compiled = time.perf_counter(), zy.jit(f)
        value = _attempt(lambda: np.allclose(_numbers(compiled(x.copy())), expected, 1e-6, 1e-9))
        seconds = time.perf_counter() - start
        is_on_host = any(w.category is zy.HostCallWarning for w in caught)
        slope = _attempt(lambda: _slope_agrees(f, x, 1 + abs(expected)))
    return Outcome(name, value, slope, is_on_host, seconds)


def _outcomes(package):
    return [_outcome(f"{package.__name__}: {name}", f, x) for name, f, x in package()]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("packages", nargs="*", help="only these")
    parser.add_argument("--jobs", type=int, default=1, help="above 1, the times mean less")
    options = parser.parse_args()
    os.environ["ZYMASE_CACHE_DIR"] = "off"
    context = multiprocessing.get_context("spawn")
    for title, packages in SETS.items():
        chosen = [x for x in packages if x.__name__ in (options.packages or [x.__name__])]
        found = []
        with concurrent.futures.ProcessPoolExecutor(
            options.jobs, context, max_tasks_per_child=1
        ) as pool:
            for outcomes in pool.map(_outcomes, chosen):
                found += outcomes
                for x in (x for x in outcomes if (x.value, x.slope) != ("ok", "ok")):
                    print(f"{x.name}\n  value: {x.value}\n  slope: {x.slope}", flush=True)
        if found:
            _summarise(title, len(chosen), found)


def _summarise(title, packages, found):
    ran = [x for x in found if x.value == "ok"]
    seconds = [x.seconds for x in found]
    print(
        f"The {title} set, {len(found)} functions from {packages} packages: {len(ran)} run, "
        f"{sum(x.is_on_host for x in ran)} of them with a host call. "
        f"{sum(x.slope == 'ok' for x in found)} match finite differences. "
        f"{sum('WRONG' in (x.value, x.slope) for x in found)} are wrong. "
        f"A first call takes {statistics.median(seconds):.1f} s in the median, "
        f"and {max(seconds):.1f} s at most."
    )
