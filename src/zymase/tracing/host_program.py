"""The Python that runs before the executable on every call.

Arithmetic on Python numbers that change between calls stays on the host, where it has exactly
Python's meaning. So do draws from NumPy's generators. The trace records each as a step that fills a
numbered slot, and the slots that the executable needs are hidden arguments of it. Where the code
asked for a slot's value, as a shape say, the slot is *pinned*: it is a guard, and must come out the
same. So the pure steps run with the guards, and those with effects only once all guards hold.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.objects import same_atom


class Slot(NamedTuple):
    """A value of the host program, and what it was while tracing."""

    number: int
    example: Any


class _Step(NamedTuple):
    target: int
    function: Callable[..., Any]
    args: Sequence[Any]

    def run(self, values: list[object]) -> Any:
        args = [values[arg.number] if type(arg) is Slot else arg for arg in self.args]
        values[self.target] = result = self.function(*args)
        return result


class HostProgram:
    def __init__(self, builder: hlo.Builder) -> None:
        self.builder: hlo.Builder | None = builder
        self.inputs: list[Slot] = []
        self.arguments: dict[hlo.Value, Slot] = {}
        """The traced function's arguments that this program supplies."""
        self._size = 0
        self._pure: list[tuple[_Step, type]] = []
        self._pinned: dict[int, Any] = {}
        self._effects: list[_Step] = []
        self._undo: list[_Step] = []
        self.draws_late = False
        """Whether the executable has called back for a draw, so that later draws must too."""
        self.generators: list[int] = []
        """The slots of the random generators that a failed call puts back."""
        self.memo: dict[Any, Any] = {}
        self.steps: dict[int, _Step] = {}
        """What computes each pure slot."""
        self.lengths: dict[int, frozenset[hlo.Symbol]] = {}
        """For a slot that depends on the variable length of an argument, the symbols of those."""
        self.changed: set[int] = set()
        """The slots that depend on a number which has changed between calls."""

    @property
    def has_effects(self) -> bool:
        return bool(self._effects)

    @property
    def is_empty(self) -> bool:
        return self._size == 0

    def _slot(self, example: object) -> Slot:
        self._size += 1
        return Slot(self._size - 1, example)

    def input(self, example: object) -> Slot:
        self.inputs.append(self._slot(example))
        return self.inputs[-1]

    def compute(self, function: Callable[..., object], *args: object) -> Slot:
        """Apply a pure function to slots and constants, now and on every call."""
        example = function(*(a.example if type(a) is Slot else a for a in args))
        return self.expect(example, function, *args)

    def expect(self, example: object, function: Callable[..., object], *args: object) -> Slot:
        """As `compute`, where the result for this call is known."""
        slot, sources = self._slot(example), [arg.number for arg in args if type(arg) is Slot]
        step = self.steps[slot.number] = _Step(slot.number, function, args)
        self._pure.append((step, type(example)))
        if symbols := hlo.dims.symbols_in([self.lengths.get(number) for number in sources]):
            self.lengths[slot.number] = symbols
        if not self.changed.isdisjoint(sources):
            self.changed.add(slot.number)
        return slot

    def effect(self, example: object, function: Callable[..., object], *args: object) -> Slot:
        """Call `function` once on every call, in order, but not now. It returns like `example`."""
        slot = self._slot(example)
        self._effects.append(_Step(slot.number, function, args))
        return slot

    def on_failure(self, function: Callable[..., object], *args: object) -> None:
        """Undo an effect if the call fails."""
        self._undo.append(_Step(self._slot(None).number, function, args))

    def pin(self, slot: Slot) -> Any:
        """The slot's value. The trace then holds only for calls in which it is the same."""
        if type(slot.example) not in (bool, np.bool_):
            hlo.dims.require_exact(self.lengths.get(slot.number))
        self._pinned[slot.number] = slot.example
        return slot.example

    def argument(self, slot: Slot) -> hlo.Value:
        """The slot, which holds an array, as an argument of the traced function."""
        assert self.builder is not None
        example = np.asarray(slot.example)
        value = self.builder.argument(hlo.TensorType(example.shape, example.dtype))
        self.arguments[value] = slot
        return value

    def seal(self) -> None:
        """Drop what only tracing needs."""
        self.builder, self.arguments, self.memo, self.steps = None, {}, {}, {}

    def evaluate(self, inputs: Sequence[object]) -> list[Any] | None:
        """The values of the pure slots, or None if the trace does not hold for these inputs."""
        values: list[Any] = [None] * self._size
        for slot, value in zip(self.inputs, inputs, strict=True):
            values[slot.number] = value
        try:
            for step, kind in self._pure:
                if type(step.run(values)) is not kind:
                    return None
        except (ArithmeticError, ValueError):  # A new trace raises it at the user's line.
            return None
        for number, pinned in self._pinned.items():
            if not same_atom(values[number], pinned):
                return None
        return values

    def run_effects(self, values: list[object]) -> None:
        for step in self._effects:
            step.run(values)

    def undo_effects(self, values: list[object]) -> None:
        for step in reversed(self._undo):
            step.run(values)
