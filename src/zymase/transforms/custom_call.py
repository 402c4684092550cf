"""Traces one call of a function that has a custom rule, and the rule with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from zymase import frontend, hlo, tracing
from zymase.errors import TraceError, located
from zymase.hlo import Function, TensorType, Value
from zymase.objects import Graph, Kind, same_atom
from zymase.passes.simplify import simplify
from zymase.tracing import HostNumber, LeafType, TracedArray
from zymase.transforms.inner_call import InnerCall
from zymase.transforms.leaves import values_of
from zymase.transforms.signatures import Args, Keywords

_MOST_UNFOLDED = 4
"""How deep to follow a rule that calls its function with ever new shapes or fixed arguments."""

_open_calls: ContextVar[tuple[CustomCall, ...]] = ContextVar("zymase.custom_calls", default=())
"""The calls whose rules are being traced, outermost first."""
_LEAVES = Kind.DATA | Kind.TRACED
"""None is shared: a rule gives a derivative for each place, even if two hold one array."""


def is_data(x: object) -> bool:
    """Whether `x` is known only at run time. Anything else reaches the user's code as it is."""
    return isinstance(x, TracedArray) and type(x) is not HostNumber and tracing.known(x) is None


def traced_rule(body: hlo.Body, types: Sequence[TensorType], name: str) -> Function:
    """`body`, which may call the user's code, as a closure."""
    with tracing.Trace(runs_once=False) as trace:
        results = body(*[trace.builder.argument(tensor) for tensor in types])
        if trace.outer_writes:
            raise _impure(name)
        return hlo.verify(trace.function(results), "tracing")


def _impure(name: str) -> TraceError:
    message = (
        f"{name} changes an array or an object that it did not make, and a custom rule cannot "
        "describe that. Work on a copy, and return the new value."
    )
    return located(TraceError(message))


RuleTracer = Callable[["CustomCall"], Mapping[str, Function]]


