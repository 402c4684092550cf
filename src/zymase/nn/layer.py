"""What layers have in common, and `Chain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

from zymase import frontend
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.nn.summaries import outline, summary
from zymase.objects import Graph, Key, Kind, Node, Static
from zymase.transforms.signatures import Function

_T = TypeVar("_T")


class Layer:
    """An optional base class, which adds `train`, `eval` and a summary when printed."""

    training: Static[bool]

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        vars(self)["training"] = True  # Here, so that a subclass need not call `__init__`.
        return self

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls).keys() & {"__init__", "__call__"}:
            if cls.__module__.startswith("zymase."):  # A user's methods stay as they were written.
                setattr(cls, name, hiding_our_frames(vars(cls)[name]))

    @hiding_our_frames
    def train(self, mode: bool = True) -> Self:
        return train(self, mode)

    def eval(self) -> Self:
        return train(self, False)

    def __str__(self) -> str:
        return summary(self)

    def __repr__(self) -> str:
        return outline(self)


def with_modes(model: object) -> list[Node]:
    """The objects in `model` that have a `training` flag."""
    mutable = (node for node in Graph(model, Kind.ANY_ARRAY).nodes if node.is_mutable)
    return [node for node in mutable if type(getattr(node.obj, "training", None)) is bool]


def set_mode(node: Node, mode: bool) -> None:
    if node.obj.training is not mode and node.container is not None:
        slot = Key("slot", "training")
        key = slot if slot in node.children else Key("attr", "training")
        node.container.update(node.obj, {key: mode})


@hiding_our_frames
def train(model: _T, mode: bool = True) -> _T:
    """Set the `training` flag of every object in `model` that has one. Returns `model`."""
    if mode not in (True, False):
        problem = f"mode must be True or False, not a {type(mode).__name__}"
        raise located(TypeError(f"{problem}. To fit a model, use zymase.train.fit."))
    for node in with_modes(model):
        set_mode(node, bool(mode))
    return model


def eval(model: _T) -> _T:
    """Turn dropout off and have batch norms use their running statistics. Returns `model`."""
    return train(model, False)


def checked_function(what: str, function: object) -> Function:
    if not callable(function) or isinstance(function, type):
        advice = "Pass a function such as nn.relu, or an instance of a layer."
        raise located(TypeError(f"{what} cannot be {function!r}. {advice}"))
    return function


def optional_activation(function: object) -> Function | None:
    return None if function is None else checked_function("an activation", function)


def activated(activation: Function | None, x: Array) -> Array:
    return x if activation is None else frontend.callee(activation)(x)


class Chain(Layer):
    """Calls each layer on the result of the one before. A layer is any callable."""

    def __init__(self, *layers: Function | Sequence[Function]) -> None:
        given = layers[0] if len(layers) == 1 and isinstance(layers[0], list | tuple) else layers
        self.layers = [checked_function("a layer", layer) for layer in given]

    def __call__(self, x: object) -> Any:
        for layer in self.layers:
            x = frontend.callee(layer)(x)  # So that a user's layer may branch on traced values.
        return x

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice a chain that shares its layers with this one."""
        return Chain(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Function) -> None:
        self.layers[index] = checked_function("a layer", layer)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)
