"""Ops that hold or name other code: loops, branches, composites and calls to the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zymase.hlo.abi import Kernel
from zymase.hlo.builder import Body, Region, build, current_builder, emit
from zymase.hlo.graph import Function, Value
from zymase.hlo.ops.elementwise import constant, convert
from zymase.hlo.ops.movement import blank_stack, with_rows
from zymase.hlo.types import INDEX, DType, Shape, TensorType

ErrorMaker = Callable[..., BaseException]

BRANCHES = ("case", "if")
CONTROL_FLOW = ("while", *BRANCHES)
CHECK = "@zymase.check"
CALLBACK = "@zymase.callback"
GENERATED = "@zymase.generated"
SCALE = "@zymase.scale"
STOP_GRADIENT = "@zymase.stop_gradient"


def while_(keep_going: Callable[..., Value], body: Body, carries: Sequence[Value]) -> list[Value]:
    types = [carry.type for carry in carries]
    regions = [Region(types, lambda *state: [keep_going(*state)]), Region(types, body)]
    return emit("while", carries, types, regions=regions).results


def repeat(
    count: Value | int, step: Body, carries: Sequence[Value], dtype: DType = INDEX
) -> list[Value]:
    """A loop of `carries = step(i, *carries)` for each `i` below `count`."""
    start = [constant(0, dtype), *carries]
    return while_(lambda i, *_: i < count, lambda i, *xs: [i + 1, *step(i, *xs)], start)[1:]


def tabulate(count: int, rows_at: Body, likes: Sequence[Value | TensorType]) -> list[Value]:
    """A loop that stacks `rows_at(i)` for each `i` below `count`, along new first axes."""
    blanks = [blank_stack(like, count) for like in likes]
    return repeat(count, lambda i, *stacks: with_rows(stacks, i, rows_at(i)), blanks)


def case(index: Value, branches: Sequence[Body], types: Sequence[TensorType]) -> list[Value]:
    """Run one branch. A bool `index` picks branch 0 or 1; one out of range picks the last."""
    regions = [Region((), branch) for branch in branches]
    return emit("case", [convert(index, "int32")], types, regions=regions).results


def optimization_barrier(*values: Value) -> list[Value]:
    return emit("optimization_barrier", values, [value.type for value in values]).results


def composite(
    kind: str, operands: Sequence[Value], decomposition: Function | Body, **attributes: Any
) -> list[Value]:
    """Mark a computation, so that passes can give it rules and any other consumer can run it.

    `kind` is "@" and the composite's name. A decomposition given as a Python function is built
    once for each set of operand types and attributes, so it may depend on nothing else.
    """
    name = kind.removeprefix("@")
    if not isinstance(decomposition, Function):
        types = tuple(value.type for value in operands)
        memo, key = current_builder().context.memo, (kind, types, repr(attributes))
        if key not in memo:
            memo[key] = _build_without_lines(decomposition, types, name)
            memo[key].source = decomposition
        decomposition = memo[key]
        assert isinstance(decomposition, Function)
    attrs: dict[str, Any] = {"name": name, "decomposition": decomposition}
    if attributes:
        attrs["composite_attributes"] = attributes
    return emit("composite", operands, decomposition.result_types, attrs).results


def _build_without_lines(body: Body, types: Sequence[TensorType], name: str) -> Function:
    """The ops of a shared function take the line of whichever op they are inlined for."""

    def unlocated(*args: Value) -> Sequence[Value]:
        current_builder().line = None
        return body(*args)

    return build(unlocated, types, name)


def stop_gradient(x: Value) -> Value:
    return composite(STOP_GRADIENT, [x], lambda operand: [operand])[0]


def check(failed: Value, error: ErrorMaker, *details: Value) -> None:
    """Make the call raise `error(*details)`, at this line, if any element of `failed` is true.

    The details are integers or floats of the shape of `failed`; `error` gets the Python numbers
    at the first failure. The program runs on after a failure, so it must stay harmless.
    """
    attrs = {"call_target_name": CHECK[1:], "has_side_effect": True}
    emit("custom_call", [failed, *details], (), attrs, host=error)


def callback(
    function: Callable[..., Sequence[Any]], operands: Sequence[Value], types: Sequence[TensorType]
) -> list[Value]:
    """Call `function` on the host with NumPy arrays, in program order, for arrays of `types`."""
    attrs = {"call_target_name": CALLBACK[1:], "has_side_effect": True}
    return emit("custom_call", operands, types, attrs, host=function).results


def host_kernel(
    kernel: object, operands: Sequence[Value], types: Sequence[TensorType]
) -> list[Value]:
    """A callback to a `NumpyKernel`. It has no effect, so passes may drop, merge and repeat it."""
    return emit(
        "custom_call", operands, types, {"call_target_name": CALLBACK[1:]}, host=kernel
    ).results


def row_major(rank: int) -> Shape:
    """NumPy's layout, as a custom call states it: the axes from minor to major."""
    return tuple(reversed(range(rank)))


def kernel_call(
    target: str,
    operands: Sequence[Value],
    types: Sequence[TensorType],
    options: dict[str, Any],
    layout: Callable[[int], Shape] = row_major,
    overwritten: int | None = None,
) -> list[Value]:
    """Call a library through XLA's FFI. The first result may reuse the operand `overwritten`."""
    attrs = {
        "call_target_name": target,
        "api_version": 4,
        "backend_config": options,
        "operand_layouts": [layout(x.ndim) for x in operands],
        "result_layouts": [layout(len(tensor.shape)) for tensor in types],
    }
    if overwritten is not None:
        attrs["output_operand_aliases"] = [((0,) if len(types) > 1 else (), overwritten)]
    return emit("custom_call", operands, types, attrs).results


def generated_call(
    kernel: Kernel, operands: Sequence[Value], types: Sequence[TensorType]
) -> list[Value]:
    """Stands for a kernel of ours, until the program is linked."""
    attrs = {"call_target_name": GENERATED[1:], "has_side_effect": bool(kernel.sites)}
    return emit("custom_call", operands, types, attrs, host=kernel).results


def handler_call(
    target: str,
    kernel: Kernel,
    operands: Sequence[Value],
    types: Sequence[TensorType],
    aliases: Mapping[int, int],
    has_effect: bool = False,
) -> list[Value]:
    """`aliases` gives the result that reuses an operand."""
    attrs = {
        "call_target_name": target,
        "api_version": 4,
        "has_side_effect": has_effect,
        "operand_layouts": [row_major(x.ndim) for x in operands],
        "result_layouts": [row_major(len(tensor.shape)) for tensor in types],
        "output_operand_aliases": [((j,) * (len(types) > 1), i) for i, j in aliases.items()],
    }
    return emit("custom_call", operands, types, attrs, host=kernel).results
