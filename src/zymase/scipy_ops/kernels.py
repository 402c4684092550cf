"""Ops that SciPy's compiled code computes, and their derivatives. `.explain()` lists them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Array, TensorType
from zymase.hlo.abi import NumpyKernel
from zymase.hlo.composites.custom import CUSTOM_JVP
from zymase.tracing import new_array, value_of
from zymase.transforms.custom_rules import custom_vjp
from zymase.transforms.derivatives import vjp

Function = Callable[..., Any]


class _Kernel(NumpyKernel):
    def __init__(self, name: str, function: Function, types: Sequence[TensorType]) -> None:
        self.name, self._function, self._types = name, function, types

    @np.errstate(all="ignore")
    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        found = self._function(*map(np.array, operands))
        results = found if type(found) is tuple else (found,)
        pairs = zip(results, self._types, strict=True)
        return [np.asarray(x, tensor.dtype).reshape(tensor.shape) for x, tensor in pairs]


def kernel(name: str, function: Function, likes: Sequence[Any], *operands: Any) -> list[Any]:
    """`function(*operands)` at run time. It must be pure, and give results like the `likes`."""
    values = list(map(value_of, operands))
    hlo.dims.require_exact([x.shape for x in values], cause=name)
    types = [TensorType(x.shape, x.dtype) for x in likes]
    return list(map(new_array, hlo.host_kernel(_Kernel(name, function, types), values, types)))


def without_derivative(x: Any, label: str, reason: str) -> Any:
    """`x`. Differentiating through it is an error, where a custom rule would give a silent zero."""
    value = value_of(x)
    same = hlo.build(lambda y: [y], [value.type])
    attributes = {"label": label, "arity": 1, "depth": -1, "missing": reason}
    return new_array(hlo.composite(CUSTOM_JVP, [value], same, **attributes)[0])


class System:
    """Linear equations `apply(entries, x) = b`, in which the `entries` are a tuple of arrays."""

    _opaque_to_walks = True

    def __init__(self, apply: Function, solve: Function, transposed: Callable[[], System]) -> None:
        self.apply, self.solve, self._make_transposed = apply, solve, transposed

    @functools.cached_property
    def transposed(self) -> System:
        other = self._make_transposed()
        other.transposed = self  # Rules that call each other must meet the same object again.
        return other


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def solution(system: System, entries: tuple[Any, ...], b: Any) -> Any:
    """Its derivative is the adjoint solve, whatever the algorithm."""
    return system.solve(entries, b)


def _solve_and_keep(system: System, entries: tuple[Any, ...], b: Any) -> Any:
    x = solution(system, entries, b)
    return x, (entries, x)


def _solve_adjoint(system: System, kept: Any, cotangent: Any) -> Any:
    entries, x = kept
    adjoint = solution(system.transposed, entries, cotangent.conj()).conj()
    _, pull_back = vjp(lambda given: system.apply(given, x), entries)
    return pull_back(-adjoint)[0], adjoint


solution.defvjp(_solve_and_keep, _solve_adjoint)
