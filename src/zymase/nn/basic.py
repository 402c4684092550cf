"""`Dense`, `Embedding`, `Flatten` and `Dropout`."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from zymase import tracing
from zymase.errors import located
from zymase.hlo import Array
from zymase.jitting.arrays.transfer import to_host
from zymase.nn import init
from zymase.nn.arguments import float_dtype, fraction, size, source_of
from zymase.nn.layer import Layer, activated, optional_activation
from zymase.nn.naming import State
from zymase.nn.operands import affine, array, cast, floats, with_features
from zymase.numpy_ops.common.arguments import axis_index
from zymase.objects import Static
from zymase.random import Generator, default_rng
from zymase.random.generator import Seed, initial_state
from zymase.tracing import Operand
from zymase.tracing.validation import refuse
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.signatures import Function


def initial(
    given: Function | None, shape: tuple[int, ...], fan_in: int, rng: Seed, dtype: DTypeLike
) -> Array:
    """What the initialiser gives, or else PyTorch's default."""
    if given is None:
        return init.uniform(shape, 1 / math.sqrt(fan_in), rng=rng, dtype=dtype)
    made = array(given(shape, rng=rng, dtype=float_dtype(dtype)))
    if made.shape != shape:
        raise located(ValueError(f"the initialiser gave shape {made.shape}, not {shape}"))
    return cast(made, dtype)


class Dense(Layer):
    """`activation(x @ weight + bias)`, with a weight of shape `(in_features, out_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        activation: Function | None = None,
        *,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        weight_init: Function | None = None,
        bias_init: Function | None = None,
    ) -> None:
        shape = size("in_features", in_features), size("out_features", out_features)
        rng = source_of(rng)
        self.weight = initial(weight_init, shape, shape[0], rng, dtype)
        self.bias = initial(bias_init, shape[1:], shape[0], rng, dtype) if bias else None
        self.activation = optional_activation(activation)

    @property
    def in_features(self) -> int:
        return int(self.weight.shape[0])

    @property
    def out_features(self) -> int:
        return int(self.weight.shape[1])

    def __call__(self, x: Operand) -> Array:
        x = with_features(self, x, self.in_features)
        return activated(self.activation, affine(x, self.weight, self.bias))


class Embedding(Layer):
    """Looks integers up in the rows of `weight`. The row `padding_idx` gets no gradient."""

    padding_idx: Static[int | None]

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        weight_init: Function = init.normal,
    ) -> None:
        shape = size("num_embeddings", num_embeddings), size("embedding_dim", embedding_dim)
        self.weight = initial(weight_init, shape, 1, source_of(rng), dtype)
        self.padding_idx = None if padding_idx is None else range(shape[0])[padding_idx]
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    @property
    def num_embeddings(self) -> int:
        return len(self.weight)

    @property
    def embedding_dim(self) -> int:
        return int(self.weight.shape[1])

    def __call__(self, indices: Operand) -> Array:
        indices, count = array(indices), self.num_embeddings
        if indices.dtype.kind not in "iu":
            raise located(TypeError(f"Embedding takes integers, not {indices.dtype}"))
        message = f"index {{}} is out of bounds for an Embedding of {count} rows"
        refuse((indices < 0) | (indices >= count), IndexError, message, indices)
        rows: Array = tracing.traced_call(np.take, self.weight, indices, 0, mode="clip")
        if self.padding_idx is None:
            return rows
        return np.where((indices == self.padding_idx)[..., None], stop_gradient(rows), rows)


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`: by default all but the batch."""

    start_dim: Static[int]
    end_dim: Static[int]

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def __call__(self, x: Operand) -> Array:
        x = array(x)
        start, end = axis_index(self.start_dim, x.ndim), axis_index(self.end_dim, x.ndim) + 1
        if start >= end:
            raise located(ValueError(f"start_dim is after end_dim for x of shape {x.shape}"))
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


class Dropout(Layer):
    """While training, zeroes each element with probability `rate` and scales up the others.

    It draws from a generator of its own, which `rng` seeds and which is saved with the model.
    Without a seed, each `copy.deepcopy` of it draws different masks.
    """

    rate: Static[float]
    rng: State[Generator]
    _is_seeded: Static[bool] = True

    def __init__(self, rate: float = 0.5, *, rng: Seed = None) -> None:
        self.rate = fraction("rate", rate)
        self.rng = to_host(default_rng(source_of(rng).integers(2**63)))
        self._is_seeded = rng is not None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        new = memo[id(self)] = object.__new__(type(self))
        vars(new).update(copy.deepcopy(vars(self), memo))
        if self._is_seeded or not isinstance(self.rng, Generator):
            return new
        if tracing.active_trace():  # Fresh entropy would be a constant of the trace.
            new.rng.state[...] = self.rng.spawn(1)[0].state
        else:
            for index in np.ndindex(new.rng.state.shape[:-1]):  # An ensemble has several.
                new.rng.state[index] = initial_state(None)
        return new

    def __call__(self, x: Operand) -> Array:
        x = array(x)
        if not self.training or self.rate == 0:
            return x
        is_kept = self.rng.random(x.shape, np.float32) >= self.rate
        return np.where(is_kept, floats(x) * (1 / (1 - self.rate) if self.rate < 1 else 1), 0)
