"""The table of normalising patterns, and those that reach into other functions."""

from collections.abc import Sequence
from typing import Any

from zymase import hlo
from zymase.errors import ModuleError, located
from zymase.hlo import Function, Op, Value
from zymase.hlo.rewrite import Patterns, with_functions_mapped

PATTERNS = Patterns()


@hlo.once_per_block
def normalized(body: hlo.Block) -> Function:
    return hlo.build(
        lambda *xs: PATTERNS.inline(body, xs), body.function.arg_types, body.function.name
    )


def refusal(op: Op, problem: str) -> ModuleError:
    return located(ModuleError(f"{op.kind} {problem}"), op.line)


def emit_as(name: str, op: Op, operands: list[Value], **attrs: Any) -> list[Value]:
    """Another op with the result types of `op`."""
    return hlo.emit(name, operands, op.result_types, attrs).results


@PATTERNS.on("func.call")
def _inline(op: Op, inputs: list[Value]) -> list[Value]:
    return PATTERNS.inline(op.callee_body, inputs)


@PATTERNS.on("composite")
def _composite(op: Op, inputs: list[Value]) -> Sequence[Value] | None:
    name = op.kind[1:]
    if name.startswith("chlo.") and (name in hlo.ELEMENTWISE or name == "chlo.top_k"):
        return emit_as(name, op, inputs, **op.params)
    # Without a namespace, its kind could be taken for a custom call's.
    return _inline(op, inputs) if "." not in name or name.startswith(("chlo.", "mhlo.")) else None


@PATTERNS.on("composite", "custom_call")
def _named_functions(op: Op, inputs: list[Value]) -> list[Value]:
    attrs = with_functions_mapped(op.attrs, lambda function: normalized(function.body))
    return hlo.copy(op, inputs, **attrs).results
