"""Refuses ops that need a partner. XLA would wait for it forever, or compute without it."""

from zymase.backends.target import WORKAROUNDS, Target
from zymase.errors import UnsupportedError, located
from zymase.hlo import Op, Value


@WORKAROUNDS.on(
    *("infeed", "outfeed", "send", "recv", "all_gather", "all_reduce", "all_to_all"),
    *("collective_broadcast", "collective_permute", "cross-replica-sum", "reduce_scatter"),
)
def _needs_a_partner(op: Op, inputs: list[Value], target: Target) -> None:
    processes = op.attrs.get("replica_groups", op.attrs.get("source_target_pairs"))
    if processes is None or processes.any():
        message = (
            f"stablehlo.{op.name} exchanges data with another process or the host, and a module "
            "runs alone. Export it for one device, with such data as arguments and results."
        )
        raise located(UnsupportedError(message), op.line)
