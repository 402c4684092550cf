"""One batch of training or of evaluation, each as one executable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, located
from zymase.hlo import Array
from zymase.jitting.compiled import internal
from zymase.nn.losses import OTHER_LOSSES, counting, cross_entropy, is_distribution
from zymase.nn.naming import by_name, name_of
from zymase.nn.operands import widened
from zymase.objects import Graph, Kind, Node
from zymase.optim.optimizer import Optimizer
from zymase.tracing import LeafType, Operand
from zymase.tracing.arrays.annotations import DTypeArg
from zymase.tracing.validation import refuse
from zymase.train import finite
from zymase.train.data import count_of
from zymase.train.precision import autocast
from zymase.transforms.derivatives import value_and_grad
from zymase.transforms.leaves import inexact_leaves
from zymase.transforms.signatures import Function

Measure = Callable[[Any, Any], Any]
"""Takes the model's outputs and the targets of a batch. Gives a mean, or `(mean, count)`."""


class Task(NamedTuple):
    """What stays the same from batch to batch."""

    measures: tuple[Measure, ...]
    """The loss, and then the metrics."""
    compute_dtype: DTypeArg


class Sums(NamedTuple):
    """Of the batches so far: their gradients by name, each times its count, and the counts."""

    gradients: dict[str, Array]
    weight: Array


def optimizers(opt: object) -> list[Any]:
    """One optimiser, or several that each train their own parameters."""
    found = list(opt) if isinstance(opt, list | tuple) and not hasattr(opt, "update") else [opt]
    if not found or not all(hasattr(x, "update") and not isinstance(x, dict | set) for x in found):
        problem = f"opt must be an optimiser or a list of them, not {opt!r}"
        raise located(ArgumentError(f"{problem}. Make one, as in optim.Adam(model)."))
    taken: frozenset[str] = frozenset()
    for each in (x for x in found if isinstance(x, Optimizer)):
        if shared := taken & each.trainable:
            problem = f"two of the optimisers train {min(shared)}"
            raise located(ArgumentError(f"{problem}. Give each its own part, with trainable=."))
        taken |= each.trainable
    return found


def _outputs(model: Function, x: object, compute_dtype: DTypeArg) -> Any:
    return frontend.callee(model if compute_dtype is None else autocast(model, compute_dtype))(x)


def _update(model: Function, opt: object, grads: object) -> None:
    for each in optimizers(opt):
        frontend.callee(each.update)(model, grads)


@internal
def step(
    model: Function,
    opt: object,
    x: object,
    y: object,
    loss: Measure = cross_entropy,
    *,
    compute_dtype: DTypeArg = None,
) -> Any:
    """Update `model` and `opt` in place by the gradient of `loss(model(x), y)`, and return it."""

    def objective(model: Function) -> Any:
        found = frontend.callee(loss)(_outputs(model, x, compute_dtype), y)
        return found[0] if _has_count(found) else found

    value, grads = value_and_grad(objective)(model)
    _update(model, opt, grads)
    return value


def _has_count(found: object) -> bool:
    return type(found) is tuple and len(found) == 2


def _mean_and_count(measure: Measure, outputs: Any, x: object, y: Any) -> tuple[Any, Any]:
    """A mean of nothing comes back as 0, with a count of 0."""
    if measure is cross_entropy:
        _refuse_other_targets(outputs, y)
    with counting() as counts:
        found = frontend.callee(measure)(outputs, y)
    value, count = found if _has_count(found) else (found, [*counts, count_of((x, y))][0])
    if shapes := [shape for shape in map(tracing.shape_of, (value, count)) if shape]:
        raise located(ValueError(f"a loss or a metric must give a scalar, not shape {shapes[0]}"))
    is_empty = count == 0
    return np.where(is_empty, 0, value)[()] if tracing.is_unknown(is_empty) else value, count


def _refuse_other_targets(outputs: Any, y: Any) -> None:
    """The default loss would take a regression's targets for weights, and the batch for classes."""
    if not isinstance(outputs, np.ndarray) or not isinstance(y, np.ndarray):
        return
    if outputs.ndim < 2 or outputs.shape[-1] == 1:
        problem = f"the loss is cross_entropy, but outputs of shape {outputs.shape} hold no classes"
        raise located(ValueError(f"{problem}. {OTHER_LOSSES}"))
    if y.shape == outputs.shape and hlo.is_float(y.dtype):
        problem = "the loss is cross_entropy, but the targets are not probabilities that sum to 1"
        refuse(~is_distribution(y) & np.any(y, -1), ValueError, f"{problem}. {OTHER_LOSSES}")


def _table(rows: Sequence[tuple[Operand, Operand]]) -> Any:
    """The mean and the count of each measure."""
    scalars = [tracing.new_array(tracing.value_of(x, np.float64)) for row in rows for x in row]
    return np.stack(scalars).reshape(-1, 2)


def _gradients(model: Function, opt: object, x: object, y: object, task: Task) -> tuple[Any, Any]:
    """Those of the loss, and the table of all the measures. It fails unless they are finite."""

    def objective(model: Function) -> tuple[Any, Any]:
        outputs = _outputs(model, x, task.compute_dtype)
        value, count = _mean_and_count(task.measures[0], outputs, x, y)
        return value, (count, outputs)

    with finite.checking_state(model):
        (value, (count, outputs)), grads = value_and_grad(objective, has_aux=True)(model)
        metrics = [_mean_and_count(metric, outputs, x, y) for metric in task.measures[1:]]
        table = _table([(value, count), *metrics])
        finite.check_loss(table[0, 0])
    finite.check_gradients(_needed(grads, opt))
    return grads, table


def _needed(grads: object, opt: object) -> dict[str, Array]:
    """By name, the gradients that the optimisers read."""
    found, named = optimizers(opt), by_name(inexact_leaves(Graph(grads, Kind.DATA)))
    if all(isinstance(each, Optimizer) for each in found):
        trained = frozenset().union(*(each.trainable for each in found))
        named = {name: node for name, node in named.items() if name in trained}
    return {name: node.obj for name, node in named.items()}


@internal
def measured_step(model: Function, opt: object, x: object, y: object, task: Task) -> Any:
    grads, table = _gradients(model, opt, x, y, task)
    _update(model, opt, grads)
    return table


@internal
def measured(model: Function, x: object, y: object, task: Task) -> Any:
    outputs = _outputs(model, x, task.compute_dtype)
    return _table([_mean_and_count(measure, outputs, x, y) for measure in task.measures])


@internal
def accumulated(
    model: Function, opt: object, x: object, y: object, task: Task, sums: Sums | None
) -> tuple[Any, Sums]:
    """The batch's table, and `sums` with its gradient added in place."""
    grads, table = _gradients(model, opt, x, y, task)
    count = table[0, 1].item()
    terms = {name: (count * widened(g))[...] for name, g in _needed(grads, opt).items()}
    if sums is None:
        return table, Sums(terms, table[0, 1, ...].copy())
    for name, term in terms.items():
        sums.gradients[name] += term
    sums.weight[...] += count
    return table, sums


@internal
def apply_sums(model: Function, opt: object, sums: Sums) -> None:
    graph, share = Graph(model, Kind.DATA), (1 / np.where(sums.weight == 0, 1, sums.weight)).item()

    def mean(leaf: Node) -> Any:
        total, like = sums.gradients.get(name_of(leaf)), LeafType.of(leaf.obj)
        return (
            None
            if total is None
            else like.holding(tracing.value_of(share * total, like.type.dtype))
        )

    _update(model, opt, graph.rebuild([mean(leaf) for leaf in graph.leaves]))
