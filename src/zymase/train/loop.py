"""`fit` and `evaluate`."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from zymase import hlo, nn
from zymase.errors import ArgumentError, hiding_our_frames, located, user_line
from zymase.jitting.buckets import exact_shapes
from zymase.jitting.mesh import Mesh
from zymase.nn.arguments import size, source_of
from zymase.nn.checkpoints.tensor_files import FilePath
from zymase.nn.layer import checked_function, set_mode, with_modes
from zymase.optim.optimizer import Optimizer
from zymase.random.generator import Seed
from zymase.tracing.arrays.annotations import DTypeArg
from zymase.train import steps
from zymase.train.data import Batch, Batches, Data, Examples, count_of, read
from zymase.train.finite import NotFinite, Weights
from zymase.train.placement import batch_axis, lodged, split
from zymase.train.record import Record, merged
from zymase.train.resuming import Checkpoint
from zymase.train.steps import Measure, Task
from zymase.transforms.signatures import Function

Metrics = Mapping[str, Measure] | Sequence[Measure] | None
History = dict[str, hlo.Array]
_BATCH_SIZE = 32


def _measures(loss: Measure, metrics: Metrics) -> dict[str, Measure]:
    named = [("loss", loss)]
    if isinstance(metrics, Mapping):
        named += metrics.items()
    else:
        named += [(getattr(f, "__name__", type(f).__name__), f) for f in metrics or ()]
    if len(dict(named)) < len(named):
        problem = (
            f"the loss and the metrics need different names, not {[name for name, _ in named]}"
        )
        raise located(ArgumentError(f"{problem}. Pass the metrics as a dict."))
    return {name: checked_function("a loss or a metric", f) for name, f in named}


@contextlib.contextmanager
def _in_mode(model: Function, mode: bool | None) -> Iterator[None]:
    before = {node: node.obj.training for node in with_modes(model)}
    try:
        if mode is not None:
            nn.train(model, mode)
        yield
    finally:
        for node, old in before.items():
            set_mode(node, old)


@hiding_our_frames
def evaluate(
    model: Function,
    data: Iterable[object],
    loss: Measure = nn.cross_entropy,
    *,
    metrics: Metrics = None,
    batch_size: int = 256,
    compute_dtype: DTypeArg = None,
    mesh: Mesh | None = None,
) -> dict[str, float]:
    """The means of the loss and the metrics over `data`, as `fit` takes it, in evaluation mode."""
    source = read(data, "data", size("batch_size", batch_size), False, False)
    measures, objects = _measures(loss, metrics), [model]
    if mesh is not None:
        batch_axis(mesh)
    with lodged(objects, mesh):
        means = _evaluated(objects[0], source, Task(tuple(measures.values()), compute_dtype), mesh)
    return dict(zip(measures, means, strict=True))


def _evaluated(model: Function, data: Data, task: Task, mesh: Mesh | None) -> list[float]:
    with _in_mode(model, False), exact_shapes(data.is_uniform):
        tables = [np.array(steps.measured(model, *split(b, mesh), task)) for b in data.batches()]
    return [mean for mean, _ in merged(tables)]


@hiding_our_frames
def fit(
    model: Function,
    opt: object,
    data: Iterable[object],
    loss: Measure = nn.cross_entropy,
    *,
    epochs: int = 1,
    batch_size: int | None = None,
    metrics: Metrics = None,
    validation: Iterable[object] | None = None,
    shuffle: bool | None = None,
    drop_last: bool = False,
    rng: Seed = None,
    compute_dtype: DTypeArg = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
    callback: Callable[[int, History], object] | None = None,
    accumulate: int = 1,
    mesh: Mesh | None = None,
) -> History:
    """Train `model` in place, by the gradient of `loss(model(x), y)` on batches of `data`.

    Args:
        opt: an optimiser, or a list of them that each train their own parameters.
        data: a pair `(x, y)` of arrays, data frames, sparse matrices or structures of them. Or
            batches that are such pairs, from a list, a `DataLoader` or any other iterable.
        batch_size, shuffle, drop_last: how to make batches of a pair. By default they have 32
            examples, in a new order each epoch, and a short last batch is kept.
        metrics: functions like `loss`, in a list or by name in a dict.
        validation: data to evaluate after each epoch.
        rng: a generator or a seed for the order of the examples. The default is `opt.steps`.
        compute_dtype: "bfloat16" computes in that, as `autocast` does.
        checkpoint: a file that is saved after each epoch, and after every `checkpoint_every`
            steps. If it exists, the fit goes on from there until `epochs` are done in all.
        progress: whether to show a bar on standard error.
        callback: is called as `callback(epoch, history)` after each epoch, counted from 0. It may
            change the model and the optimiser, and stops the fit by returning True.
        accumulate: how many batches make one step, which is that of the batches joined.
        mesh: each batch is split over its axis "data", or else over its first axis.

    Returns each epoch's mean of "loss" and of each metric, the same with "val_" in front for
    `validation`, and "step_loss". A step whose loss or gradient is not finite is not taken, and
    raises FloatingPointError.
    """
    rows = _BATCH_SIZE if batch_size is None else size("batch_size", batch_size)
    source = read(data, "data", rows, shuffle is None or bool(shuffle), bool(drop_last))
    held_out = None if validation is None else read(validation, "validation", rows, False, False)
    measures, epochs = _measures(loss, metrics), size("epochs", epochs)
    _refuse_misuse(source, held_out, epochs, bool(shuffle or drop_last))
    if checkpoint is None and checkpoint_every is not None:
        raise located(ValueError("checkpoint_every needs a path in checkpoint="))
    if callback is not None:
        checked_function("callback", callback)
    if mesh is not None:
        batch_axis(mesh)
    # The default is the same in every process and on every run, but not in a fit that follows one.
    first = steps.optimizers(opt)[0]
    seed = int(getattr(first, "steps", 0) if rng is None else source_of(rng).integers(2**63))
    run = _Run(
        Record(seed, list(measures), held_out is not None),
        Task(tuple(measures.values()), compute_dtype),
        source,
        held_out,
        size("accumulate", accumulate),
        mesh,
    )
    run.every = None if checkpoint_every is None else size("checkpoint_every", checkpoint_every)
    run.expected_size = None if isinstance(held_out, Examples) else batch_size
    fixed = {"accumulate": run.accumulate} | ({"seed": seed} if type(rng) is int else {})
    try:
        with lodged(objects := [model, opt], mesh):
            run.adopt(cast(Function, objects[0]), objects[1])
            run.weights = Weights(run.model, steps.optimizers(run.opt))
            if checkpoint is not None:
                run.checkpoint = Checkpoint(checkpoint, run.model, run.opt, source, fixed)
                if not run.checkpoint.resume(run.record):
                    run.save()  # A bad path shows now, not after the first epoch.
            run.train(epochs, callback, progress)
            run.weights.require_finite()
    finally:
        run.adopt(model, opt)
    return run.record.history()


def _refuse_misuse(data: Data, held_out: Data | None, epochs: int, is_batching: bool) -> None:
    if isinstance(data, Batches) and is_batching:
        problem = "shuffle and drop_last are for a pair (x, y), but data is already in batches"
        raise located(ArgumentError(f"{problem}. Leave them out, and set them in the loader."))
    for name, source in (("data", data), ("validation", held_out)):
        if isinstance(source, Batches) and source.is_single_use and epochs > 1:
            problem = f"{name} is an iterator, which would be empty after the first epoch"
            raise located(ArgumentError(f"{problem}. Pass list() of it, or a class with __iter__."))


class _Run:
    """The loops over epochs and over steps."""

    weights: Weights
    checkpoint: Checkpoint | None = None
    every: int | None = None
    expected_size: int | None = None
    """The `batch_size` that the user gave, unless it may be meant for the validation data."""

    def __init__(
        self,
        record: Record,
        task: Task,
        data: Data,
        held_out: Data | None,
        accumulate: int,
        mesh: Mesh | None,
    ) -> None:
        self.record, self.task, self.data, self.held_out = record, task, data, held_out
        self.accumulate, self.mesh = accumulate, mesh
        self.per_epoch = None if data.length is None else -(-data.length // accumulate)

    def adopt(self, model: Function, opt: object) -> None:
        self.model, self.opt = model, opt
        for each in steps.optimizers(opt):
            if isinstance(each, Optimizer):
                each._watch(model)

    def train(
        self, epochs: int, callback: Callable[[int, History], object] | None, progress: bool
    ) -> None:
        from tqdm.auto import tqdm  # Slow to import.

        record = self.record
        total = self.per_epoch and max(epochs * self.per_epoch, record.done)
        with tqdm(total=total, initial=record.done, unit="step", disable=not progress) as bar:
            for epoch in range(record.reported, epochs):
                bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
                if epoch == len(record.ends):  # Otherwise only its callback is still due.
                    mode = None if getattr(self.model, "training", True) else True
                    with _in_mode(self.model, mode):
                        for _ in self._steps(epoch):
                            if progress:
                                bar.set_postfix_str(record.summary(), refresh=False)
                            bar.update()
                    record.end_epoch(self._validation())
                    bar.set_postfix_str(record.summary(), refresh=False)
                    if callback is not None:
                        self._save_epoch()  # An error in the callback then loses nothing.
                answer = None if callback is None else callback(epoch, record.history())
                record.reported += 1
                self._save_epoch()
                if _is_true(answer):
                    break

    def _validation(self) -> dict[str, float]:
        if self.held_out is None:
            return {}
        means = _evaluated(self.model, self.held_out, self.task, self.mesh)
        return dict(zip(self.record.steps, means, strict=True))

    def _save_epoch(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.mark_epoch()
        self.save()

    def save(self) -> None:
        if self.checkpoint is not None:
            self.weights.require_finite()
            self.checkpoint.save(self.record)

    def _steps(self, epoch: int) -> Iterator[None]:
        """Take the steps that the epoch still lacks, and yield after each."""
        record = self.record
        batches = self.data.batches(record.seed, epoch, record.done_in_epoch * self.accumulate)
        for first in batches:
            if not record.done:
                self._check_size(count_of(first))
            group = itertools.chain([first], itertools.islice(batches, self.accumulate - 1))
            try:
                # Padding changes the rounding, and a resumed fit must repeat every bit.
                with exact_shapes(self.checkpoint is not None or self.data.is_uniform):
                    record.add_step(merged(self._step(group)))
            except NotFinite as error:
                problem, advice = error.args
                message = f"{problem} at step {record.done + 1}, which was not taken. {advice}"
                raise located(FloatingPointError(message)) from None
            is_due = self.every is not None and record.done % self.every == 0
            if is_due and record.done_in_epoch != self.per_epoch:
                self.save()
            yield

    def _step(self, group: Iterable[Batch]) -> list[hlo.Array]:
        """Returns the table of each batch."""
        model, opt, placed = self.model, self.opt, (split(batch, self.mesh) for batch in group)
        if self.accumulate == 1:
            return [steps.measured_step(model, opt, x, y, self.task) for x, y in placed]
        tables, sums = [], None
        for x, y in placed:
            table, sums = steps.accumulated(model, opt, x, y, self.task, sums)
            tables.append(table)
        assert sums is not None
        steps.apply_sums(model, opt, sums)
        return tables

    def _check_size(self, count: int) -> None:
        """Of the first batch."""
        if self.data.length == 1:
            return
        if self.expected_size not in (None, count):
            problem = f"batch_size is {self.expected_size}, but data is in batches of {count}"
            raise located(ArgumentError(f"{problem}. Leave it out, and set it in the loader."))
        if self.mesh is not None and count % (parts := self.mesh.shape[batch_axis(self.mesh)]):
            message = (
                f"batches of {count} do not split over {parts} devices, so each device computes "
                f"all of them. Make the batch size a multiple of {parts}."
            )
            warnings.warn_explicit(message, RuntimeWarning, *(user_line() or ("<unknown>", 0)))


def _is_true(answer: object) -> bool:
    """Not what a logging call happens to return, such as a count of characters."""
    return (type(answer) is bool or getattr(answer, "dtype", None) == hlo.BOOL) and bool(answer)