class CustomCall:
    """The operands are the `chosen` leaves of the differentiable arguments, then the captures."""

    def __init__(
        self, function: Callable[..., object], args: Args, kwargs: Keywords, fixed: Sequence[int]
    ) -> None:
        self._function, self._args, self._fixed = function, args, sorted(set(fixed))
        self.label: str = getattr(function, "__qualname__", None) or type(function).__name__
        self.kwargs = kwargs
        self.fixed_args = [args[position] for position in self._fixed]
        free = tuple(x for position, x in enumerate(args) if position not in fixed)
        self.primals = Graph(free, _LEAVES | Kind.INT, shared=Kind.NONE, separate=True)
        self.chosen = [leaf for leaf in self.primals.leaves if is_data(leaf.obj)]
        self.varying = [leaf for leaf in self.chosen if LeafType.of(leaf.obj).is_inexact]
        self._is_referred_to = self._may_be_referred_to = False
        self.output: Graph
        self._primal: Function
        self._captures: list[Value]

    def primals_holding(self, values: Sequence[Value]) -> tuple[Any, ...]:
        """The differentiable arguments, with these values for the chosen leaves."""
        given = dict(zip(self.chosen, values, strict=True))
        leaves = [
            LeafType.of(leaf.obj).holding(given[leaf]) if leaf in given else leaf.obj
            for leaf in self.primals.leaves
        ]
        return self.primals.rebuild(leaves)  # type: ignore[no-any-return]

    def all_args(self, primals: Args) -> list[Any]:
        free = iter(primals)
        return [x if i in self._fixed else next(free) for i, x in enumerate(self._args)]

    def over_operands(self, closure: Function) -> Function:
        """A closure that takes the chosen leaves first, with the call's captures after those."""
        arity, own = len(self.chosen), len(closure.arg_types) - len(closure.captures)
        types = closure.arg_types[:arity] + [x.type for x in self._captures]
        simple = simplify(closure)

        def body(*args: Value) -> list[Value]:
            captured = dict(zip(self._captures, args[arity:], strict=False))
            return simple(
                *args[:arity], *args[len(types) :], *map(captured.__getitem__, closure.captures)
            )

        return hlo.build(body, types + closure.arg_types[arity:own], "rule")

    def emit(self, kind: str, trace_rules: RuleTracer) -> Any:
        """Emit the call. Returns the function's result."""
        calls = _open_calls.get()
        rules: Mapping[str, Function | str] = {}
        depth = next((i for i, call in enumerate(calls) if call._is_repeated_by(self)), len(calls))
        if depth < len(calls):
            source = calls[depth]
            source._is_referred_to = True
        else:
            source = self
            self._trace_primal()
            rules = self._nested_rules(trace_rules) if calls else self._rules(trace_rules)
        operands = values_of(self.chosen) + source._captures
        function = source.over_operands(source._primal)
        own = {"label": self.label, "arity": len(self.chosen), "depth": depth, **rules}
        results = hlo.composite(kind, operands, function, **own)
        pairs = zip(source.output.leaves, results, strict=True)
        return source.output.rebuild([LeafType.of(leaf.obj).holding(y) for leaf, y in pairs])

    def _trace_primal(self) -> None:
        def body(primals: Args) -> tuple[Any, list[Value]]:
            self.output = Graph(
                frontend.callee(self._function)(*self.all_args(primals), **self.kwargs),
                _LEAVES,
                shared=Kind.NONE,
            )
            return None, values_of(self.output.leaves)

        call = InnerCall(body, self.primals, self.chosen, runs_once=False)
        if call.written or call.closure.written or call.outcome.edits:
            raise _impure(self.label)
        function, types = call.function, call.function.arg_types[: len(self.chosen)]
        self._primal = hlo.build(
            lambda *args: function(*args, *function.captures)[: call.count], types, closure=True
        )
        self._captures = list(self._primal.captures)

    def _nested_rules(self, trace_rules: RuleTracer) -> Mapping[str, Function | str]:
        """Only a higher derivative needs these, so only that may fail for want of them."""
        if sum(call.label == self.label for call in _open_calls.get()) >= _MOST_UNFOLDED:
            reason = (
                "its rule calls it with other shapes or fixed arguments each time, which is "
                f"followed only to order {_MOST_UNFOLDED}. Pass what changes as an array."
            )
            return {"missing": reason}
        try:
            return self._rules(trace_rules)
        except Exception as error:
            return {"missing": f"its rule raised {type(error).__name__}: {error}"}

    def _rules(self, trace_rules: RuleTracer) -> dict[str, Function]:
        token = _open_calls.set((*_open_calls.get(), self))
        try:
            # A call that refers to this one has its operands, which we know only once we have
            # seen what the rules capture. If that differs every time, none may refer to it.
            for self._may_be_referred_to in (True, True, False):
                self._is_referred_to, known = False, self._captures
                rules = trace_rules(self)
                closures = [rule for name, rule in rules.items() if name != "bwd"]
                self._captures = list(
                    dict.fromkeys(known + [x for c in closures for x in c.captures])
                )
                if self._captures == known or not self._is_referred_to:
                    break
        finally:
            _open_calls.reset(token)
        return {
            name: self.over_operands(rule) if rule in closures else simplify(rule)
            for name, rule in rules.items()
        }

    def _is_repeated_by(self, other: CustomCall) -> bool:
        if not self._may_be_referred_to or self._function is not other._function:
            return False
        ours, theirs = self._fingerprint(), other._fingerprint()
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))

    def _fingerprint(self) -> list[Any]:
        """All that tracing the call depends on."""
        chosen, parts = set(self.chosen), list[Any]()
        fixed = Graph((self._fixed, self.fixed_args, self.kwargs), _LEAVES, shared=Kind.NONE)
        for node in (*self.primals.nodes, *fixed.nodes):
            if node.container is not None:
                parts += [type(node.obj), tuple(node.children)]
                parts += [child.index for child in node.children.values()]
            else:
                parts.append(LeafType.of(node.obj) if node in chosen else node.obj)
        return parts


def _same(a: object, b: object) -> bool:
    return a is b if isinstance(a, TracedArray) else same_atom(a, b)
