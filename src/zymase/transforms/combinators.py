"""`cond`, `while_loop`, `fori_loop` and `scan`. On plain values they are plain Python."""

import contextvars
import operator
from typing import Any

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, hiding_our_frames, located
from zymase.frontend.builtins.iteration import iterable
from zymase.frontend.control.iterables import indexed
from zymase.jitting.compiled import internal
from zymase.objects import Graph, Kind
from zymase.tracing import regions
from zymase.transforms.leaves import types_of
from zymase.transforms.signatures import Function


class _Loop:
    """Holds the state, so that a region finds it like any attribute."""

    def __init__(self, state: Any) -> None:
        self.state = state


@hiding_our_frames
def cond(pred: object, true_fun: Function, false_fun: Function, *operands: object) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`."""
    condition = tracing.truth(pred)
    if type(condition) is bool:
        return frontend.callee(true_fun if condition else false_fun)(*operands)
    return regions.branch(
        condition,
        lambda: frontend.callee(true_fun)(*operands),
        lambda: frontend.callee(false_fun)(*operands),
    )


@hiding_our_frames
def while_loop(cond_fun: Function, body_fun: Function, init_val: object) -> Any:
    """`while cond_fun(state): state = body_fun(state)`, from `init_val`. Returns the state."""
    loop = _Loop(init_val)

    def test() -> Any:
        return tracing.truth(frontend.callee(cond_fun)(loop.state))

    def step() -> Any:
        loop.state = frontend.callee(body_fun)(loop.state)
        return test()

    holds = test()
    if tracing.active_trace() and holds is not False:
        regions.while_loop(holds, step)
        return loop.state
    while holds:
        holds = step()
    return loop.state


@hiding_our_frames
def fori_loop(lower: object, upper: object, body_fun: Function, init_val: object) -> Any:
    """`for i in range(lower, upper): state = body_fun(i, state)`. The bounds may be traced."""
    loop = _Loop(init_val)

    def step(i: Any) -> None:
        loop.state = frontend.callee(body_fun)(i, loop.state)

    indices = iterable(range)(lower, upper)
    if tracing.active_trace() is None:
        for i in indices:
            step(i)
    elif indices:
        positions = indexed(indices)
        assert positions is not None
        certain = type(positions.count) is int
        regions.counted_loop(positions.count, lambda k: step(positions.item(k)), None, certain)
    return loop.state


@hiding_our_frames
def scan(
    f: Function, init: object, xs: object = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """For each `x` along the first axis of `xs`, `carry, y = f(carry, x)`.

    Returns the last carry and the `y`s stacked. All three may be any structure.
    """
    lengths = {tracing.shape_of(leaf.obj)[:1] for leaf in Graph(xs, Kind.DATA).leaves}
    lengths |= set() if length is None else {(operator.index(length),)}
    if len(lengths) != 1 or () in lengths:
        problem = (
            "scan needs one length, from the first axes of xs or from length=, but got "
            f"{sorted(lengths)}"
        )
        raise located(ArgumentError(problem))
    ((count,),) = lengths
    loop, stacks = _Loop(init), _Stacks(count)

    def step(counter: Any) -> None:
        i = count - 1 - counter if reverse else counter
        rows = Graph(xs, Kind.DATA)
        x = rows.rebuild([_row(leaf.obj, i) for leaf in rows.leaves])
        result = frontend.callee(f)(loop.state, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise located(ArgumentError("the function of a scan must return a pair (carry, y)"))
        loop.state = result[0]
        stacks.store(i, result[1])

    if tracing.active_trace():
        regions.counted_loop(count, step, None, hlo.dims.lowest(count) > 0)
    elif count == 0:  # Only a trace can tell the shapes of the ys.
        return internal(scan)(f, init, xs, 0)
    else:
        for counter in range(count):
            step(counter)
    return loop.state, stacks.result()


def _row(array: Any, i: Any) -> Any:
    if tracing.shape_of(array)[0] != 0:
        return tracing.call(operator.getitem, (array, i))
    return tracing.wrap(hlo.full(array.shape[1:], 0, array.dtype))


class _Stacks:
    """The stacked `y`s. Their shapes show only when the body first runs."""

    _opaque_to_walks = True

    def __init__(self, count: int) -> None:
        self._count = count
        self._outer, self._outside = tracing.active_trace(), contextvars.copy_context()
        self._arrays: list[Any] = []
        self._rows: dict[int, list[hlo.Array]] = {}

    def store(self, i: Any, y: object) -> None:
        self._graph = Graph(y, Kind.DATA | Kind.INTEGER)
        types = types_of(self._graph.leaves)
        if self._outer is None:
            self._rows[i] = [np.array(leaf.obj) for leaf in self._graph.leaves]
            return
        if types != [hlo.TensorType(array.shape[1:], array.dtype) for array in self._arrays]:
            self._arrays = [self._zeros(tensor) for tensor in types]
        for array, leaf in zip(self._arrays, self._graph.leaves, strict=True):
            if self._count:
                array[i] = leaf.obj

    def _zeros(self, row: hlo.TensorType) -> Any:
        assert self._outer is not None
        if hlo.dims.is_variable(shape := (self._count, *row.shape)):
            return self._outside.run(lambda: tracing.new_array(hlo.full(shape, 0, row.dtype)))
        array = tracing.known_array(np.zeros(shape, row.dtype))
        self._outer.own(array._buffer)
        return array

    def result(self) -> Any:
        if self._outer is not None:
            return self._graph.rebuild(self._arrays)
        rows = (self._rows[i] for i in range(self._count))
        return self._graph.rebuild([np.stack(column) for column in zip(*rows, strict=True)])
