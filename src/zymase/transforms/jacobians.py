"""`jacobian`, `hessian` and `hvp`: derivative modules, batched over a basis."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from zymase import hlo, tracing
from zymase.errors import ArgumentError, UnsupportedError, hiding_our_frames, located
from zymase.hlo import TensorType, Value
from zymase.jitting.compiled import Compiled
from zymase.passes import batching, derivatives
from zymase.passes.simplify import simplify
from zymase.transforms.derivatives import (
    Differentiated,
    as_tuples,
    grad,
    jvp,
    positions_of,
    transformed,
)
from zymase.transforms.leaves import derivative_like, inexact_leaves, types_of
from zymase.transforms.signatures import Argnums, Args, Function, Keywords
from zymase.transforms.sparse_jacobians import sparse_jacobian

_P = ParamSpec("_P")
Types = Sequence[TensorType]
Blocks = list[list[Value]]
"""For each output, for each input, an array of the output's shape and then the input's."""


@hiding_our_frames
def jacobian(
    f: Callable[_P, object],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    mode: str = "auto",
    sparse: bool = False,
) -> Compiled[_P, Any]:
    """The Jacobian: for each float of the output, the argument's structure, with output axes first.

    "forward" costs a pass for each input element, and "reverse" one for each output element.
    From complex to complex values it is the complex derivative, and raises where there is none.
    If `sparse`, it is one `scipy.sparse.csr_array` over the flattened output and arguments.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise located(ArgumentError(f'mode must be "auto", "forward" or "reverse", not {mode!r}'))
    return transformed(f, _jacobian, argnums, has_aux, mode, bool(sparse))


@hiding_our_frames
def hessian(
    f: Callable[_P, object], argnums: Argnums = 0, has_aux: bool = False, *, sparse: bool = False
) -> Compiled[_P, Any]:
    """The Jacobian of the Jacobian, forward over reverse. `sparse` needs a scalar function."""
    if sparse:
        return jacobian(grad(f, argnums, has_aux), argnums, has_aux, sparse=True)
    return jacobian(jacobian(f, argnums, has_aux, mode="reverse"), argnums, has_aux, mode="forward")


@hiding_our_frames
def hvp(f: Function, primals: Args, tangents: Args) -> Any:
    """The Hessian of a scalar function times `tangents`. A tuple if `f` takes several arguments."""
    primals, tangents = as_tuples(primals, tangents)
    argnums = 0 if len(primals) == 1 else tuple(range(len(primals)))
    return jvp(grad(f, argnums), primals, tangents)[1]


def _jacobian(
    f: Function,
    argnums: Argnums,
    has_aux: bool,
    mode: str,
    sparse: bool,
    args: Args,
    kwargs: Keywords,
) -> Any:
    call = Differentiated(f, args, kwargs, positions_of(argnums, args), has_aux)
    ins, outs = types_of(inexact_leaves(call.primals)), types_of(inexact_leaves(call.output))
    if sparse:
        result, matrix = sparse_jacobian(call, ins, outs, mode)
        return (matrix, result[1]) if has_aux else matrix
    result, blocks = _method(mode, ins, outs)(call, ins, outs)

    def by_argument(row: Sequence[Value]) -> Any:
        found = derivative_like(call.primals, row)
        return found if isinstance(argnums, Sequence) else found[0]

    whole = derivative_like(call.output, [by_argument(row) for row in blocks])
    return (whole, result[1]) if has_aux else whole


def _method(mode: str, ins: Types, outs: Types) -> Function:
    complex_in, complex_out = (any(hlo.is_complex(t.dtype) for t in side) for side in (ins, outs))
    if complex_in or complex_out:  # A real basis spans only the real side.
        return _columns if complex_out else _rows
    if mode == "auto":
        columns, rows = (hlo.dims.estimate(_starts(side)[-1]) for side in (ins, outs))
        return _columns if columns <= rows else _rows
    return _columns if mode == "forward" else _rows


def _starts(types: Types) -> list[int]:
    """Where each tensor's elements start in the basis, and then the size of the basis."""
    return [0, *itertools.accumulate(tensor.size for tensor in types)]


def _basis(types: Types) -> list[Value]:
    *starts, count = _starts(types)
    basis = []
    for tensor, start in zip(types, starts, strict=True):
        shape = (count, tensor.size)
        units = hlo.eq(hlo.iota(shape, 0), hlo.iota(shape, 1) + start)
        basis.append(hlo.reshape(hlo.convert(units, tensor.dtype), (count, *tensor.shape)))
    return basis


def _split(results: Sequence[Value], varies: Sequence[bool], types: Types) -> Blocks:
    """For each of `types`, the results on its part of the basis, with its axes in front."""
    *starts, count = _starts(types)
    results = [
        x if batched else hlo.broadcast_to(x, (count, *x.shape))
        for x, batched in zip(results, varies, strict=True)
    ]
    return [
        [hlo.reshape(hlo.slice_axis(x, 0, i, i + t.size), t.shape + x.shape[1:]) for x in results]
        for t, i in zip(types, starts, strict=True)
    ]


def _rows(call: Differentiated, ins: Types, outs: Types) -> tuple[Any, Blocks]:
    result, sweep_back, residuals = call.reverse()
    flags = [True] * len(outs) + [False] * len(residuals)
    function, varies = batching.batch(simplify(sweep_back), _starts(outs)[-1], flags)
    return result, _split(function(*_basis(outs), *residuals), varies, outs)


def _columns(call: Differentiated, ins: Types, outs: Types) -> tuple[Any, Blocks]:
    derivative = derivatives.forward(call.function, call.varied, call.wanted)
    primals, count = call.call.inputs(), len(call.wanted)
    flags = [False] * len(primals) + [True] * len(ins)
    function, varies = batching.batch(simplify(derivative), _starts(ins)[-1], flags)

    def along(basis: Sequence[Value]) -> tuple[list[Value], Blocks]:
        results = function(*primals, *basis)
        return results[:count], _split(results[count:], varies[count:], ins)

    results, by_input = along(_basis(ins))
    is_complex = [hlo.is_complex(t.dtype) for t in ins]
    if any(is_complex):
        _, turned = along([x * 1j if hlo.is_complex(x.dtype) else x for x in _basis(ins)])
        by_input = [
            list(map(_by_complex, *rows)) if chosen else rows[0]
            for chosen, *rows in zip(is_complex, by_input, turned, strict=True)
        ]
    blocks = [
        [
            hlo.transpose(x := row[o], [*range(len(t.shape), x.ndim), *range(len(t.shape))])
            for row, t in zip(by_input, ins, strict=True)
        ]
        for o in range(len(outs))
    ]
    return call.call.commit(results), blocks


def _by_complex(along_real: Value, along_imaginary: Value) -> Value:
    """The derivative by a complex number, from the slopes along the two axes of its plane."""
    if not hlo.is_complex(along_real.dtype):
        return hlo.complex_(along_real, along_imaginary)  # As `grad` has it.
    sizes, epsilon = hlo.abs_(along_real), float(np.finfo(along_real.dtype).eps)
    noise = hlo.reduce_max(sizes, range(sizes.ndim)) * (64 * epsilon)
    allowed = sizes * epsilon**0.5 + hlo.broadcast_to(noise, sizes.shape)
    message = (
        "a function from complex to complex values has a Jacobian matrix only where it is "
        "holomorphic, and this one is not. Pass real and imaginary parts separately, or use jvp."
    )
    mismatch = hlo.abs_(along_imaginary - along_real * 1j)
    tracing.check(mismatch > allowed, lambda: UnsupportedError(message))
    return (along_real - along_imaginary * 1j) * 0.5
