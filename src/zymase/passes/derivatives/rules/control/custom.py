"""Rules that users give. The mode that a user's rule does not cover is its transpose."""

from collections.abc import Sequence
from contextvars import ContextVar
from itertools import compress

from zymase import hlo
from zymase.errors import Error, TraceError, UnsupportedError, located
from zymase.hlo import Function, Op, Value
from zymase.hlo.composites.custom import CUSTOM_JVP, CUSTOM_VJP, has_rules, unfolded_rules
from zymase.hlo.rewrite import needed_ops
from zymase.passes.batching.rules.custom import batched_rules
from zymase.passes.derivatives.activity import marked_values
from zymase.passes.derivatives.assumptions import assumptions_about
from zymase.passes.derivatives.registry import Linearized, Pushed, Rule, register_rule
from zymase.passes.derivatives.replay import play, replay
from zymase.passes.derivatives.rules.control.calls import CALL
from zymase.passes.derivatives.sweeps import split_vjp
from zymase.passes.derivatives.tangents import Mask, Tangents, dense_where, spread, totals

_transposing: ContextVar[bool] = ContextVar("zymase.transposing", default=False)


def _error(op: Op, kind: type[Error], problem: str) -> Error:
    name = op.kind.removeprefix("@zymase.")
    return located(kind(f"the {name} function {op.params['label']} {problem}"), op.line)


def _rules(op: Op, active: Mask) -> list[Function]:
    if not has_rules(op):
        reason = op.params.get("missing", "its own rule differentiates it, without end")
        raise _error(op, UnsupportedError, f"cannot be differentiated here: {reason}")
    if any(active[op.params["arity"] :]):
        problem = (
            "or its rule closes over a value that is being differentiated, whose derivative the "
            "rule cannot give. Pass that value as an argument."
        )
        raise _error(op, TraceError, problem)
    return batched_rules(op, unfolded_rules(op))


def _floating_arguments(op: Op) -> list[bool]:
    arity = op.params["arity"]
    return [index < arity and hlo.is_inexact(x.dtype) for index, x in enumerate(op.inputs)]


def _floating_results(op: Op) -> list[bool]:
    return [hlo.is_inexact(y.dtype) for y in op.results]


def _transposed(
    op: Op, rule: Function, point: Sequence[Value], linear: Mask, wanted: Mask, problem: str
) -> tuple[Function, Function]:
    """The two sweeps of the reverse derivative of `rule`, if that is its transpose."""
    with hlo.scoped(_transposing, True):
        forward, backward = split_vjp(rule, linear, wanted, assumptions_about(point))
    block, count = forward.body, len(wanted)
    outputs = list(compress(block.results, wanted))
    on_the_way = [*outputs, *(x for step in needed_ops(block, outputs) for x in step.inputs)]
    reached, smoothly = marked_values(block, linear, smooth=False), marked_values(block, linear)
    if any(reached[x] for x in block.results[count:]) or any(
        reached[x] and not smoothly[x] for x in on_the_way
    ):
        raise _error(op, UnsupportedError, problem)
    return forward, backward


def _jvp_forward(op: Op, inputs: Sequence[Value], tangents: Tangents, _: Mask) -> Pushed:
    (jvp,) = _rules(op, [t is not None for t in tangents])
    found = jvp(*inputs, *dense_where(_floating_arguments(op), tangents, inputs))
    return found[: len(op.results)], spread(found[len(op.results) :], _floating_results(op))


def _jvp_reverse(op: Op, inputs: Sequence[Value], active: Mask, wanted: Mask) -> Linearized:
    if _transposing.get():
        # A rule applies this function to tangents. Were it its own rule, that would never end.
        return CALL.reverse(op, inputs, active, wanted)
    (jvp,), count, arguments = _rules(op, active), len(op.results), _floating_arguments(op)
    point = [*inputs, *map(hlo.zeros_like, compress(inputs, arguments))]
    linear = [*[False] * len(inputs), *compress(active, arguments)]
    outputs = [*[False] * count, *compress(wanted, _floating_results(op))]
    problem = (
        "has a rule that is not linear in the tangents, so reverse mode cannot transpose it. "
        "Make it linear, or use custom_vjp."
    )
    forward, backward = _transposed(op, jvp, point, linear, outputs, problem)
    targets = forward.body.results[:count] + forward.body.results[len(outputs) :]
    found = play(forward.body, forward.body.bind(point), targets)

    def pullback(cotangents: Tangents, so_far: Tangents) -> Tangents:
        seeds = dense_where(wanted, cotangents, op.results)
        return totals(so_far, spread(backward(*seeds, *found[count:]), active))

    return found[:count], pullback


def _vjp_forward(op: Op, inputs: Sequence[Value], tangents: Tangents, wanted: Mask) -> Pushed:
    active, count, floating = [t is not None for t in tangents], len(wanted), _floating_results(op)
    fwd, bwd = _rules(op, active)
    found = fwd(*inputs)
    point = [*map(hlo.zeros_like, compress(op.results, floating)), *found[count:]]
    linear = [*compress(wanted, floating), *[False] * len(found[count:])]
    outputs = list(compress(active, _floating_arguments(op)))
    problem = (
        "has a bwd that is not linear in the cotangents, so forward mode cannot transpose it. "
        "Use reverse mode, or custom_jvp."
    )
    forward, backward = _transposed(op, bwd, point, linear, outputs, problem)
    known = forward.body.bind(point)
    residuals = replay(forward.body, known, forward.body.results[len(outputs) :])
    seeds = dense_where(active, tangents, inputs)
    return found[:count], spread(backward(*seeds, *residuals), wanted)


def _vjp_reverse(op: Op, inputs: Sequence[Value], active: Mask, _: Mask) -> Linearized:
    (fwd, bwd), count = _rules(op, active), len(op.results)
    found = fwd(*inputs)

    def pullback(cotangents: Tangents, so_far: Tangents) -> Tangents:
        seeds = dense_where(_floating_results(op), cotangents, op.results)
        return totals(so_far, spread(bwd(*seeds, *found[count:]), _floating_arguments(op)))

    return found[:count], pullback


register_rule(CUSTOM_JVP, Rule(_jvp_forward, _jvp_reverse))
register_rule(CUSTOM_VJP, Rule(_vjp_forward, _vjp_reverse))
