"""What optimisers share: the rate, the choice of parameters, and the state kept for each."""

import dis
import functools
import json
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import ArgumentError, hiding_our_frames, located
from zymase.hlo import Array
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.transfer import to_device
from zymase.jitting.compiled import internal
from zymase.jitting.mesh import Mesh
from zymase.nn.checkpoints.state import Adaptable
from zymase.nn.naming import State, arrays, parameter_nodes, parameters
from zymase.nn.operands import array, widened
from zymase.objects import Graph, Kind, Node, Static
from zymase.optim.clipping import norm_and_factor
from zymase.optim.schedules import Schedule
from zymase.optim.selection import selected, spellings_of
from zymase.tracing import AnyArray
from zymase.tracing.validation import refuse
from zymase.transforms.leaves import counterparts, matching_values

Moments = dict[str, Array]
"""An array for each parameter that has been trained, by its name."""

Pairs = Mapping[str, tuple[Array, Array]]
"""Each parameter that is to move, with its gradient."""

Rule = Callable[..., Any]
"""Takes a parameter's name, value, gradient, weight decay and moments, and gives its new value."""

_ALMOST_ZERO = 2.0**-500
"""Stands for a scheduled rate of 0 in `opt.lr *= factor`, which would lose the factor."""

_arrays: weakref.WeakKeyDictionary["Optimizer", weakref.WeakValueDictionary[str, Any]]
_arrays = weakref.WeakKeyDictionary()
"""The arrays of each optimiser's model, so that `opt.frozen = [model[0]]` can be understood."""


