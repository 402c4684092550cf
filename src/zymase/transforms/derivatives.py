"""`grad`, `value_and_grad`, `jvp` and `vjp`: trace the function, then rewrite its module."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, hiding_our_frames, located
from zymase.hlo import Value
from zymase.jitting.compiled import Compiled, internal, require_function
from zymase.jitting.options import DEFAULTS
from zymase.objects import Graph, Kind, cell_value, cells_of, kind_of
from zymase.passes import derivatives
from zymase.passes.simplify import simplify
from zymase.tracing import LeafType
from zymase.transforms.inner_call import InnerCall
from zymase.transforms.leaves import derivative_like, inexact_leaves, seeds_for, skeleton, values_of
from zymase.transforms.signatures import Argnums, Args, Function, Keywords, positions_among

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Differentiated:
    """A call of `f`, traced as a function of the floats in some of its arguments."""

    def __init__(
        self,
        f: Function,
        args: Args,
        kwargs: Keywords,
        positions: Sequence[int],
        has_aux: bool,
        also: Callable[[Args], list[Value]] = lambda copies: [],
    ) -> None:
        """`also` picks more outputs from the arguments, as `f` leaves them."""
        # Each argument has its own derivative, even if two are one object.
        self.primals = Graph(tuple(args[i] for i in positions), Kind.DATA, separate=True)
        self.output: Graph

        def body(copies: Args) -> tuple[Any, list[Value]]:
            replaced = dict(zip(positions, copies, strict=True))
            result = frontend.callee(f)(
                *(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs
            )
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                message = "with has_aux=True, the function must return a pair (output, aux)"
                raise located(ArgumentError(f"{message}, not {described(result)}"))
            self.output = Graph(result[0] if has_aux else result, Kind.DATA, shared=Kind.NONE)
            values = values_of(inexact_leaves(self.output))
            return result, values + also(copies)

        with hlo.scoped(tracing.is_differentiating, True):
            self.call = InnerCall(body, self.primals, inexact_leaves(self.primals))
        self.function = simplify(self.call.function)
        self.varied, self.wanted = self.call.flags(self.call.count)

    def forward(self, tangents: Sequence[Value]) -> tuple[Any, list[Value]]:
        """Emit the call. Returns its result, and the tangents of the output's floats."""
        derivative = derivatives.forward(self.function, self.varied, self.wanted)
        results = derivative(*self.call.inputs(), *tangents)
        return self.call.commit(results[: len(self.wanted)]), results[len(self.wanted) :]

    def reverse(self, has_unit_seed: bool = False) -> tuple[Any, hlo.Function, list[Value]]:
        """Emit the call. Returns its result, the reverse sweep, and the residuals that it takes."""
        first, second = derivatives.reverse(self.function, self.varied, self.wanted, has_unit_seed)
        results = first(*self.call.inputs())
        return self.call.commit(results[: len(self.wanted)]), second, results[len(self.wanted) :]


def described(x: object) -> str:
    if kind_of(x) in Kind.DATA:
        return str(LeafType.of(x).type)
    name = x.__class__.__name__
    return "None" if x is None else f"{'an' if name[0] in 'aeio' else 'a'} {name}"


def positions_of(argnums: Argnums, args: Args) -> list[int]:
    """The arguments that `argnums` names, each checked to hold something to differentiate."""
    positions = positions_among(argnums, len(args), "argnums")
    if len(set(positions)) < len(positions):
        raise located(ArgumentError(f"argnums={argnums} names an argument twice"))
    for position in positions:
        graph = Graph(args[position], Kind.DATA)
        is_empty = graph.root.container is not None and len(graph.nodes) == 1
        if not is_empty and not inexact_leaves(graph):
            raise located(
                ArgumentError(
                    f"cannot differentiate with respect to argument {position}: it is "
                    f"{described(args[position])} and holds no floats. Convert integers with "
                    "float() or .astype(float), or choose another argument with argnums."
                )
            )
    return positions


def unit_seed(output: object, name: str) -> list[Value]:
    """The cotangent 1 for a real scalar output."""
    if type(output) is int:  # As a sum over nothing gives.
        return []
    tensor = LeafType.of(output).type if kind_of(output) in Kind.DATA else None
    if tensor is None or tensor.shape or not hlo.is_float(tensor.dtype):
        raise located(
            ArgumentError(
                f"{name} needs a function that returns a real floating scalar, not "
                f"{described(output)}. Reduce the output (say with np.sum), return extra values "
                "with has_aux=True, or use vjp or jacobian."
            )
        )
    return [hlo.full_like(tensor, 1)]


def transformed(
    f: Callable[_P, object], rule: Callable[..., _T], *options: object
) -> Compiled[_P, _T]:
    """The transform `rule(f, *options, args, kwargs)` of `f`, made callable outside a trace too."""
    require_function(f)

    def function(*args: object, **kwargs: object) -> _T:
        return rule(f, *options, args, kwargs)

    functools.update_wrapper(function, f, updated=())
    vars(function)["_reduce"] = _reduce_transformed
    return Compiled(function, f._options if isinstance(f, Compiled) else DEFAULTS, warns=False)


def _reduce_transformed(function: types.FunctionType) -> tuple[object, Args]:
    """`pickle` cannot store a closure, so it stores the call that makes one."""
    held = {name: cell_value(cell) for name, cell in cells_of(function).items()}
    return transformed, (held["f"], held["rule"], *held["options"])


