"""`TracedScalar`: a NumPy scalar or a Python number that the device computes."""

from __future__ import annotations

import errno
import inspect
import math
import operator
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, located, user_line
from zymase.hlo import DType, Value
from zymase.libraries import is_traced_file
from zymase.objects import PYTHON_NUMBERS, Kind
from zymase.tracing.arrays import exact
from zymase.tracing.arrays.annotations import AnyArray
from zymase.tracing.arrays.array import NUMBER_ADVICE, TracedArray, is_unknown
from zymase.tracing.arrays.methods import COMPARISONS, Method, call
from zymase.tracing.checks import Handlers, check
from zymase.tracing.layout import Layout
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.trace import Buffer, State, current_trace

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
COUNT_BITS = 40
"""No loop lives long enough to count further. Small steps from a count never reach 53 bits."""
_STEP_BITS = 16
_WIDER = "Use floats or NumPy's ints."


class TracedScalar(TracedArray):
    """A traced NumPy scalar: immutable, so `+=` rebinds. A weak one is a Python number."""

    __slots__ = ("_bits", "_learned", "_weak")
    __iter__ = __len__ = __contains__ = None  # type: ignore[assignment]
    _is_mixed = False
    _converts_itself = False
    """Whether `_read_as` knows better than to convert what `_read` gives."""

    def __init__(self, buffer: Buffer, weak: bool = False) -> None:
        super().__init__(buffer, buffer.layout, buffer.dtype, (), writeable=False)
        self._weak = weak
        self._learned: int | None = None
        """Its value, if the rest of the trace holds only for that."""
        self._bits = 64
        """See `bits_of`. It spares most ints their checks for overflow."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PYTHON_TYPES[self.dtype.kind] if self._weak else self.dtype.type

    @property
    def _zymase_kind(self) -> Kind:  # type: ignore[override]
        return Kind.TRACED_INT if self._weak and self.dtype.kind in "bi" else Kind.TRACED_SCALAR

    def _operate(self, name: str, ufunc: Method, *operands: object) -> Any:
        if name in COMPARISONS and self._learned is not None:  # A dict compares its keys.
            operands = tuple(x._zymase_key() if _is_learned(x) else x for x in operands)
            if not any(isinstance(x, TracedArray) for x in operands):
                return getattr(operator, name)(*operands)
        for x in operands:
            if isinstance(x, TracedScalar) and x._is_mixed:
                return x._operate(name, ufunc, *operands)
        if name == "mul" and any(isinstance(x, list | tuple) for x in operands):
            return NotImplemented  # Python repeats the sequence.
        if not all(map(is_weak, operands)):
            return call(ufunc, operands)
        return python_operator(name, ufunc, operands)

    def _read_as(self, dtype: DType) -> Value:
        return hlo.convert(self._read(), dtype)

    def _check_storable(self, dtype: DType, as_element: bool) -> None:
        is_checked = self._weak or (as_element and dtype.kind == "i")
        if is_checked and self.dtype.kind != "c" and not np.can_cast(self.dtype, dtype):
            _check_bounds(self._read(), dtype)

    def _operate_in_place(self, ufunc: Method, other: object) -> Any:
        if self._in_doubt is None:
            return NotImplemented
        return self._replaced_by(call(ufunc, (self, other)))

    def __setitem__(self, key: object, value: object) -> None:
        name = self.__class__.__name__
        raise located(TypeError(f"'{name}' object does not support item assignment"))

    @property  # type: ignore[misc]
    def flat(self) -> Any:
        return self[...].flat  # Of a copy, as in NumPy.

    def __copy__(self) -> TracedScalar:
        return self

    def __hash__(self) -> int:
        return hash(self._zymase_key())

    def _zymase_key(self) -> Any:
        use = "a key of a dict or a set"
        if self.dtype.kind not in "biu" or self._is_on_host:
            return self._concrete(use, NUMBER_ADVICE)
        if (value := self._learned) is None:
            value = self._discrete(int, use, NUMBER_ADVICE)
            self._learned = value if current_trace().runs_once else None
        return self.__class__(value)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return as_int(np.round(self) if hlo.is_inexact(self.dtype) else self)
        if not self._weak or self.dtype.kind == "c":
            return np.round(self, digits)
        digits = operator.index(digits)
        if self.dtype.kind == "f":
            if abs(digits) > exact.MOST_DIGITS:
                problem = f"a traced float cannot be rounded to {digits} digits as Python does it"
                raise located(TraceError(f"{problem}. Use np.round."))
            return python_number(exact.rounded_float(self._read(), digits))
        if digits >= 0:
            return self + 0
        whole, rest = divmod(self, unit := 10**-digits)
        return (whole + (rest + (whole & 1) > unit // 2)) * unit

    def _like_self(self, result: AnyArray) -> Any:
        return as_python_number(result) if self._weak else result

    @property  # type: ignore[misc]
    def real(self) -> Any:
        return self._like_self(np.real(self))

    @property  # type: ignore[misc]
    def imag(self) -> Any:
        return self._like_self(np.imag(self))

    def conjugate(self) -> Any:
        return self._like_self(np.conjugate(self))

    def bit_count(self) -> Any:
        return as_python_number(np.bitwise_count(self), int)

    def bit_length(self) -> Any:
        bits: Any = np.abs(self).astype(np.uint64)
        for shift in (1, 2, 4, 8, 16, 32):
            bits = bits | (bits >> shift)
        return bits.bit_count()

    def is_integer(self) -> Any:
        return as_python_number(np.isfinite(self) & (np.floor(self) == self))

    def __floor__(self) -> Any:
        return as_int(np.floor(self))

    def __ceil__(self) -> Any:
        return as_int(np.ceil(self))

    def __trunc__(self) -> Any:
        return as_int(self)


def _is_learned(x: object) -> TypeGuard[TracedScalar]:
    return isinstance(x, TracedScalar) and x._learned is not None


def _hide_from_handlers(name: str, error: type[Exception], message: str) -> None:
    """Code that tells numbers from arrays with `try: x.shape` must find a number."""
    member = inspect.getattr_static(TracedScalar, name)

    def get(self: TracedScalar) -> Any:
        if self._weak and Handlers.current().enclosing:
            is_asked = is_traced_file(sys._getframe(1).f_code.co_filename)
            if is_asked and issubclass(error, Handlers.current().caught()):
                raise error(f"'{self.__class__.__name__}' object {message}")
        return member.__get__(self)

    setattr(TracedScalar, name, property(get))


for _name in {*dir(np.ndarray)} & {*dir(TracedScalar)} - {*dir(float), *dir(int)}:
    if not _name.startswith("_"):
        _hide_from_handlers(_name, AttributeError, f"has no attribute '{_name}'")
_hide_from_handlers("__getitem__", TypeError, "is not subscriptable")

Condition: TypeAlias = bool | TracedScalar
Count: TypeAlias = int | TracedScalar


def truth(x: object) -> Condition:
    """`bool(x)`, traced if it has to be."""
    if hasattr(type(x), "_zymase_truth"):
        return x._zymase_truth()  # type: ignore[attr-defined, no-any-return]
    if not is_unknown(x) or x.size != 1:
        return bool(x)
    current_trace().builder.line = user_line()
    found: TracedScalar = as_python_number(x, bool)
    return found


def is_weak(x: object) -> bool:
    """Whether `x` is a Python number, traced or not, which takes its dtype from other operands."""
    return type(x) in PYTHON_NUMBERS or (isinstance(x, TracedScalar) and x._weak)


def as_python_number(x: Any, kind: type | None = None) -> Any:
    """A traced scalar as a traced Python number: `x.item()`, or `kind(x)`."""
    value = hlo.reshape(x._read(), ())
    if kind is None:
        code = "f" if hlo.is_float(value.dtype) else value.dtype.kind.replace("u", "i")
        kind = PYTHON_TYPES[code]
    if kind is int and value.dtype == np.uint64:
        _check_like_python(value >= 2**63, _too_large)
    is_mixed = isinstance(x, TracedScalar) and x._is_mixed
    value = x._read_as(np.dtype(kind)) if is_mixed else hlo.convert(value, kind)
    return python_number(value, bits_of(x))


def python_number(value: Value, bits: int = 64) -> Any:
    number = TracedScalar(Buffer(State(value), value.dtype, Layout((), ())), weak=True)
    number._bits = bits
    return number


def as_count(value: Value) -> Any:
    """The Python int for a loop's counter or for a length."""
    return python_number(value, COUNT_BITS)


