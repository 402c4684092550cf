"""XLA's zeta and polygamma are wrong by many orders of magnitude for an argument below -9."""

from zymase import hlo
from zymase.backends.target import WORKAROUNDS, Target
from zymase.hlo import Op, Value
from zymase.hlo.composites.special import alternation, is_whole


@WORKAROUNDS.on("chlo.zeta", "chlo.polygamma")
def _reflect(op: Op, inputs: list[Value], target: Target) -> list[Value]:
    """The terms of the sum with a negative base are those of two sums with a positive one."""
    order, q = inputs
    is_reflected = (q < -1) & ~is_whole(q) & is_whole(order) & (order > 0)
    fraction = q - hlo.floor(q)
    bases = [hlo.select(is_reflected, fraction, q), hlo.ceil(q) - q, 1 - q]
    name = op.name.removeprefix("chlo.")
    direct, near, far = (hlo.chlo(name, order, base) for base in bases)
    sign = alternation(order if name == "zeta" else order + 1)
    return [hlo.select(is_reflected, direct + sign * (near - far), direct)]
