"""A call, or a composite with no rule of its own, has the derivative of its callee."""

from zymase.passes.derivatives.declare import as_block
from zymase.passes.derivatives.registry import register_rule

CALL = as_block(
    lambda op: op.callee_body, lambda op, marks, through: through(op.callee_body, marks)
)
register_rule("func.call", CALL)
register_rule("composite", CALL)
