"""The derivative pass: a module in, its forward or reverse derivative out."""

from itertools import compress

from zymase import hlo
from zymase.hlo import Function, Value
from zymase.passes.derivatives import rules, zeros
from zymase.passes.derivatives.loops import remembering_budgets, tape_budget
from zymase.passes.derivatives.smoothing import smoothed
from zymase.passes.derivatives.sweeps import push_forward, split_vjp
from zymase.passes.derivatives.tangents import Mask, dense_where, spread


def forward(function: Function, varied: Mask, wanted: Mask) -> Function:
    """(arguments, tangents of the varied ones) -> (results, tangents of the wanted ones)."""
    types = function.arg_types

    def body(*args: Value) -> list[Value]:
        primals, tangents = args[: len(types)], spread(args[len(types) :], varied)
        results, outgoing = push_forward(function.body, primals, tangents, wanted)
        return results + dense_where(wanted, outgoing, results)

    with hlo.stage("forward differentiation", function):
        function = smoothed(function)
        derivative = hlo.build(body, [*types, *compress(types, varied)])
        derivative = zeros.in_forward_mode(derivative, varied, sum(varied))
    return hlo.verify(derivative, "forward differentiation")


def reverse(
    function: Function, varied: Mask, wanted: Mask, has_unit_seed: bool = False
) -> tuple[Function, Function]:
    """The reverse derivative, as its forward and its backward sweep.

    The first maps the arguments to the results and then the residuals. The second maps the
    cotangents of the wanted results, and the residuals, to those of the varied arguments.
    """
    with hlo.stage("reverse differentiation", function):
        sweeps = split_vjp(smoothed(function), varied, wanted)
        first, second = zeros.in_reverse_mode(*sweeps, varied, sum(wanted), has_unit_seed)
    hlo.verify(first, "reverse differentiation")
    return first, hlo.verify(second, "reverse differentiation")
