"""Keeps XLA from undoing a checkpoint."""

from zymase import hlo
from zymase.backends.fusion import materialized
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, Value
from zymase.hlo.composites.checkpoint import CHECKPOINT


@FORMS.on(CHECKPOINT)
def _recomputation(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA would merge a recomputation with the first run, even across a barrier.

    It merges nothing into a branch, and starts that only once the cotangents are there.
    """
    if not (op.params["recomputes"] and op.params["prevent_cse"]):
        return None
    branches = [
        lambda: list(map(hlo.zeros_like, op.results)),
        lambda: (
            hlo.copy(op, inputs, composite_attributes=op.params | {"prevent_cse": False}).results
        ),
    ]
    return hlo.case(materialized(hlo.constant(1, "int32")), branches, op.result_types)
