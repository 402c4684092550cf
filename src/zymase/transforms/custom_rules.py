"""`custom_jvp` and `custom_vjp`: functions whose derivative the user gives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, TraceError, hiding_our_frames, located
from zymase.hlo import Value
from zymase.hlo.composites.custom import CUSTOM_JVP, CUSTOM_VJP
from zymase.objects import Graph, Kind, Node
from zymase.tracing import LeafType
from zymase.transforms.custom_call import CustomCall, is_data, traced_rule
from zymase.transforms.derivatives import described
from zymase.transforms.leaves import (
    derivative_like,
    inexact_leaves,
    matching_values,
    types_of,
    values_of,
)
from zymase.transforms.signatures import (
    Argnums,
    Args,
    Function,
    argument_numbers,
    by_position,
    positions_among,
)
from zymase.transforms.wrappers import Wrapper

_P = ParamSpec("_P")
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Function)


class _WithRule(Wrapper[_P, _T]):
    _kind: str

    @hiding_our_frames
    def __init__(
        self,
        fun: Callable[_P, _T],
        nondiff_argnums: Argnums = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        super().__init__(fun)
        self.nondiff_argnums = argument_numbers(nondiff_argnums)
        for name in [nondiff_argnames] if isinstance(nondiff_argnames, str) else nondiff_argnames:
            parameters = list(inspect.signature(fun).parameters.values())
            positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
            if name not in positional:
                message = f"nondiff_argnames names {name!r}, which is not among {positional}"
                raise located(ArgumentError(message))
            self.nondiff_argnums += (positional.index(name),)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        if tracing.active_trace() is None:
            return self.fun(*args, **kwargs)
        positional, keywords = by_position(self.fun, args, kwargs)
        fixed = positions_among(self.nondiff_argnums, len(positional), "nondiff_argnums")
        call = CustomCall(self.fun, positional, keywords, fixed)
        result: _T = call.emit(self._kind, self._trace_rules)
        return result

    def _trace_rules(self, call: CustomCall) -> dict[str, hlo.Function]:
        raise NotImplementedError


class custom_jvp(_WithRule[_P, _T]):
    """`fun`, with the forward derivative that `defjvp` gives. Reverse mode transposes that."""

    _kind = CUSTOM_JVP
    jvp: Function | None = None

    def defjvp(self, jvp: _F) -> _F:
        """`jvp(*nondiff_args, primals, tangents)` returns `(output, its tangent)`."""
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, `jvp(tangent, output, *primals)` returns its term, or is None."""
        if self.nondiff_argnums:
            raise located(ArgumentError("defjvps does not go with nondiff_argnums. Use defjvp."))

        def jvp(primals: Args, tangents: Args) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                message = f"defjvps got {len(jvps)} rules for {len(primals)} arguments"
                raise located(ArgumentError(message))
            output = frontend.callee(self)(*primals)
            graph = Graph(output, Kind.TRACED, shared=Kind.NONE)
            sums = list(map(hlo.zeros_like, types_of(inexact_leaves(graph))))
            for rule, tangent in zip(jvps, tangents, strict=True):
                if rule is not None:
                    terms = matching_values(
                        graph, frontend.callee(rule)(tangent, output, *primals), "the tangent"
                    )
                    sums = list(map(hlo.add, sums, terms))
            return output, derivative_like(graph, sums)

        self.jvp = jvp

    def _trace_rules(self, call: CustomCall) -> dict[str, hlo.Function]:
        jvp, name = _defined(self.jvp, call, "defjvp"), f"the jvp rule of {call.label}"

        def rule(*values: Value) -> list[Value]:
            given = dict(zip(call.varying, values[len(call.chosen) :], strict=True))
            tangents = call.primals.rebuild(
                [_tangent(n, given.get(n)) for n in call.primals.leaves]
            )
            primals = call.primals_holding(values[: len(call.chosen)])
            found = frontend.callee(jvp)(*call.fixed_args, primals, tangents, **call.kwargs)
            output, tangent = _pair(found, name, "(output, tangent)")
            results = _output_values(call, output, name)
            return results + matching_values(call.output, tangent, f"from {name}, the tangent")

        return {"jvp": traced_rule(rule, types_of(call.chosen + call.varying), name)}


class custom_vjp(_WithRule[_P, _T]):
    """`fun`, with the reverse derivative that `defvjp` gives. Forward mode transposes that."""

    _kind = CUSTOM_VJP
    fwd: Function | None = None
    bwd: Function | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Give the rule.

        `fwd(*args)` returns `(output, residuals)`. `bwd(*nondiff_args, residuals, cotangent)`
        returns a tuple with the cotangent of each other argument, or None for zeros.
        """
        self.fwd, self.bwd = fwd, bwd

    def _trace_rules(self, call: CustomCall) -> dict[str, hlo.Function]:
        fwd, bwd = (_defined(rule, call, "defvjp") for rule in (self.fwd, self.bwd))
        fwd_name, bwd_name = (f"the {half} rule of {call.label}" for half in ("fwd", "bwd"))
        backward: list[hlo.Function] = []

        def sweep_back(residuals: Graph, *values: Value) -> list[Value]:
            cotangent = derivative_like(call.output, values[: len(values) - len(residuals.leaves)])
            pairs = zip(reversed(residuals.leaves), reversed(values), strict=False)
            kept = residuals.rebuild([LeafType.of(leaf.obj).holding(x) for leaf, x in pairs][::-1])
            found = frontend.callee(bwd)(*call.fixed_args, kept, cotangent, **call.kwargs)
            count = len(call.primals.root.children)
            if not isinstance(found, tuple | list) or len(found) != count:
                problem = f"must return a tuple of {count}, a cotangent for each differentiable"
                given = f"{len(found)}" if isinstance(found, tuple | list) else described(found)
                raise located(ArgumentError(f"{bwd_name} {problem} argument, not {given}"))
            name = f"from {bwd_name}, cotangents"
            return matching_values(call.primals, tuple(found), name, call.varying, optional=True)

        def run_forward(*values: Value) -> list[Value]:
            found = frontend.callee(fwd)(
                *call.all_args(call.primals_holding(values)), **call.kwargs
            )
            output, kept = _pair(found, fwd_name, "(output, residuals)")
            residuals = Graph(kept, is_data, shared=Kind.NONE, escapes=True)
            types = types_of(inexact_leaves(call.output) + residuals.leaves)
            backward.append(traced_rule(functools.partial(sweep_back, residuals), types, bwd_name))
            stored = values_of(residuals.leaves)
            # What bwd closes over reaches it as further residuals.
            return _output_values(call, output, fwd_name) + stored + backward[0].captures

        forward = traced_rule(run_forward, types_of(call.chosen), fwd_name)
        return {"fwd": forward, "bwd": backward[0]}


def _tangent(leaf: Node, value: Value | None) -> Any:
    if type(leaf.obj) in (int, float, complex):
        return type(leaf.obj)(0)
    leaf_type = LeafType.of(leaf.obj)
    return leaf_type.holding(hlo.zeros_like(leaf_type.type) if value is None else value)


def _defined(rule: Function | None, call: CustomCall, method: str) -> Function:
    if rule is None:
        raise located(TraceError(f"{call.label} has no rule yet. Give it one with .{method}()."))
    return rule


def _pair(found: object, name: str, expected: str) -> tuple[Any, Any]:
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise located(
            ArgumentError(f"{name} must return a pair {expected}, not {described(found)}")
        )
    return found[0], found[1]


def _output_values(call: CustomCall, output: object, name: str) -> list[Value]:
    return matching_values(call.output, output, f"from {name}, the output", call.output.leaves)