class _Selection:
    """A set of parameters, which reads as their names and is assigned paths."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, opt: "Optimizer", owner: type | None = None) -> frozenset[str]:
        return self if opt is None else vars(opt)[self._name]  # type: ignore[no-any-return]

    @hiding_our_frames
    def __set__(self, opt: "Optimizer", paths: object) -> None:
        vars(opt)[self._name] = opt._selected(paths, self._name)
        opt._allocate_if_known()


class Optimizer(Adaptable):
    """Holds no reference to the model, only arrays that are named after its parameters."""

    _MOMENTS: ClassVar[tuple[str, ...]] = ()
    """The attributes that hold `Moments`."""

    steps: State[Any]
    """How many updates have been made."""
    missed: State[Any]
    """For each parameter, in the order of their names, how many of those left it out."""
    rate: State[Any]
    """The fixed rate, or the last one of the schedule. As an array it changes with no new trace."""
    scale: State[Any]
    """The factor on the schedule."""
    schedule: Static[Schedule | None]
    frozen = _Selection()
    no_decay = _Selection()
    _names: Static[frozenset[str]]
    _spellings: Static[str]

    def __init__(
        self,
        model: object,
        lr: float | Schedule,
        weight_decay: float,
        clip_norm: float | None,
        frozen: object,
        trainable: object,
        no_decay: object,
    ) -> None:
        """A subclass first sets what `_needs` reads."""
        found = parameters(model)
        if not found:
            problem = f"the {type(model).__name__} has no float arrays to optimise"
            advice = "Pass the model, and keep scalars in it as 0-d arrays."
            raise located(ArgumentError(f"{problem}. {advice}"))
        self._names, self._spellings = frozenset(found), spellings_of(model)
        chosen = functools.partial(selected, spellings=self._spellings, arrays=arrays(model))
        others = frozenset() if trainable is None else self._names - chosen(trainable, "trainable")
        vars(self)["frozen"] = chosen(frozen, "frozen") | others
        vars(self)["no_decay"] = chosen(no_decay, "no_decay")
        self.weight_decay = within("weight_decay", weight_decay)
        self.clip_norm = None if clip_norm is None else within("clip_norm", clip_norm)
        example = next(iter(found.values()))
        self.steps = beside(example, np.zeros((), np.int64))
        self.schedule = lr if callable(lr) else None
        first = frontend.callee(lr)(np.int64(0)) if callable(lr) else lr
        self.rate = beside(example, tracing.traced_call(np.array, within("lr", first), np.float64))
        vars(self).update({name: beside(example, x) for name, x in self._defaults().items()})
        vars(self).update({attribute: {} for attribute in self._MOMENTS})
        self._allocate(found)
        self._watch(model)

    def _defaults(self) -> dict[str, Array]:
        """For the arrays that the first release did not store."""
        return {"scale": np.ones(()), "missed": np.zeros(len(self._names), np.int64)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "scale" not in state:
            vars(self).update({name: beside(self.steps, x) for name, x in self._defaults().items()})
            vars(self).update({name: state[name] or {} for name in self._MOMENTS})
            self._spellings = json.dumps({name: name for name in sorted(self._names)})

    def __repr__(self) -> str:
        counts = f"{len(self.trainable)} of {len(self._names)} arrays"
        return f"<{type(self).__name__} that trains {counts}>"

    @property
    def trainable(self) -> frozenset[str]:
        """The names of the parameters that are not frozen. Assign paths to freeze all others."""
        return self._names - self.frozen

    @trainable.setter
    @hiding_our_frames
    def trainable(self, paths: object) -> None:
        chosen = self._names if paths is None else self._selected(paths, "trainable")
        vars(self)["frozen"] = self._names - chosen
        self._allocate_if_known()

    @property
    def lr(self) -> Any:
        """The rate of the next update. Assign a number or a schedule to replace it.

        A line that computes it from itself, as `opt.lr *= 0.5` does, scales a schedule.
        """
        rate = self._next_rate()
        is_scaled = self.schedule is not None and _rescales_lr(sys._getframe(1))
        return rate + _ALMOST_ZERO if is_scaled else rate

    @lr.setter
    def lr(self, lr: float | Schedule) -> None:
        if callable(lr):
            self.schedule, self.scale[...] = lr, 1
        elif self.schedule is not None and _rescales_lr(sys._getframe(1)):
            self._rescale(within("lr", lr))
        else:
            self.schedule, self.rate[...] = None, within("lr", lr)

    def _rescale(self, lr: float) -> None:
        factor = lr / (self._next_rate() + _ALMOST_ZERO)
        is_hopeless = factor > _ALMOST_ZERO**-0.5
        if tracing.active_trace() is None and is_hopeless:  # No factor lifts a rate of 0.
            self.schedule, self.rate[...] = None, lr
            return
        message = "the schedule is at 0, where no factor gives this rate. Assign a plain number."
        refuse(is_hopeless, ValueError, message)
        self.scale *= factor

    def _next_rate(self) -> Any:
        if self.schedule is None:
            return self.rate.item()
        step = self.steps[()] if tracing.active_trace() else np.int64(self.steps.item())
        rate = array(frontend.callee(self.schedule)(step)).astype(np.float64)
        return rate.item() * self.scale.item()

    @hiding_our_frames
    def update(self, model: object, grads: object) -> None:
        """Take a step, in place. `grads` has the model's structure; a None in it skips a part."""
        _update(self, model, grads)

    def _needs(self, parameter: Array) -> tuple[str, ...]:
        """Those of `_MOMENTS` that the rule takes for this parameter, in order."""
        return self._MOMENTS

    def _rule(self, lr: float) -> Rule:
        """For the update that `steps` has just counted."""
        raise NotImplementedError

    def _move(self, found: Mapping[str, Array], pairs: Pairs, lr: float) -> None:
        rule = self._rule(lr)
        for name, (parameter, gradient) in pairs.items():
            decay = 0.0 if name in self.no_decay else self.weight_decay
            moments = (getattr(self, attribute)[name] for attribute in self._needs(parameter))
            given = (parameter, gradient, *moments)
            for part in (np.real, np.imag) if hlo.is_complex(parameter.dtype) else (np.real,):
                target, slope, *rest = (part(array(x)) for x in given)
                target[...] = rule(name, widened(target), slope, decay, *rest)

    def _corrections(self, beta: float) -> Callable[[str], Array]:
        """Adam's `1 - beta ** t` by a parameter's name, where `t` counts its own updates."""
        found = 1 - beta ** np.maximum(self.steps - self.missed, 1)
        positions = {name: position for position, name in enumerate(sorted(self._names))}
        return lambda name: found[positions[name]]

    def _watch(self, model: object) -> None:
        if tracing.active_trace() is None:
            _arrays[self] = weakref.WeakValueDictionary(arrays(model))

    def _selected(self, paths: object, keyword: str) -> frozenset[str]:
        return selected(paths, keyword, self._spellings, dict(_arrays.get(self, {})))

    def _allocate_if_known(self) -> None:
        """Otherwise the next update does it, at the price of one more trace."""
        known = dict(_arrays.get(self, {}))
        if self._names <= known.keys() and tracing.active_trace() is None:
            self._allocate({name: x for name, x in known.items() if name in self._names})

    def _allocate(self, found: Mapping[str, Array]) -> None:
        """Give the trained parameters the state that they lack. Frozen ones keep theirs."""
        for name, parameter in found.items():
            for attribute in () if name in self.frozen else self._needs(parameter):
                if name not in getattr(self, attribute):
                    getattr(self, attribute)[name] = zeros_for(parameter)

    def _reconcile(self, stored: dict[str, Array]) -> Callable[[], None]:
        """Other parameters may have been frozen when the file was written."""
        adopted: list[tuple[Moments, str, Array]] = []
        if "steps" in stored:
            stored |= self._defaults() | stored
            names = [key.partition(".")[2] for key in stored if key.startswith(self._MOMENTS)]
            for attribute in self._MOMENTS if self._names.issuperset(names) else ():
                moments = getattr(self, attribute)
                for name in sorted(self._names):
                    key = f"{attribute}.{name}"
                    if name in moments and key not in stored:
                        stored[key] = np.zeros(moments[name].shape, moments[name].dtype)
                    elif name not in moments and key in stored:
                        adopted.append((moments, name, stored.pop(key)))

        def adopt() -> None:
            for moments, name, x in adopted:
                moments[name] = beside(self.steps, x.copy())

        return adopt

    def _pairs(self, model: object, grads: object) -> tuple[dict[str, Array], Pairs]:
        """All the parameters, and those that are to move with their gradients."""
        graph = Graph(model, Kind.ANY_ARRAY)
        nodes = self._checked_nodes(graph)
        trained = [node for name, node in nodes.items() if name not in self.frozen]
        given = counterparts(graph, grads, "grads", trained, optional=grads is not None)
        moving = {name: n for name, n in nodes.items() if name not in self.frozen and n in given}
        values = matching_values(graph, grads, "grads", list(moving.values()))
        pairs = zip(moving.items(), values, strict=True)
        return (
            {name: node.obj for name, node in nodes.items()},
            {name: (node.obj, widened(tracing.new_array(v))) for (name, node), v in pairs},
        )

    def _checked_nodes(self, graph: Graph) -> dict[str, Node]:
        nodes = parameter_nodes(graph)
        shapes = {k: x.shape for name in self._MOMENTS for k, x in getattr(self, name).items()}
        problems = [f"lacks {name}" for name in sorted(self._names - set(nodes))]
        problems += [f"also has {name}" for name in nodes if name not in self._names]
        problems += [
            f"has {name} of shape {nodes[name].obj.shape}, not {shape}"
            for name, shape in shapes.items()
            if name in nodes and nodes[name].obj.shape != shape
        ]
        if problems:
            problem = f"the optimiser was made for another model: this one {', '.join(problems)}"
            raise located(ArgumentError(f"{problem}. Make a new optimiser after changing a model."))
        return nodes


