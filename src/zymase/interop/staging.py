"""Traces a function for the shapes of another library's arrays, which may hold no values."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import TraceError, hiding_our_frames, located
from zymase.hlo import DType, Function, TensorType, Value
from zymase.hlo.rewrite import needed_ops
from zymase.interop.kernel import Kernel, Operation
from zymase.jitting.arrays.exchange import foreign_dtype
from zymase.jitting.arrays.transfer import to_device
from zymase.jitting.compiled import internal, require_function
from zymase.objects import Graph, Kind
from zymase.runtime import Device
from zymase.tracing.host import HostCalls
from zymase.transforms.leaves import values_of


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for an argument or a result of the kernel."""

    _opaque_to_walks = True
    position: int
    type: TensorType


def _filled(root: object, arrays: Sequence[object]) -> Any:
    graph = Graph(root, lambda x: type(x) is _Slot)
    return graph.rebuild([arrays[leaf.obj.position] for leaf in graph.leaves])


def bridged(
    f: Callable[..., object],
    array_class: type,
    target: Callable[[Sequence[Any]], tuple[Device, bool]],
    apply: Callable[..., Sequence[object]],
) -> Callable[..., Any]:
    """`f` as a function of another library's arrays. Each call reads anew what `f` captures.

    `target(arrays)` gives the device, and whether results of 64 bits a component are narrowed to
    32. `apply(operation, *arrays)` makes the call in that library.
    """
    require_function(f)
    stage = internal(_stage)

    @functools.wraps(f, updated=())
    def call(*args: object, **kwargs: object) -> Any:
        if tracing.active_trace():
            message = "a bridged function cannot run in a compiled one. Call the NumPy function."
            raise located(TraceError(message))
        graph = Graph((args, kwargs), lambda x: isinstance(x, array_class), shared=Kind.NONE)
        arrays = [leaf.obj for leaf in graph.leaves]
        device, narrows = target(arrays)
        types = (TensorType(tuple(x.shape), foreign_dtype(x)) for x in arrays)
        slots = tuple(map(_Slot, range(len(arrays)), types))
        kernel, hidden, output = stage(f, graph.rebuild(slots), slots, narrows, _array_on(device))
        return _filled(output, apply(Operation(kernel, hidden), *arrays))

    return hiding_our_frames(call)


@functools.cache
def _array_on(device: Device) -> Any:
    """As an argument, this keeps a call's results on the device."""
    return to_device(np.zeros(()), device)


def _stage(
    f: Callable[..., object], call: object, slots: Sequence[_Slot], narrows: bool, _: object
) -> tuple[Kernel, list[Any], Any]:
    HostCalls.current().will_run = False  # The kernel runs in the other library's calls.
    with tracing.Trace() as trace:
        args = [trace.builder.argument(slot.type) for slot in slots]
        output, values = _traced(f, call, args, narrows)
        closure = trace.finish(values)
    function = hlo.verify(closure.function, "tracing")
    closure.commit(_side_results(function, len(args), len(values), len(closure.written)))

    def body(*inputs: Value) -> list[Value]:
        count = len(function.captures)
        return function(*inputs[count:], *inputs[:count])[: len(values)]

    hidden = [value.type for value in function.captures]
    kernel = Kernel(body, hidden, [x.type for x in args], [y.type for y in values])
    return kernel, [tracing.new_array(value) for value in function.captures], output


def _traced(
    f: Callable[..., object], call: object, values: Sequence[Value], narrows: bool
) -> tuple[Any, list[Value]]:
    args, kwargs = _filled(call, [tracing.new_array(value) for value in values])
    graph = Graph(frontend.callee(f)(*args, **kwargs), Kind.DATA | Kind.TRACED)
    results = values_of(graph.leaves)
    if narrows:
        results = [hlo.convert(y, _narrowed(y.dtype)) for y in results]
    return graph.rebuild([_Slot(i, y.type) for i, y in enumerate(results)]), results


def _narrowed(dtype: DType) -> DType:
    is_wide = hlo.real_dtype(dtype).itemsize == 8
    return np.dtype(f"{dtype.kind}{dtype.itemsize // 2}") if is_wide else dtype


def _side_results(
    function: Function, arg_count: int, count: int, written: int
) -> list[Value | None]:
    """Emit what the function stores elsewhere, as far as that needs no array of the call."""
    body = function.body
    unknown = set(body.args[:arg_count])
    for op in body.ops:
        if not unknown.isdisjoint(op.inputs):
            unknown.update(op.results)
    extra = body.results[count:]
    if not unknown.isdisjoint(extra[:written]):
        raise located(
            TraceError(
                "a bridged function stores values that it computes from the other library's "
                "arrays, which may hold none yet. Return the new state as a result."
            )
        )
    values = dict(zip(body.args[arg_count:], function.captures, strict=True))
    for op in needed_ops(body, [y for y in extra if y not in unknown]):
        values.update(
            zip(op.results, hlo.copy(op, [values[x] for x in op.inputs]).results, strict=True)
        )
    return [values.get(y) for y in extra]
