"""`HostNumber`: a number that changes between calls, on which Python itself computes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import DType, Value
from zymase.objects import PYTHON_NUMBERS
from zymase.tracing.arrays.methods import Method
from zymase.tracing.arrays.scalars import TracedScalar
from zymase.tracing.host_program import HostProgram, Slot
from zymase.tracing.layout import Layout
from zymase.tracing.trace import Buffer, State, active_trace


def _on_host(function: Callable[..., object]) -> Method:
    return lambda *operands: host_result(function, operands)


class HostNumber(TracedScalar):
    """A number that differs from call to call, but is known before the executable starts.

    Asking for its value (`int`, `bool`, a shape) is allowed, and ties the trace to the answer.
    """

    __slots__ = ("_slot", "_values")
    _is_on_host = _converts_itself = True

    def __init__(self, slot: Slot) -> None:
        weak = type(slot.example) in PYTHON_NUMBERS
        dtype = np.dtype(type(slot.example))
        super().__init__(Buffer(State(None), dtype, Layout((), ())), weak)
        self._slot = slot
        self._values: dict[DType, Value] = {}

    @property
    def _is_live(self) -> bool:
        trace = active_trace()
        return trace is not None and trace.root is self._buffer.trace.root

    def _read(self) -> Value:
        return self._read_as(self.dtype)

    def _read_as(self, dtype: DType) -> Value:
        """Converts on the host, where a Python int that does not fit raises as in NumPy."""
        if not self._is_live:
            return hlo.constant(self._slot.example, dtype)
        host = self._buffer.trace.host
        if dtype.itemsize == 8 and (length := length_of(host, self._slot)) is not None:
            return hlo.constant(length, dtype)
        if dtype not in self._values:
            self._values[dtype] = host.argument(host.compute(np.array, self._slot, dtype))
        return self._values[dtype]

    def _concrete(self, use: str = "", advice: str = "") -> Any:
        return self._buffer.trace.host.pin(self._slot) if self._is_live else self._slot.example

    def _operate(self, name: str, ufunc: Method, *operands: Any) -> Any:
        function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        if all(map(is_host_operand, operands)):
            return host_result(function, operands)
        if self._weak and any(type(x) in (list, tuple) for x in operands):  # [0] * n
            return function(*(x._concrete() if x is self else x for x in operands))
        return super()._operate(name, ufunc, *operands)

    def __bool__(self) -> bool:
        # Only the answer is pinned, so `if rate > 0` holds for every positive rate.
        return bool(host_result(bool, (self,), pinned=True))

    def __int__(self) -> int:
        return int(host_result(int, (self,), pinned=True))

    def __index__(self) -> int:
        return operator.index(self._concrete())

    def __repr__(self) -> str:
        return repr(self._concrete())

    def __str__(self) -> str:
        return str(self._concrete())

    def __format__(self, spec: str) -> str:
        return format(self._concrete(), spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._concrete(), name)

    __round__ = _on_host(round)
    __floor__ = _on_host(math.floor)
    __ceil__ = _on_host(math.ceil)
    __trunc__ = _on_host(math.trunc)


_ON_LENGTHS: dict[object, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg)},
    **dict.fromkeys((int, operator.index, np.int64), lambda n: n),
    operator.floordiv: lambda a, b: hlo.dims.quotient(a, b) or _floor_quotient(a, b),
    max: lambda a, b: hlo.dims.maximum(a, b) if max(map(hlo.dims.lowest, (a, b))) >= 0 else None,
    min: lambda a, b: hlo.dims.minimum(a, b) if min(map(hlo.dims.lowest, (a, b))) >= 0 else None,
}


def _floor_quotient(a: Any, b: Any) -> Any:
    return a // b if type(b) is int and b > 0 and hlo.dims.lowest(a) >= 0 else None


def length_of(host: HostProgram, slot: Slot) -> Any:
    """The slot as a `Dim`, if it follows from variable lengths by integer arithmetic. Else None."""
    if slot.number not in host.lengths:
        return None
    if (key := (length_of, slot.number)) not in host.memo:
        _, function, args = host.steps[slot.number]
        parts = [length_of(host, x) if type(x) is Slot else x for x in args]
        is_known = function in _ON_LENGTHS and all(type(x) in (int, hlo.Dim) for x in parts)
        host.memo[key] = _ON_LENGTHS[function](*parts) if is_known else None
    return host.memo[key]


def is_host_operand(x: object) -> bool:
    kind = type(x)
    return kind is HostNumber or kind in PYTHON_NUMBERS or issubclass(kind, np.number | np.bool_)


def host_result(
    function: Callable[..., object], operands: Sequence[object], pinned: bool = False
) -> Any:
    """Apply a pure function of numbers in the host program."""
    live = [x for x in operands if type(x) is HostNumber and x._is_live]
    args = [
        x if type(x) is not HostNumber else x._slot if x._is_live else x._slot.example
        for x in operands
    ]
    if not live:
        return function(*args)
    host = live[0]._buffer.trace.host

    def number(slot: Slot) -> Any:
        if type(slot.example) is tuple:
            parts = range(len(slot.example))
            return tuple(number(host.compute(operator.getitem, slot, i)) for i in parts)
        usable = is_host_operand(slot.example) and not pinned
        return HostNumber(slot) if usable else host.pin(slot)

    return number(host.compute(function, *args))
