"""`custom_root`: derivatives of a solution by the implicit function theorem.

If `f(x, p) = 0` defines `x(p)`, then `df/dx dx = -df/dp dp`. The parameters `p` are whatever traced
values `f` reaches, so we trace it into a function that takes those as arguments.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, UnsupportedError, hiding_our_frames, located
from zymase.objects import Graph, Kind, Transaction
from zymase.passes.effects import without_implicit_effects
from zymase.passes.simplify import simplify
from zymase.tracing import new_array, value_of
from zymase.tracing.host import Suspended
from zymase.transforms.custom_rules import custom_jvp
from zymase.transforms.derivatives import jvp, stop_gradient
from zymase.transforms.jacobians import jacobian
from zymase.transforms.ravel import ravel
from zymase.transforms.signatures import Function

_T = TypeVar("_T")


def closure_converted(f: Function, *examples: Any) -> tuple[Function, tuple[Any, ...]]:
    """For a function from arrays to an array: `g` and the floats that `f` closes over.

    `g(*args, *floats)` is `f(*args)` without its prints and its changes to other objects.
    """
    scopes, types = tracing.Caller.current().scopes(), [value_of(x).type for x in examples]
    transaction = Transaction(Graph(f, Kind.TRACED | Kind.HOST, scopes=scopes))
    try:
        with tracing.Trace(runs_once=False) as trace:
            args = [new_array(trace.builder.argument(tensor)) for tensor in types]
            closure = trace.function([value_of(frontend.callee(f)(*args))])
    except Suspended as trap:
        raise located(UnsupportedError(f"the result of {trap} is known only by running")) from None
    finally:
        transaction.roll_back()
    captures, function = closure.captures, simplify(without_implicit_effects(simplify(closure)))

    def g(*given: Any) -> Any:
        values, floats = map(value_of, given[: len(examples)]), iter(given[len(examples) :])
        outer = (value_of(next(floats)) if _may_vary(x) else x for x in captures)
        return new_array(function(*values, *outer)[0])

    return g, tuple(new_array(x) for x in captures if _may_vary(x))


def _may_vary(x: hlo.Value) -> bool:
    return hlo.is_inexact(x.dtype) and x.splat is None and not x.made_by("constant")


def at_root(
    f: Function, x: Any, tangent_solve: Function | None = None, inspect: Function | None = None
) -> Any:
    """The vector `x`, with the derivative that it has as a root of `f`.

    `inspect(x, Newton's step from there)` runs only when it is differentiated.
    """
    residual, parameters = closure_converted(f, x)

    def implicit(x: Any, *parameters: Any) -> Any:
        return x

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        x, given = root(*primals), primals[1:]
        miss, drift = jvp(lambda *p: residual(x, *p), given, tangents[1:])
        if tangent_solve is not None:
            return x, -tangent_solve(
                lambda v: jvp(lambda y: residual(y, *given), (x,), (v,))[1], drift
            )
        matrix = jacobian(lambda y: residual(y, *given), mode="forward")(x)
        if inspect is not None:
            inspect(x, np.linalg.solve(*stop_gradient((matrix, miss))))
        return x, -np.linalg.solve(matrix, drift)

    root: Any = custom_jvp(implicit)
    root.defjvp(rule)
    x = new_array(hlo.stop_gradient(value_of(x)))
    return root(x, *parameters) if parameters else x


@hiding_our_frames
def custom_root(
    f: Callable[[_T], _T],
    guess: _T,
    solve: Callable[[Callable[[_T], _T], _T], _T],
    tangent_solve: Callable[[Callable[[_T], _T], _T], _T] | None = None,
) -> _T:
    """`solve(f, guess)`, a root of `f`, with derivatives for whatever `f` closes over.

    They come from `f` at the root, so `solve` itself need have none. `tangent_solve(g, y)` returns
    the `x` for which the linear function `g(x)` is `y`. By default that is a dense solve.
    """
    found: _T = frontend.callee(solve)(f, guess)
    if tracing.active_trace() is None:
        return found
    vector, rebuild = ravel(found)

    def flat(x: Any) -> Any:
        residual = ravel(frontend.callee(f)(rebuild(x)))[0]
        if residual.shape != x.shape:
            problem = f"f must give one number for each of the {x.size} in the root"
            raise located(ArgumentError(f"{problem}, not {residual.size}"))
        return residual

    def solve_flat(g: Function, y: Any) -> Any:
        return ravel(frontend.callee(tangent_solve)(lambda x: rebuild(g(ravel(x)[0])), rebuild(y)))[
            0
        ]

    root: _T = rebuild(at_root(flat, vector, tangent_solve and solve_flat))
    return root
