"""Checks the derivative pass against central differences, below the tracer."""

import itertools

import numpy as np

from support.ir.modules import build, runner
from zymase import hlo
from zymase.passes import derivatives


def inexact(values):
    return [hlo.is_inexact(x.dtype) for x in values]


def _chosen(values, flags):
    return [x for x, flag in zip(values, flags, strict=True) if flag]


def random_like(rng, x):
    noise = rng.normal(size=(2, *x.shape))
    return np.asarray(noise[0] + 1j * noise[1] if x.dtype.kind == "c" else noise[0], x.dtype)


def emit_jvp(function, args, varied, tangents):
    """Emit the results, and the tangents of the inexact ones."""
    count = len(function.result_types)
    found = derivatives.forward(function, varied, inexact(function.result_types))(*args, *tangents)
    return found[:count], found[count:]


def emit_vjp(function, args, varied, cotangents):
    """Emit the results, and the cotangents of the varied arguments."""
    count = len(function.result_types)
    first, second = derivatives.reverse(function, varied, inexact(function.result_types))
    found = first(*args)
    return found[:count], second(*cotangents, *found[count:])


def both_modes(function, varied):
    """(arguments, tangents, cotangents) -> (results twice, their tangents, the cotangents)."""
    types = function.arg_types
    split = len(types) + sum(varied)

    def body(*values):
        args = values[: len(types)]
        forward, tangents = emit_jvp(function, args, varied, values[len(types) : split])
        reverse, cotangents = emit_vjp(function, args, varied, values[split:])
        return [*forward, *reverse, *tangents, *cotangents]

    seeds = _chosen(function.result_types, inexact(function.result_types))
    return hlo.build(body, [*types, *_chosen(types, varied), *seeds])


def assert_derivatives(function, args, varied=None, order=2, tolerance=1e-6):
    """Check both modes, nested in every way up to `order`, at float64 or complex128 `args`.

    Forward mode is held to central differences, and reverse mode to the adjoint identity.
    """
    rng = np.random.default_rng(0)
    args = [np.asarray(x) for x in args]
    varied = inexact(args) if varied is None else list(varied)
    run = runner(function)
    for _ in range(order):
        expected = run(*args)
        wanted, count = inexact(expected), len(expected)
        tangents = [random_like(rng, x) for x in _chosen(args, varied)]
        cotangents = [random_like(rng, y) for y in _chosen(expected, wanted)]
        slopes = _central_differences(run, args, varied, tangents)

        function = both_modes(function, varied)
        run, args = runner(function), [*args, *tangents, *cotangents]
        varied = varied + [True] * (len(args) - len(varied))
        found = run(*args)
        for result, wish in zip(found, expected * 2, strict=False):
            np.testing.assert_allclose(result, wish, 1e-10, 1e-10, strict=True, err_msg="value")
        pushed, pulled = found[2 * count :][: sum(wanted)], found[2 * count + sum(wanted) :]
        for tangent, slope in zip(pushed, slopes, strict=True):
            slack = tolerance * (1 + np.abs(slope).max(initial=0))
            np.testing.assert_allclose(tangent, slope, 0, slack, False, err_msg="forward mode")
        np.testing.assert_allclose(
            _inner(pulled, tangents), _inner(cotangents, pushed), 1e-9, 1e-9, False, "adjoint"
        )


def _inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


def _central_differences(run, args, varied, tangents, step=1e-6):
    def at(distance):
        remaining = iter(tangents)
        moved = [
            x + distance * next(remaining) if v else x for x, v in zip(args, varied, strict=True)
        ]
        results = run(*moved)
        return _chosen(results, inexact(results))

    pairs = zip(at(step), at(-step), strict=True)
    # The maximum of an empty window is a constant infinity.
    return [np.subtract(a, b, out=np.zeros_like(a), where=a != b) / (2 * step) for a, b in pairs]


def _with_slopes(function):
    """In each mode, a scalar function's slope by its first argument, along one more argument."""
    varied = [True] + [False] * (len(function.arg_types) - 1)

    def forward(*args):
        return emit_jvp(function, args[:-1], varied, args[-1:])[1]

    def reverse(*args):
        (gradient,) = emit_vjp(function, args[:-1], varied, [hlo.constant(1.0)])[1]
        return [hlo.reduce_sum(gradient * args[-1], [0])]

    return [
        hlo.build(mode, [*function.arg_types, function.arg_types[0]]) for mode in (forward, reverse)
    ]


def _derivative_arrays(body, x, order):
    def summed(x):
        result = body(x)
        return hlo.reduce_sum(result, range(result.ndim))

    functions = [build(summed, x)]
    for _ in range(order):
        functions = [slope for function in functions for slope in _with_slopes(function)]
    run = runner(build(lambda *args: [f(*args)[0] for f in functions], *[x] * (order + 1)))
    found = [run(x, *units) for units in itertools.product(np.eye(x.size), repeat=order)]
    return np.transpose(found).reshape(-1, *[x.size] * order)


def gradients(body, x):
    """The gradient of the sum of `body` at a float64 vector, by each mode."""
    return _derivative_arrays(body, x, 1)


def hessians(body, x):
    """Its Hessian, by each of the four nestings of the modes."""
    return _derivative_arrays(body, x, 2)
