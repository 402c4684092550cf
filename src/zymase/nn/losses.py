"""Losses and accuracy. They compute in at least float32, and classes are on the last axis.

`reduction` is "mean", "sum", or "none" for a loss for each example.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.nn.activations import log_softmax, softplus
from zymase.nn.arguments import fraction
from zymase.nn.operands import array, cast, widened
from zymase.tracing import Operand
from zymase.tracing.validation import refuse

OTHER_LOSSES = (
    "For yes-or-no targets use nn.binary_cross_entropy_with_logits as the loss, and for "
    "regression nn.mse."
)
_ROUNDING_OF_A_SUM = 0.02
"""How far from 1 a sum of probabilities may be. They may have been rounded to bfloat16."""


class _Counts(tracing.TraceLocal):
    trace: tracing.Trace | None = None
    found: list[Any]


@contextlib.contextmanager
def counting() -> Iterator[list[Any]]:
    """Lists the divisor of each mean taken in here, which is its weight among batches."""
    counts = _Counts.current()
    counts.trace, counts.found = tracing.current_trace(), []
    try:
        yield counts.found
    finally:
        counts.trace = None


def _mean(terms: Array, weights: Operand | None = None) -> Any:
    counts, count = _Counts.current(), terms.size if weights is None else np.sum(weights)
    # A count from a branch or a loop's body would not outlive it.
    if counts.trace is not None and counts.trace is tracing.active_trace():
        counts.found.append(count)
    return np.mean(terms) if weights is None else np.sum(terms) / count


def _reduced(losses: Array, reduction: str, weights: Operand | None = None) -> Any:
    if reduction == "mean":
        return _mean(losses, weights)
    if reduction not in ("sum", "none"):
        raise located(ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}'))
    return np.sum(losses) if reduction == "sum" else losses


def _has_labels(logits: Array, targets: Array) -> bool:
    """Whether the targets are class numbers, and not probabilities."""
    if logits.ndim and targets.shape == logits.shape[:-1] and targets.dtype.kind in "biu":
        return True
    if logits.ndim and targets.shape == logits.shape and hlo.is_float(targets.dtype):
        return False
    raise located(
        ValueError(
            f"logits of shape {logits.shape} go with integer labels of shape {logits.shape[:-1]}, "
            f"or float probabilities of their own shape, not with {targets.dtype} of shape "
            f"{targets.shape}. Classes go on the last axis."
        )
    )


def is_distribution(targets: Array) -> Any:
    """For each row along the last axis, whether it holds the probabilities of classes."""
    sums_to_one = np.abs(np.sum(widened(targets), -1) - 1) <= _ROUNDING_OF_A_SUM
    return sums_to_one & np.all(targets >= 0, -1)


def _checked_labels(labels: Array, classes: int, ignore_index: int) -> tuple[Array, Array]:
    """The labels, and which of them count."""
    counted = labels != ignore_index if labels.dtype.kind != "b" else np.ones_like(labels)
    message = f"label {{}} is out of bounds for {classes} classes"
    refuse(counted & ((labels < 0) | (labels >= classes)), IndexError, message, labels)
    return cast(labels, np.int32), counted


@hiding_our_frames
def cross_entropy(
    logits: Operand,
    labels: Operand,
    *,
    weight: Operand | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """The negative log probability that `softmax(logits)` gives to the labels.

    `labels` are integers with one axis less than `logits`, or else probabilities. `weight` has a
    factor for each class. Labels equal to `ignore_index` are left out, also from the mean.
    """
    logits, labels = widened(logits), array(labels)
    if logits.shape[-1:] == (1,):
        problem = f"logits of shape {logits.shape} have one class, whose cross-entropy is always 0"
        raise located(ValueError(f"{problem}. {OTHER_LOSSES}"))
    has_labels = _has_labels(logits, labels)
    smoothing = fraction("label_smoothing", label_smoothing)
    classes, surprise = logits.shape[-1], -log_softmax(logits)
    if weight is not None:
        weight = cast(array(weight), logits.dtype)
        if weight.shape != (classes,):
            raise located(ValueError(f"weight must have shape ({classes},), not {weight.shape}"))
        surprise = surprise * weight
    counted = shares = None
    if has_labels:
        labels, counted = _checked_labels(labels, classes, ignore_index)
        # A comparison fuses with its neighbours, where the gradient of indexing is a scatter.
        is_label = labels[..., None] == np.arange(classes, dtype=np.int32)
        losses = np.sum(np.where(is_label, surprise, 0), -1)
        shares = 1 if weight is None else np.sum(np.where(is_label, weight, 0), -1)
        shares = cast(counted, logits.dtype) * shares
    else:
        is_ruled_out = (labels == 0) & np.isinf(surprise)
        losses = np.sum(cast(labels, logits.dtype) * np.where(is_ruled_out, 0, surprise), -1)
    if smoothing:
        losses = (1 - smoothing) * losses + smoothing * np.mean(surprise, -1)
    return _reduced(losses if counted is None else np.where(counted, losses, 0), reduction, shares)


@hiding_our_frames
def accuracy(logits: Operand, labels: Operand, *, ignore_index: int = -100) -> Any:
    """The share of examples whose largest logit is at the label.

    With one logit for each example, in shape `(n,)` or `(..., 1)`, a positive logit predicts the
    label 1. Labels equal to `ignore_index` are left out.
    """
    logits, labels = array(logits), array(labels)
    if logits.shape[-1:] == (1,) or (logits.ndim == 1 and labels.ndim):
        is_right, counted = _binary_hits(logits, labels, ignore_index)
    else:
        if not _has_labels(logits, labels):
            message = (
                "a row of the targets does not hold probabilities that sum to 1. If each logit "
                "answers a yes-or-no question, use nn.accuracy(logits[..., None], targets)."
            )
            refuse(~is_distribution(labels), ValueError, message)
            labels = np.argmax(labels, -1)
        labels, counted = _checked_labels(labels, logits.shape[-1], ignore_index)
        is_right = np.argmax(logits, -1) == labels
    return _mean(counted & is_right, counted)


def _binary_hits(logits: Array, labels: Array, ignore_index: int) -> tuple[Array, Array]:
    """Which predictions are right, and which count."""
    if logits.shape not in (labels.shape, (*labels.shape, 1)) and labels.shape != (
        *logits.shape,
        1,
    ):
        problem = f"logits of shape {logits.shape} have labels of shape {labels.shape}"
        raise located(ValueError(f"{problem}. Give one label for each logit."))
    labels = widened(labels).reshape(logits.shape)
    counted = labels != ignore_index
    message = "the label of a single logit must be from 0 to 1, not {}"
    refuse(counted & ~((labels >= 0) & (labels <= 1)), ValueError, message, labels)
    return np.where(labels > 0.5, logits > 0, logits <= 0), counted


def _paired(predictions: Operand, targets: Operand) -> tuple[Array, Array]:
    """Integer targets and Python numbers take the dtype of the predictions."""
    predictions, is_number = widened(predictions), isinstance(targets, int | float)
    targets = array(targets)
    adapts = (is_number and targets.shape == ()) or not hlo.is_inexact(targets.dtype)
    pairs = zip(reversed(predictions.shape), reversed(targets.shape), strict=False)
    if targets.ndim > predictions.ndim or any(n not in (full, 1) for full, n in pairs):
        problem = f"predictions of shape {predictions.shape} have targets of shape {targets.shape}"
        raise located(ValueError(f"{problem}. Reshape one to the shape of the other."))
    return predictions, cast(targets, predictions.dtype) if adapts else widened(targets)


def _errors(predictions: Operand, targets: Operand) -> Array:
    errors = np.subtract(*_paired(predictions, targets))
    return np.abs(errors) if hlo.is_complex(errors.dtype) else errors


@hiding_our_frames
def mse(predictions: Operand, targets: Operand, *, reduction: str = "mean") -> Any:
    """The squared error. Targets may broadcast to the predictions, but not the other way."""
    return _reduced(np.square(_errors(predictions, targets)), reduction)


@hiding_our_frames
def mae(predictions: Operand, targets: Operand, *, reduction: str = "mean") -> Any:
    """The absolute error."""
    return _reduced(np.abs(_errors(predictions, targets)), reduction)


@hiding_our_frames
def huber(
    predictions: Operand, targets: Operand, *, delta: float = 1.0, reduction: str = "mean"
) -> Any:
    """Half the squared error up to an error of `delta`, and linear from there."""
    errors = _errors(predictions, targets)
    linear = delta * (np.abs(errors) - 0.5 * delta)
    return _reduced(np.where(np.abs(errors) < delta, 0.5 * np.square(errors), linear), reduction)


@hiding_our_frames
def binary_cross_entropy_with_logits(
    logits: Operand, targets: Operand, *, reduction: str = "mean"
) -> Any:
    """The cross-entropy of `sigmoid(logits)` and targets from 0 to 1."""
    logits, targets = _paired(logits, targets)
    return _reduced(targets * softplus(-logits) + (1 - targets) * softplus(logits), reduction)