def bits_of(x: Any) -> int:
    """The most bits that the magnitude of `x` can have as an int."""
    if isinstance(x, TracedArray):
        most = 1 if x.dtype == bool else 8 * x.itemsize if hlo.is_integer(x.dtype) else 64
        return min(most, x._bits) if isinstance(x, TracedScalar) else most
    return int(x).bit_length() if isinstance(x, int | np.integer | np.bool_) else 64


def as_int(x: Any) -> Any:
    """`int(x)`."""
    if hlo.is_float(x.dtype):
        value = hlo.convert(x._read(), float)
        check(hlo.is_nan(value), _nan_as_int)
        too_large = hlo.abs_(value) >= 2.0**63
        _check_like_python(
            too_large, lambda: OverflowError("cannot convert the float to a 64-bit integer")
        )
    return as_python_number(x, int)


def _nan_as_int() -> ValueError:
    return ValueError("cannot convert float NaN to integer")


def check_in_range(x: Any, dtype: DType) -> None:
    """A traced Python int that does not fit into `dtype` is an error, as in NumPy."""
    if isinstance(x, TracedScalar) and x._weak and hlo.is_integer(x.dtype):
        check_storable(x, dtype)


def check_storable(x: object, dtype: DType, as_element: bool = False) -> None:
    """NumPy stores a Python number in an array of ints by way of `int`, and checks its range.

    It does so with its own scalars too, if they go into a signed dtype `as_element`.
    """
    if not hlo.is_integer(dtype):
        return
    if isinstance(x, list | tuple):
        for item in x:
            check_storable(item, dtype, as_element=True)
    elif isinstance(x, TracedScalar) and not x._is_on_host:
        x._check_storable(dtype, as_element)


