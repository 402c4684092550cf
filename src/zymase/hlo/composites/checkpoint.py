"""The composite whose reverse sweep recomputes its insides from its operands."""

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.rewrite import trimmed

CHECKPOINT = "@zymase.checkpoint"


def checkpoint(
    body: hlo.Body, *, prevent_cse: bool = True, recomputes: bool = False
) -> list[Value]:
    """Emit `body()`. The values that it uses become the operands.

    `recomputes` marks the reverse sweep of another checkpoint. With `prevent_cse`, lowering keeps
    XLA from merging the two.
    """
    function = trimmed(hlo.build(body, [], closure=True))
    operands, function.captures, function.name = function.captures, [], CHECKPOINT[1:]
    return hlo.composite(
        CHECKPOINT, operands, function, prevent_cse=prevent_cse, recomputes=recomputes
    )
