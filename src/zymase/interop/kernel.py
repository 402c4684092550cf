"""A pure function of arrays, with its derivatives and batched forms: what another library calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import Any, TypeVar, TypeVarTuple

from zymase import hlo
from zymase.hlo import Function, TensorType, Value
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.transfer import to_device
from zymase.jitting.program import Program
from zymase.passes import derivatives
from zymase.passes.batching import batch
from zymase.passes.effects import without_implicit_effects
from zymase.passes.simplify import simplify
from zymase.runtime import Device, DeviceBuffer
from zymase.tracing import without_retry

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")
Mask = tuple[bool, ...]


def _memoized(method: Callable[[Kernel, *_Ts], _T]) -> Callable[[Kernel, *_Ts], _T]:
    """Keeps the results in the kernel, so that they are freed with it."""

    def cached(self: Kernel, *args: *_Ts) -> _T:
        results: dict[Hashable, _T] = self._derived.setdefault(method, {})
        if args not in results:
            results[args] = method(self, *args)
        return results[args]

    return cached


class Kernel:
    """A function whose first `hidden` arguments the other library never sees.

    It is built when first needed, so a forward derivative that is only transposed needs no rule.
    """

    _opaque_to_walks = True

    def __init__(
        self,
        body: hlo.Body,
        hidden: Sequence[TensorType],
        arg_types: Sequence[TensorType],
        result_types: Sequence[TensorType],
    ) -> None:
        self._body = body
        self.hidden, self.arg_types, self.result_types = hidden, arg_types, result_types
        self.inexact = tuple(hlo.is_inexact(tensor.dtype) for tensor in result_types)
        """Which results have derivatives."""
        self.tangent_of: tuple[Kernel, Mask] | None = None
        self._derived: dict[Hashable, Any] = {}

    @functools.cached_property
    def function(self) -> Function:
        return simplify(hlo.build(self._body, [*self.hidden, *self.arg_types]))

    @property
    def _silent(self) -> Function:
        """A derivative runs the function again, but its prints have happened."""
        return without_implicit_effects(self.function)

    def _with_hidden(self, mask: Mask) -> list[bool]:
        return [False] * len(self.hidden) + list(mask)

    @_memoized
    def program(self, device: Device) -> Program:
        return Program(self.function, device)

    @_memoized
    def tangent(self, varied: Mask) -> Kernel:
        """(arguments, tangents of the varied ones) -> tangents of the inexact results."""

        def body(*args: Value) -> list[Value]:
            derivative = derivatives.forward(self._silent, self._with_hidden(varied), self.inexact)
            return derivative(*args)[len(self.result_types) :]

        types = [*self.arg_types, *compress(self.arg_types, varied)]
        kernel = Kernel(body, self.hidden, types, [*compress(self.result_types, self.inexact)])
        kernel.tangent_of = self, varied
        return kernel

    @_memoized
    def pullback(self, varied: Mask, wanted: Mask) -> Kernel:
        """(arguments, cotangents of the wanted results) -> those of the varied arguments."""

        def body(*args: Value) -> list[Value]:
            first, second = derivatives.reverse(self._silent, self._with_hidden(varied), wanted)
            count = len(first.arg_types)
            return second(*args[count:], *first(*args[:count])[len(wanted) :])

        types = [*self.arg_types, *compress(self.result_types, wanted)]
        return Kernel(body, self.hidden, types, [*compress(self.arg_types, varied)])

    @_memoized
    def batched(self, size: int, mapped: Mask) -> Kernel:
        """Over a new first axis, which the mapped arguments and all results have."""

        def widened(tensor: TensorType) -> TensorType:
            return TensorType((size, *tensor.shape), tensor.dtype)

        def body(*args: Value) -> list[Value]:
            results = batch(self.function, size, self._with_hidden(mapped))[0](*args)
            pairs = zip(results, self.result_types, strict=True)
            return [hlo.broadcast_to(y, widened(tensor).shape) for y, tensor in pairs]

        types = [widened(t) if m else t for t, m in zip(self.arg_types, mapped, strict=True)]
        return Kernel(body, self.hidden, types, [*map(widened, self.result_types)])


class Operation:
    """A kernel, with what one call captured. Its derivatives see the same, however late."""

    def __init__(self, kernel: Kernel, hidden: Sequence[DeviceArray]) -> None:
        self.kernel, self.hidden = kernel, hidden

    def through(self, kernel: Kernel) -> Operation:
        return Operation(kernel, self.hidden)

    def run(self, buffers: Sequence[DeviceBuffer], device: Device) -> list[DeviceBuffer]:
        hidden = [x if x.device is device else to_device(x, device) for x in self.hidden]
        results, failure = self.kernel.program(device).run([*(x._read() for x in hidden), *buffers])
        if failure is not None:
            raise without_retry(failure)
        return results

    def __repr__(self) -> str:
        types = self.kernel.arg_types, self.kernel.result_types
        return "({}) -> ({})".format(*(", ".join(map(str, side)) for side in types))
