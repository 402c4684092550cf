"""What a call costs beside its work: tiny arrays, so that the time is checks and dispatch."""

import io
import itertools
import warnings

import jax
import numpy as np
import scipy.special

import zymase as zy
from benchmarks import tables
from benchmarks.race import OURS, Options, Side, check_agreement, median_seconds, side_of

_CALLS = 50
"""In a row, with one wait at the end, as in a training loop."""


def _arrays(count):
    return list(np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32))


def _side(name, calls) -> Side:
    """`calls()` makes `_CALLS` calls, and returns the arrays that the last one gave."""

    def run():
        last = list(calls())
        if not isinstance(last[-1], np.ndarray):
            last[-1].block_until_ready()
        return last

    return side_of(name, run, lambda last: [np.array(x) for x in last])


def _repeated(name, function, args, finish=None) -> Side:
    def calls():
        for _ in range(_CALLS):
            result = function(*args)
            if finish:
                result = finish(result)
        return result if isinstance(result, list) else [result]

    return _side(name, calls)


def _on_device(function, args, device):
    return [
        _repeated(OURS, zy.jit(function), zy.to_device(args, device)),
        _repeated("JAX", jax.jit(function), jax.device_put(args, jax.devices(device)[0])),
    ]


def _in_place(device):
    @zy.jit
    def ours(state):
        for x in state.values():
            x += 1

    theirs = jax.jit(lambda state: {k: x + 1 for k, x in state.items()}, donate_argnums=0)
    start = {f"w{number:03}": x for number, x in enumerate(_arrays(100))}
    own, their_own = zy.to_device(start, device), jax.device_put(start, jax.devices(device)[0])

    def our_calls():
        for _ in range(_CALLS):
            ours(own)
        return own.values()

    def their_calls():
        nonlocal their_own
        for _ in range(_CALLS):
            their_own = theirs(their_own)
        return their_own.values()

    return [_side(OURS, our_calls), _side("JAX", their_calls)]


def _changing_number(device, is_numpy=False):
    def side(name, function, x):
        numbers = itertools.count(0.5)
        if is_numpy:
            return _side(
                name, lambda: [np.asarray(function(x, next(numbers))) for _ in range(_CALLS)][-1:]
            )
        return _side(name, lambda: [function(x, next(numbers)) for _ in range(_CALLS)][-1:])

    (x,) = _arrays(1)
    ours, theirs = zy.to_device(x, device), jax.device_put(x, jax.devices(device)[0])
    return [
        side(
            OURS,
            zy.jit(lambda x, rate: x * rate, device=device if is_numpy else None),
            x if is_numpy else ours,
        ),
        side("JAX", jax.jit(lambda x, rate: x * rate), x if is_numpy else theirs),
    ]


def _from_numpy(device):
    return [
        _repeated(OURS, zy.jit(lambda a, b: a + b, device=device), _arrays(2)),
        _repeated("JAX", jax.jit(lambda a, b: a + b), _arrays(2), np.asarray),
    ]


def _with_host_call(device, ours, theirs):
    (x,) = _arrays(1)
    return [
        _repeated(OURS, zy.jit(ours, device=device), [x]),
        _repeated("JAX", jax.jit(theirs), [x], np.asarray),
    ]


def _printing(device):
    stream = io.StringIO()

    def show(value):
        print(f"first: {value:.3f}", file=stream)

    def ours(x):
        show(x[0])
        return x + x

    def theirs(x):
        jax.debug.callback(show, x[0], ordered=True)
        return x + x

    return _with_host_call(device, ours, theirs)


def _calling_scipy(device):
    def on_host(x):
        return scipy.special.dawsn(np.asarray(x))

    warnings.filterwarnings("ignore", ".*dawsn", zy.HostCallWarning)
    return _with_host_call(
        device,
        lambda x: scipy.special.dawsn(x) + x,
        lambda x: jax.pure_callback(on_host, x, x) + x,
    )


WORKLOADS = {
    "2 device arrays in, 1 out": lambda on: _on_device(lambda a, b: a + b, _arrays(2), on),
    "100 device arrays in, 1 out": lambda on: _on_device(lambda xs: sum(xs), [_arrays(100)], on),
    "100 device arrays in, 100 out": lambda on: _on_device(
        lambda xs: [x + 1 for x in xs], [_arrays(100)], on
    ),
    "100 device arrays updated in place": _in_place,
    "A device array and a changing float": _changing_number,
    "2 NumPy arrays in, 1 out": _from_numpy,
    "A NumPy array and a changing float": lambda on: _changing_number(on, is_numpy=True),
    "A NumPy array, and a `print`": _printing,
    "A NumPy array, and a host call": _calling_scipy,
}


def suite(options: Options) -> None:
    def rows():
        for name, make_sides in options.chosen(list(WORKLOADS.items())):
            sides = make_sides(options.device)
            check_agreement(sides)
            times = median_seconds(sides, options.seconds)
            yield name, {side: seconds / _CALLS for side, seconds in times.items()}

    with jax.default_device(jax.devices(options.device)[0]):
        tables.print_table("Call", rows(), "us")