def _check_bounds(value: Value, dtype: DType) -> None:
    def out_of_bounds(n: float) -> Exception:
        if n != n:
            return _nan_as_int()
        if math.isinf(n):
            return OverflowError("cannot convert float infinity to integer")
        return OverflowError(f"Python integer {int(n)} out of bounds for {dtype}")

    low, high = int(hlo.lowest(dtype)), int(hlo.highest(dtype))
    if hlo.is_float(value.dtype):
        value = hlo.convert(value, float)
        below = min(low - 1.0, math.nextafter(low, -math.inf))
        outside = ~((value > below) & (value < high + 1.0))
    else:
        low, high = max(low, hlo.lowest(value.dtype)), min(high, hlo.highest(value.dtype))
        outside = (value < low) | (value > high)
    check(outside, out_of_bounds, value)


def python_operator(name: str, ufunc: Method, operands: Sequence[Any]) -> Any:
    """An operator on Python numbers, some of them traced."""
    if name not in ("and", "or", "xor", *COMPARISONS):
        operands = [_bool_as_int(x) for x in operands]
    if any(type(x) is int and not -(2**63) <= x < 2**63 for x in operands):
        return _with_huge_int(name, ufunc, *operands)
    if name == "pow" and type(operands[1]) is int and operands[1] < 0:
        operands = [operands[0], float(operands[1])]
    if name == "pow":
        _check_type_of_power(*operands)
    if name in COMPARISONS and (answer := _compared_exactly(name, *operands)) is not None:
        return python_number(answer)
    are_ints = all(isinstance(x, int) for x in operands)
    if name == "truediv" and are_ints and _needs_long_division(*operands):
        result = python_number(exact.quotient(*(_as_value(x, int) for x in operands)))
    else:
        result = call(ufunc, operands)
    if name in ("truediv", "floordiv", "mod", "divmod"):
        _refuse(operands[1], operator.eq, lambda: ZeroDivisionError("division by zero"))
    if name in ("lshift", "rshift"):
        _refuse(operands[1], operator.lt, lambda: ValueError("negative shift count"))
    if name == "pow" and not are_ints:
        _check_power(result._read(), *operands)
    results = result if name == "divmod" else [result]
    bits = _bits_of_result(name, *operands) if are_ints else 64
    if are_ints and bits > 63:
        _check_fits(name, results[0]._read(), operands)
    numbers = [python_number(x._read(), min(bits, 64)) for x in results]
    return tuple(numbers) if name == "divmod" else numbers[0]


