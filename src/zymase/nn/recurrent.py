"""`LSTM` and `GRU`. Compiled, the steps of a sequence are one loop, whatever its length."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from zymase import tracing
from zymase.errors import located
from zymase.hlo import Array
from zymase.jitting.compiled import internal
from zymase.nn.arguments import size, source_of
from zymase.nn.basic import Dropout, initial
from zymase.nn.layer import Layer, activated
from zymase.nn.operands import affine, array, cast, widened, with_features
from zymase.objects import Static
from zymase.random.generator import Seed
from zymase.tracing import Operand
from zymase.tracing.validation import refuse
from zymase.transforms.combinators import scan

_Arrays = list[Array]
_Biases = list[Array | None]
_State = Operand | tuple[Operand, Operand]


class _Recurrent(Layer):
    _GATES: ClassVar[int]
    _STATES: ClassVar[int]

    num_layers: Static[int]
    bidirectional: Static[bool]
    batch_first: Static[bool]
    weight_ih_l0: Any
    weight_hh_l0: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        inputs, hidden = size("input_size", input_size), size("hidden_size", hidden_size)
        self.num_layers = size("num_layers", num_layers)
        self.bidirectional, self.batch_first = bool(bidirectional), batch_first
        gates, source = self._GATES * hidden, source_of(rng)
        for layer in range(self.num_layers):
            for suffix in self._suffixes(layer):
                shapes = {"weight_ih": (inputs, gates), "weight_hh": (hidden, gates)}
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    shape, is_held = shapes.get(name, (gates,)), bias or name in shapes
                    made = initial(None, shape, hidden, source, dtype) if is_held else None
                    setattr(self, name + suffix, made)
            inputs = hidden * (1 + self.bidirectional)
        self.dropout = Dropout(dropout, rng=None if rng is None else source) if dropout else None

    @property
    def input_size(self) -> int:
        return len(self.weight_ih_l0)

    @property
    def hidden_size(self) -> int:
        return len(self.weight_hh_l0)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _cell(self, x: Array, states: _Arrays, weights: _Arrays, biases: _Biases) -> _Arrays:
        raise NotImplementedError

    def __call__(
        self, x: Operand, state: _State | None = None, *, lengths: Operand | None = None
    ) -> tuple[Array, Any]:
        """The output at every step of `(batch, time, input_size)`, and the last state.

        Each array of a state has shape `(layers * directions, batch, hidden_size)`. Both may
        lack the batch axis. Past its entry in `lengths` a sequence gives zeros and keeps its state.
        """
        return _run(self, x, state, lengths)

    def _layers(self, x: Operand, state: _State | None, lengths: Operand | None) -> tuple[Any, Any]:
        x = with_features(self, x, self.input_size)
        if x.ndim not in (2, 3):
            raise located(ValueError(f"x must be (batch, time, features), not {x.shape}"))
        time_axis = int(self.batch_first and x.ndim == 3)
        x = x.swapaxes(0, time_axis)
        first, is_live = self._first_states(state, x), _live_steps(lengths, x)
        last: list[list[Any]] = []
        for layer in range(self.num_layers):
            x, outputs = activated(self.dropout if layer else None, x), []
            for suffix in self._suffixes(layer):
                states, output = self._sweep(suffix, x, [s[len(last)] for s in first], is_live)
                outputs.append(output)
                last.append(states)
            x = np.concatenate(outputs, -1)
        stacked = tuple(np.stack(states) for states in zip(*last, strict=True))
        return x.swapaxes(0, time_axis), stacked if self._STATES > 1 else stacked[0]

    def _first_states(self, state: _State | None, x: Array) -> _Arrays:
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size)
        if state is None:
            return [tracing.traced_call(np.zeros, shape, self.weight_hh_l0.dtype)] * self._STATES
        given = [array(s) for s in (state if isinstance(state, tuple | list) else [state])]
        if [s.shape for s in given] != [shape] * self._STATES:
            expected = "an array" if self._STATES == 1 else "a pair (h, c) of arrays"
            problem = f"the state must be {expected} of shape {shape}"
            raise located(ValueError(f"{problem}, not {' and '.join(str(s.shape) for s in given)}"))
        return given

    def _sweep(
        self, suffix: str, x: Array, first: list[Array], is_live: Array | None
    ) -> tuple[Any, Any]:
        weights, biases = (
            [getattr(self, f"{kind}_{which}{suffix}") for which in ("ih", "hh")]
            for kind in ("weight", "bias")
        )
        dtype = np.result_type(x, *weights, *first)

        def step(states: list[Array], given: tuple[Array, Array | None]) -> tuple[list[Any], Any]:
            x, live = given
            new = self._cell(x, states, weights, biases)
            new = [cast(state, dtype) for state in new]
            if live is None:
                return new, new[0]
            kept = [np.where(live, *pair) for pair in zip(new, states, strict=True)]
            return kept, np.where(live, new[0], 0)

        x = x if is_live is None else np.where(is_live, x, 0)  # Padding may hold anything.
        first = [cast(state, dtype).copy() for state in first]
        return scan(step, first, (x, is_live), reverse=suffix.endswith("reverse"))


_run = internal(_Recurrent._layers)


def _live_steps(lengths: Operand | None, x: Array) -> Array | None:
    """A mask that broadcasts to `x`, whose first axis is time."""
    if lengths is None:
        return None
    lengths = array(lengths)
    if lengths.shape != x.shape[1:-1] or lengths.dtype.kind not in "iu":
        problem = f"lengths must be integers of shape {x.shape[1:-1]}"
        raise located(ValueError(f"{problem}, not {lengths.dtype} of shape {lengths.shape}"))
    steps = tracing.traced_call(np.arange, x.shape[0])
    message = "a length of {} is negative, or more than the steps of the sequences"
    refuse((lengths < 0) | (lengths > x.shape[0]), ValueError, message, lengths)
    is_live: Array = np.less.outer(steps, lengths)
    return is_live[..., None]


def _gate(x: Array) -> Array:
    """The sigmoid, in a fast form that lacks only the digits of values near 0."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


class LSTM(_Recurrent):
    """Long short-term memory, whose state is a pair `(h, c)`.

    The parameters have PyTorch's names and order of gates: `weight_ih_l0` has shape
    `(input_size, 4 * hidden_size)`. `dropout` applies between layers.
    """

    _GATES, _STATES = 4, 2

    def _cell(self, x: Array, states: _Arrays, weights: _Arrays, biases: _Biases) -> _Arrays:
        bias = None if biases[0] is None else biases[0] + biases[1]
        total = widened(affine(x, weights[0], bias)) + states[0] @ weights[1]
        admit, forget, candidate, emit = np.split(total, 4, -1)
        c = _gate(forget) * states[1] + _gate(admit) * np.tanh(candidate)
        return [_gate(emit) * np.tanh(c), c]


class GRU(_Recurrent):
    """A gated recurrent unit, whose state is one array. It is otherwise used like `LSTM`."""

    _GATES, _STATES = 3, 1

    def _cell(self, x: Array, states: _Arrays, weights: _Arrays, biases: _Biases) -> _Arrays:
        parts = map(affine, (x, states[0]), weights, biases)
        inputs, hidden = (np.split(widened(part), 3, -1) for part in parts)
        reset, keep = _gate(inputs[0] + hidden[0]), _gate(inputs[1] + hidden[1])
        candidate = np.tanh(inputs[2] + reset * hidden[2])
        return [candidate + keep * (states[0] - candidate)]
