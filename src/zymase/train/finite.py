"""Keeps NaN and infinity out of a fit's model and checkpoint.

Each step checks its loss, its gradients and the state that the model writes. A failed check leaves
everything as it was. To check the updated weights there too would double the optimiser's time, so
they are checked only before they are saved or handed back.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import located
from zymase.hlo import Array
from zymase.nn.naming import arrays, name_of, parameters
from zymase.objects import Graph, Kind
from zymase.optim.optimizer import Optimizer
from zymase.transforms.leaves import inexact_leaves

_DIVERGED = (
    "Lower the rate or set clip_norm, and clean any NaN or infinity out of the data. If you change "
    "the data, or the weights have grown huge, start a new model and checkpoint file."
)
_NO_SLOPE = (
    "If the loss has no finite slope there, as a square root has none at 0, add a small number "
    "under the root. If the slope overflowed, lower the rate or scale the data."
)


class NotFinite(FloatingPointError):
    """A step that was not taken. Its arguments are the problem and the advice."""


def check_loss(loss: Any) -> None:
    tracing.check(
        tracing.value_of(~np.isfinite(loss)),
        lambda value: NotFinite(f"the loss is {value}", _DIVERGED),
        tracing.value_of(loss),
    )


def check_gradients(gradients: Mapping[str, Array]) -> None:
    spoilt = {name: ~np.isfinite(x) for name, x in gradients.items()}
    _check(spoilt, "the gradient of {} is NaN or infinite", _NO_SLOPE)


@contextlib.contextmanager
def checking_state(model: object) -> Iterator[None]:
    """Checks what is written to the model meanwhile. What was not finite before may stay so."""

    def values() -> dict[str, hlo.Value]:
        leaves = inexact_leaves(Graph(model, Kind.ANY_ARRAY))
        return {name_of(leaf): tracing.value_of(leaf.obj) for leaf in leaves}

    before, spoilt = values(), {}
    yield
    for name, new in values().items():
        if new is not (old := before.get(name)):
            spoilt[name] = ~np.isfinite(tracing.new_array(new))
            if old is not None and old.shape == new.shape:
                spoilt[name] &= np.isfinite(tracing.new_array(old))
    _check(spoilt, "{} would become NaN or infinite", _DIVERGED)


def _check(spoilt: Mapping[str, Array], problem: str, advice: str) -> None:
    if spoilt:
        names, flags = (
            list(spoilt),
            np.stack([tracing.as_array(np.any(x)) for x in spoilt.values()]),
        )
        tracing.check(
            tracing.value_of(np.any(flags)),
            lambda first: NotFinite(problem.format(names[int(first)]), advice),
            tracing.value_of(np.argmax(flags)),
        )


class Weights:
    """A model's parameters and its optimiser's state. A mask that starts with -inf may keep it."""

    def __init__(self, model: object, optimizers: Sequence[object]) -> None:
        self._model, self._optimizers = model, optimizers
        self._masks = {name for name, x in self._arrays() if np.any(x == -np.inf)}

    def _arrays(self) -> Iterator[tuple[str, Array]]:
        ours = [opt for opt in self._optimizers if isinstance(opt, Optimizer)]
        found = parameters({"model": self._model}) | arrays({"optimizer": ours})
        return ((name, np.asarray(x)) for name, x in found.items())

    def require_finite(self) -> None:
        for name, x in self._arrays():
            if not np.isfinite(x[x != -np.inf] if name in self._masks else x).all():
                problem = f"{name} holds NaN or infinity, which no checkpoint has taken"
                raise located(FloatingPointError(f"{problem}. {_DIVERGED}"))