def _refuse(x: Any, against_zero: Method, error: Callable[[], Exception]) -> None:
    if isinstance(x, TracedScalar):
        compare = hlo.eq if against_zero is operator.eq else against_zero
        check(compare(x._read(), 0), error)
    elif against_zero(x, 0):
        raise error()


def _with_huge_int(name: str, ufunc: Method, a: Any, b: Any) -> Any:
    """One operand is a constant of over 64 bits."""
    huge, traced = (a, b) if type(a) is int else (b, a)
    if name in COMPARISONS and isinstance(traced, int):
        return bool(getattr(operator, name)(*(huge if x is huge else 0 for x in (a, b))))
    is_exact = bits_of(huge) <= 1000 and float(huge) == huge
    is_scaling = name == "truediv" and huge is b and is_exact and huge.bit_count() == 1
    if is_scaling or (not isinstance(traced, int) and (is_exact or name not in COMPARISONS)):
        return python_operator(name, ufunc, [float(x) if x is huge else x for x in (a, b)])
    if isinstance(traced, int) and huge > 0 and (name == "and" or (name == "mod" and huge is b)):
        _refuse(traced, operator.lt, _like_python(_too_large))
        return traced & (huge & (2**63 - 1) if name == "and" else -1)
    raise located(TraceError(f"an int of over 64 bits cannot meet a traced number. {_WIDER}"))


def _compared_exactly(name: str, a: Any, b: Any) -> Value | None:
    """For an int and a float that may both be too large to compare as floats."""
    n, x = (a, b) if isinstance(a, int) else (b, a)
    if not (isinstance(n, int) and isinstance(x, float)) or bits_of(n) <= exact.EXACT_BITS:
        return None
    if type(x) is float and not 2**exact.EXACT_BITS <= abs(x) <= 2**63:
        return None
    direction = name if n is a else name.translate(str.maketrans("lg", "gl"))
    return exact.compared(_as_value(n, int), _as_value(x, float), direction.upper())


def _needs_long_division(a: Count, b: Count) -> bool:
    is_scaling = type(b) is int and b.bit_count() <= 1
    return not is_scaling and max(bits_of(a), bits_of(b)) > exact.EXACT_BITS


def _bits_of_result(name: str, *operands: Any) -> int:
    first, last = bits_of(operands[0]), bits_of(operands[-1])
    large = max(first, last)
    if name in ("add", "sub"):
        is_step = any(type(x) is int and bits_of(x) <= _STEP_BITS for x in operands)
        return large if is_step and large == COUNT_BITS else large + 1
    if name in ("pow", "lshift"):
        count = operands[1] if type(operands[1]) is int else 64
        return max(first * count, 1) if name == "pow" else first + count
    if name == "and":
        return min([large + 1, *(bits_of(x) for x in operands if type(x) is int and x >= 0)])
    bounds = {"mul": first + last, "mod": last, "floordiv": first, "rshift": first}
    return bounds.get(name, large if name in ("neg", "pos", "abs") else large + 1)


