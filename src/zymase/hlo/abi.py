"""What a lowered module and the runtime that calls it agree on."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.errors import SourceLine
from zymase.hlo.types import Array, TensorType

ALIGNMENT = 64
"""XLA:CPU takes only memory whose address is a multiple of this."""
BACKEND_SWITCH = "xla_backend_extra_options"
"""An option whose value is a tuple of switches. Those that start with a dash go to LLVM."""
SIGNAL_LOG = TensorType((4096,), np.dtype(np.uint8))
"""The numbers of the signals that have come during a run, and then zeros."""
THOROUGH = "hot"
"""The attribute of an LLVM function that gains from the slower passes."""
HANDLER = "zymase_run"
"""The custom call that runs a kernel of ours.

Its operands are a header, the library's directory, the log of signals and the kernel's arguments.
The header has the kernel's number, the counts of its arguments and results, and for each argument
whether it is given by its address. If the kernel can fail, two operands follow: the count of the
sites before its own with the bytes of the status, and the status, which is also its last result.
"""


class Stretch(NamedTuple):
    """Statements that a profile times together. Places are those in the profile's record."""

    clock: int
    """The place of its nanoseconds, which include those of the stretches inside it."""
    outer: int | None
    work: list[tuple[int, SourceLine | None, float]]
    """For dividing its time: the place of a count of runs, a line, and its cycles in one run."""


class Instruments(NamedTuple):
    """What a profiled kernel writes down. Its record has a row for each thread."""

    stretches: Sequence[Stretch]
    places: int
    """In a row. The first of the first row holds this number."""


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    """These three are LLVM's."""
    vector_bytes: int
    registers: int
    """For vectors."""
    cores: int


class Kernel(NamedTuple):
    """A function of six addresses.

    They are those of a table with the addresses of its arguments and results, of its scratch, of
    the constants, of the status, of the log of signals, and of a profile's record.
    """

    number: int
    aliases: Mapping[int, int]
    """For an argument, the result that has its memory."""
    sites: Sequence[Any]
    """The ops of its checks. One that fails writes its place here, from 1, to the status."""
    is_watched: bool
    scratch: int
    nanoseconds: float


class KernelSource(NamedTuple):
    text: str
    constants: Array
    kernels: Sequence[Kernel]
    instruments: Instruments | None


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
    def __call__(self, operands: Sequence[Array]) -> list[Array]: ...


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