def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Keywords
) -> tuple[Any, Any]:
    call = Differentiated(f, args, kwargs, positions_of(argnums, args), has_aux)
    seed = unit_seed(call.output.root.obj, "grad")
    result, sweep_back, residuals = call.reverse(has_unit_seed=True)
    gradients = derivative_like(call.primals, sweep_back(*seed, *residuals))
    return result, gradients if isinstance(argnums, Sequence) else gradients[0]


@hiding_our_frames
def value_and_grad(
    f: Callable[_P, _T], argnums: Argnums = 0, has_aux: bool = False
) -> Compiled[_P, tuple[_T, Any]]:
    """Like `grad`, but the function returns `(value, gradient)` or `((value, aux), gradient)`."""
    return transformed(f, _value_and_grad, argnums, has_aux)


@hiding_our_frames
def grad(f: Callable[_P, object], argnums: Argnums = 0, has_aux: bool = False) -> Compiled[_P, Any]:
    """The gradient of a scalar function, with the structure of the argument(s) at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the new function `(gradient, aux)`.
    """
    return transformed(f, _grad, argnums, has_aux)


def _grad(f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Keywords) -> Any:
    result, gradients = _value_and_grad(f, argnums, has_aux, args, kwargs)
    return (gradients, result[1]) if has_aux else gradients


def _refuse_tangent_of_integers(position: int, primal: Any, tangent: Any) -> None:
    """It could only be ignored, which would look like a derivative of zero."""
    if all(kind_of(x) in Kind.DATA | Kind.INTEGER for x in (primal, tangent)):
        if hlo.is_inexact(tracing.dtype_of(primal)):
            return
        message = (
            f"primals[{position}] is {described(primal)}, which has no derivative. Convert it with "
            "float() or .astype(float), or give it the tangent None."
        )
        failed = tracing.value_of(tangent, bool)
        tracing.check(failed, lambda: ArgumentError(message))


@internal
def _jvp(f: Function, primals: Args, tangents: Args, has_aux: bool) -> Any:
    seeds = seeds_for(Graph(primals, Kind.DATA, separate=True), tangents, "tangents")
    for position, pair in enumerate(zip(primals, tangents, strict=False)):
        _refuse_tangent_of_integers(position, *pair)
    call = Differentiated(f, primals, {}, range(len(primals)), has_aux)
    result, found = call.forward(seeds)
    tangent = derivative_like(call.output, found)
    return (result[0], tangent, result[1]) if has_aux else (result, tangent)


def as_tuples(primals: object, tangents: object) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        message = "primals and tangents must be tuples with one item for each argument, as in (x,)"
        raise located(ArgumentError(message))
    return tuple(primals), tuple(tangents)


@overload
def jvp(f: Callable[..., _T], primals: Args, tangents: Args) -> tuple[_T, Any]: ...
@overload
def jvp(f: Function, primals: Args, tangents: Args, has_aux: bool) -> Any: ...
@hiding_our_frames
def jvp(f: Function, primals: Args, tangents: Args, has_aux: bool = False) -> Any:
    """`(f(*primals), its derivative along tangents)`, and then `aux` if `has_aux`."""
    return _jvp(f, *as_tuples(primals, tangents), has_aux)


class _Sweep:
    _opaque_to_walks = True

    def __init__(self, function: hlo.Function) -> None:
        self.function = function
        self.apply = internal(Pullback._apply)

    def _zymase_symbols(self) -> frozenset[hlo.Symbol]:
        """They must be fixed if the pullback leaves the call."""
        return hlo.symbols_of(self.function.body)


class Pullback:
    """Maps a cotangent of the output to a tuple of the cotangents of the arguments."""

    def __init__(
        self, call: Differentiated, sweep: hlo.Function, residuals: Sequence[Value]
    ) -> None:
        self._sweep = _Sweep(sweep)
        self._residuals = [tracing.new_array(value) for value in residuals]
        self._primals, self._output = skeleton(call.primals), skeleton(call.output)

    @hiding_our_frames
    def __call__(self, cotangent: object) -> Any:
        return self._sweep.apply(self, cotangent)

    def _apply(self, cotangent: object) -> Any:
        seeds = seeds_for(Graph(self._output, Kind.DATA), cotangent, "the cotangent")
        found = self._sweep.function(*seeds, *map(tracing.value_of, self._residuals))
        return derivative_like(Graph(self._primals, Kind.DATA, separate=True), found)


@internal
def _vjp(f: Function, primals: Args, has_aux: bool) -> Any:
    call = Differentiated(f, primals, {}, range(len(primals)), has_aux)
    result, sweep, residuals = call.reverse()
    pullback = Pullback(call, sweep, residuals)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


@overload
def vjp(f: Callable[..., _T], *primals: object) -> tuple[_T, Pullback]: ...
@overload
def vjp(f: Function, *primals: object, has_aux: bool) -> Any: ...
@hiding_our_frames
def vjp(f: Function, *primals: object, has_aux: bool = False) -> Any:
    """`(f(*primals), pullback)`, and then `aux` if `has_aux`."""
    return _vjp(f, primals, has_aux)


def stop_gradient(x: _T) -> _T:
    """A copy of `x`, any structure, through which no derivative passes."""
    graph = Graph(x, Kind.DATA)

    def stopped(leaf: object) -> Any:
        if not isinstance(leaf, tracing.TracedArray) or not LeafType.of(leaf).is_inexact:
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
        return LeafType.of(leaf).holding(hlo.stop_gradient(tracing.value_of(leaf)))

    result: _T = graph.rebuild([stopped(leaf.obj) for leaf in graph.leaves])
    return result