@internal
def _update(self: Optimizer, model: object, grads: object) -> None:
    (found, pairs), lr = self._pairs(model, grads), self._next_rate()
    self._allocate(found)
    if self.clip_norm is not None:
        factor = norm_and_factor([gradient for _, gradient in pairs.values()], self.clip_norm)[1]
        pairs = {name: (parameter, factor * slope) for name, (parameter, slope) in pairs.items()}
    self.rate[...] = lr
    self.steps += 1
    if len(pairs) < len(found):
        self.missed += np.array([name not in pairs for name in sorted(found)])
    self._move(found, pairs, lr)


def _rescales_lr(frame: types.FrameType) -> bool:
    return frame.f_lineno in _lines_that_rescale_lr(frame.f_code)


@functools.lru_cache(maxsize=256)
def _lines_that_rescale_lr(code: types.CodeType) -> set[int | None]:
    """Those that both read and assign `.lr`.

    To the setter, `opt.lr *= 0.5` and `opt.lr = 0.01` are each just a float. A subclass of float
    could tell them apart, but NumPy would then take a rate for a float64, and widen arrays by it.
    """
    lines: dict[str, set[int | None]] = {"LOAD_ATTR": set(), "STORE_ATTR": set()}
    for step in dis.get_instructions(code):
        if step.opname in lines and step.argval == "lr" and step.positions:
            lines[step.opname].add(step.positions.lineno)
    return lines["LOAD_ATTR"] & lines["STORE_ATTR"]


def is_used(number: float) -> bool:
    """Whether a term with this factor may be other than zero."""
    return tracing.is_unknown(number) or bool(number != 0)


def within(name: str, number: float, below: float = np.inf) -> float:
    """A Python float from 0 up to `below`. A traced one is not checked, so no step waits for it."""
    if not (isinstance(number, int | float) or getattr(number, "shape", None) == ()):
        advice = " For rates by group, make an optimiser for each, with trainable=."
        problem = f"{name} must be a number, not {number!r}."
        raise located(TypeError(problem + advice * isinstance(number, dict)))
    if isinstance(number, tracing.TracedArray):
        return tracing.as_python_number(number, float)
    if not 0 <= float(number) < below:
        limit = "finite" if below == np.inf else f"below {below}"
        raise located(ValueError(f"{name} must be at least 0 and {limit}, not {number}"))
    return float(number)


def zeros_for(parameter: AnyArray) -> Any:
    """Like the parameter, in at least float32."""
    dtype = np.promote_types(parameter.dtype, np.float32)
    if type(parameter) is DeviceArray and isinstance(parameter.device, Mesh):
        return np.zeros_like(parameter, dtype)  # Sharded alike, at the price of a compilation.
    return beside(parameter, np.zeros(parameter.shape, dtype))


def beside(parameter: AnyArray, x: Array) -> Any:
    """`x`, placed where the parameter is."""
    if tracing.active_trace():
        return tracing.traced_call(np.array, x)
    return to_device(x, parameter.device) if type(parameter) is DeviceArray else x