_MAY_OVERFLOW: dict[str, Callable[[Value, Value], Value]] = {
    "add": hlo.add,
    "sub": hlo.subtract,
    "mul": hlo.multiply,
    "pow": hlo.power,
    "lshift": lambda x, bits: x * hlo.power(2.0, bits),
}


def _check_fits(name: str, result: Value, operands: Sequence[Any]) -> None:
    """Python's ints have no limit, so one that would wrap round must raise."""
    first, last = operands[0], operands[-1]
    lowest, highest = -(2**63), 2**63 - 1
    if name in ("neg", "abs"):
        failed = hlo.eq(result, lowest)
    elif name in ("floordiv", "divmod") and (type(last) is not int or last == -1):
        failed = hlo.eq(result, lowest) & (_as_value(last, int) < 0)
    elif (name in ("add", "sub") and type(last) is int) or (name == "add" and type(first) is int):
        x, step = (first, last) if type(last) is int else (last, first)
        step = -step if name == "sub" else step
        failed = x._read() > highest - step if step > 0 else x._read() < lowest - step
    elif name in _MAY_OVERFLOW:
        # Floats come near the true result. One that has wrapped round is 2**64 or more from that.
        estimate = _MAY_OVERFLOW[name](*map(_as_float, operands))
        error = hlo.abs_(estimate - hlo.convert(result, float))
        failed = (hlo.abs_(estimate) >= 2.0**62) & (error >= 2.0**63)
    else:
        return
    _check_like_python(failed, _too_large)


def _too_large() -> OverflowError:
    return OverflowError(
        f"a Python int that the compiled code computes grew past 64 bits. {_WIDER}"
    )


def _check_power(result: Value, base: Any, exponent: Any) -> None:
    """Where NumPy gives infinity for finite operands, Python raises."""

    def error(size: float) -> Exception:
        if size == 0:
            return ZeroDivisionError("zero cannot be raised to a negative power")
        return OverflowError(errno.ERANGE, os.strerror(errno.ERANGE))

    if hlo.is_float(result.dtype) and not (type(exponent) in (int, float) and 0 <= exponent <= 1):
        x, y = _as_float(base), _as_float(exponent)
        check(hlo.eq(hlo.abs_(result), np.inf) & hlo.is_finite(x) & hlo.is_finite(y), error, x)


def _check_type_of_power(base: float | TracedScalar, exponent: float | TracedScalar) -> None:
    """Python picks the type of a power by the values."""
    if isinstance(base, complex) or isinstance(exponent, complex) or type(exponent) is int:
        return
    x, y = _as_float(base), _as_float(exponent)
    if isinstance(base, int) and isinstance(exponent, int):
        message = "an int to a negative power is a float. Make the base one, as in `2.0 ** -k`."
        _check_like_python(y < 0, lambda: TraceError(message))
    elif isinstance(exponent, float) and not (x.splat is not None and x.splat >= 0):
        message = "a negative float to a fractional power is complex. Use complex() or np.power."
        if y.splat is None or y.splat % 1:
            _check_like_python((x < 0) & (hlo.floor(y) < y), lambda: TraceError(message))


def _as_float(n: float | TracedScalar) -> Value:
    return _as_value(n, float)


def _as_value(n: float | TracedScalar, kind: type) -> Value:
    if not isinstance(n, TracedScalar):
        return hlo.constant(kind(n))
    return hlo.convert(n._read(), kind) if n._is_on_host else n._read_as(np.dtype(kind))


def _check_like_python(failed: Value, error: Callable[[], Exception]) -> None:
    check(failed, _like_python(error))


def _like_python(error: Callable[[], Exception]) -> Callable[[], Any]:
    """For what Python itself would compute without fault, had no loop been rolled."""
    blame = RolledLoops.current().blame
    return lambda: blame(error())


def _bool_as_int(x: object) -> Any:
    if not isinstance(x, bool):
        return x
    return int(x) if type(x) is bool else as_python_number(x, int)
