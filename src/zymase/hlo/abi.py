"""What a lowered module and the runtime that calls it agree on."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zymase.hlo.types import Array, TensorType

ALIGNMENT = 64
"""XLA:CPU takes only memory whose address is a multiple of this."""
BACKEND_SWITCH = "xla_backend_extra_options"
"""An option whose value is a tuple of switches. Those that start with a dash go to LLVM."""
SIGNAL_LOG = TensorType((4096,), np.dtype(np.uint8))
"""The numbers of the signals that have come during a run, and then zeros."""
StreamedArrays = Mapping[int, Array]
"""The arguments that the program reads in the caller's memory, by position."""


def with_margin(tensor: TensorType) -> TensorType:
    """The memory that holds such an array wherever it starts."""
    return TensorType((tensor.size + ALIGNMENT // tensor.dtype.itemsize,), tensor.dtype)


@dataclasses.dataclass(frozen=True)
class FloatError:
    """Makes the error of a check for `np.errstate`. Its details are the operands, then the step."""

    what: str
    name: str
    operands: int
    has_step: bool
    in_derivative: bool = False

    def __call__(self, *details: float) -> FloatingPointError:
        subject = f"the derivative of {self.name}" if self.in_derivative else self.name
        error = FloatingPointError(f"{self.what} encountered in {subject}")
        given = " and ".join(map(repr, details[: self.operands]))
        facts = [f"its operand{'s were' if self.operands > 1 else ' was'} {given}"] * bool(given)
        facts += (
            [f"the loop was in step {int(details[-1])}, counting from 0"] if self.has_step else []
        )
        error.args = (error.args[0] + (f": {', and '.join(facts)}" if facts else ""),)
        return error


class NumpyKernel(abc.ABC):
    """Unlike a callback of the user's, it writes no array and has no effect."""

    name: str

    @abc.abstractmethod
    def __call__(self, streamed: StreamedArrays, operands: Sequence[Array]) -> list[Array]: ...


class HostCall(abc.ABC):
    """A callback that shares a journal with the others of its run."""

    name: str
    on_any_thread = False
    """If not, it must run on the thread that called the compiled function."""
    is_removable = False
    """Whether it has no effect, and so may go if nothing reads its result."""
    is_shown = True
    """Whether `.explain()` lists it."""
    why: str | None = None
    """For one that stands in for compiled code, why that is missing."""

    @abc.abstractmethod
    def __call__(self, journal: Any, operands: Sequence[Array]) -> Sequence[Array | float]:
        """The operands are XLA's memory, which is valid only during the call."""
