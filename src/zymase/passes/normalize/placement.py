"""Ops that only say where a value lives. Without them, one device computes the same results."""

from zymase.hlo import Op, Value
from zymase.passes.normalize.table import PATTERNS, refusal


@PATTERNS.on(
    *("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.sharding_group"),
    *("@Sharding", "@LayoutConstraint", "@annotate_device_placement"),
    *("@xla.sdy.FuncResultSharding", "@xla.sdy.PropagationBarrier", "@xla.sdy.ShardingGroup"),
)
def _annotation(op: Op, inputs: list[Value]) -> list[Value]:
    if op.results and [x.type for x in inputs] != op.result_types:
        raise refusal(op, "must have the types of its operands")
    return inputs[: len(op.results)]


@PATTERNS.on(
    *("@SPMDFullToShardShape", "@SPMDShardToFullShape", "@CustomSPMDPartitioning"),
    *("@xla.sdy.GlobalToLocalShape", "@xla.sdy.LocalToGlobalShape"),
)
def _manual_partitioning(op: Op, inputs: list[Value]) -> list[Value]:
    raise refusal(op, "belongs to code written for one shard. Export the function for one device.")
