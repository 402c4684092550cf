"""Reads and checks the arguments of a draw, as NumPy's `Generator` does."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo, tracing
from zymase.errors import UnsupportedError
from zymase.hlo import Array, DType, Shape
from zymase.tracing import Operand, ShapeLike, sizes
from zymase.tracing.validation import refuse
from zymase.transforms.custom_rules import custom_jvp

Size: TypeAlias = ShapeLike | None


def shape_for(size: Any, *shapes: Shape) -> Shape:
    """The shape of a draw of this `size` whose parameters have `shapes`."""
    joint = sizes.broadcast_lengths(*shapes)
    if size is None:
        return joint
    shape = sizes.as_lengths(size)
    pairs = zip(reversed(joint), reversed(shape), strict=False)
    if len(joint) > len(shape) or any(n not in (1, length) for n, length in pairs):
        hlo.dims.require_exact(shape, joint)
        raise ValueError(f"size {shape} does not hold parameters of shape {joint}")
    return shape


def given(x: Operand) -> Any:
    """A parameter as an array or a number, still plain if it was, so that checks cost nothing."""
    if isinstance(x, tracing.ArrayMethods) or tracing.is_traced(x):
        return tracing.as_array(x)
    return x if tracing.is_weak(x) else np.asarray(x)


def reals(size: Size, *parameters: Operand) -> list[Any]:
    """The parameters as traced float64 arrays of the draw's shape."""
    shape = shape_for(size, *map(tracing.shape_of, parameters))
    if any(hlo.is_complex(tracing.dtype_of(x)) for x in parameters):
        raise TypeError("the parameters of a distribution must be real")
    values = (tracing.value_of(x, np.float64) for x in parameters)
    return [tracing.new_array(hlo.broadcast_to(value, shape)) for value in values]


def checked(x: Operand, is_invalid: Callable[[Array], Operand], message: str) -> Any:
    x = given(x)
    refuse(is_invalid(x), ValueError, message)
    return x


def not_negative(name: str, x: Operand) -> Any:
    return checked(x, lambda x: x < 0, f"{name} < 0")


def positive(name: str, x: Operand) -> Any:
    return checked(x, lambda x: x <= 0, f"{name} <= 0")


def probability(name: str, x: Operand) -> Any:
    message = f"{name} < 0, {name} > 1 or {name} is NaN"
    return checked(x, lambda x: (x < 0) | (x > 1) | (x != x), message)


def trials(n: Operand) -> Any:
    if not tracing.is_weak(n) and tracing.dtype_of(n).kind not in "biu":
        raise TypeError(f"n must hold integers, not {tracing.dtype_of(n)}")
    return np.floor(not_negative("n", n))


def no_derivative(name: str, x: Operand) -> Any:
    """A parameter that steers a random choice, which its derivative would silently leave out."""
    message = f"this draw has no derivative in {name}. Pass it through zymase.stop_gradient."

    def refusal(primals: tuple[Array], tangents: tuple[Array]) -> Any:
        # A rule is traced even if it is never used, so it can only fail when it runs.
        refuse(np.isfinite(primals[0]), UnsupportedError, message)
        return primals[0], tangents[0] * np.nan

    identity = custom_jvp(lambda x: x)
    identity.defjvp(refusal)
    return identity(x)


def float_dtype(dtype: DTypeLike) -> DType:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)}. Draw float32 or float64, and cast.")
    return np.dtype(dtype)


def integer_range(
    low: Operand, high: Operand | None, dtype: DType, endpoint: bool
) -> tuple[Any, Any]:
    """The lowest result and the distance to the highest, as uint64s that wrap round."""
    if dtype.kind not in "biu":
        raise TypeError(f"Unsupported dtype {dtype} for integers")
    low, high = map(_whole, (0, low) if high is None else (low, high))
    refuse(low > high if endpoint else low >= high, ValueError, f"low >{'=' * (not endpoint)} high")
    highest = high if endpoint else high - 1
    least, most = (0, 1) if dtype == hlo.BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    refuse(low < least, ValueError, f"low is out of bounds for {dtype}")
    refuse(highest > most, ValueError, f"high is out of bounds for {dtype}")
    first, last = (hlo.convert(tracing.value_of(x, dtype), np.uint64) for x in (low, highest))
    return tracing.new_array(first), tracing.new_array(last) - tracing.new_array(first)


def _whole(x: Any) -> Any:
    x = given(x)
    if isinstance(x, int) or tracing.dtype_of(x).kind in "iu":
        return x
    return int(x) if type(x) is float else x.astype(np.int64)


def distribution(name: str, p: Operand, length: int) -> Any:
    """Probabilities that sum to 1, as a traced array."""
    p = given(p)
    if tracing.shape_of(p) != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {tracing.shape_of(p)}")
    is_single = tracing.dtype_of(p) == np.float32
    tolerance = np.sqrt(np.finfo(np.float32 if is_single else np.float64).eps)
    refuse((p < 0) | (p != p), ValueError, "Probabilities are not non-negative")
    is_off = abs(np.sum(p, dtype=np.float64) - 1) > tolerance
    refuse(is_off, ValueError, "Probabilities do not sum to 1")
    return reals(None, p)[0]
