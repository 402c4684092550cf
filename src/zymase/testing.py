"""Checks derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import hiding_our_frames, located
from zymase.jitting.arrays.transfer import to_host
from zymase.jitting.compiled import internal
from zymase.objects import Graph, Kind
from zymase.tracing import LeafType, Operand
from zymase.transforms.derivatives import jvp, vjp
from zymase.transforms.leaves import inexact_leaves

__all__ = ["check_grads"]

_Flat = Callable[..., list[Any]]
_MODES = ("forward", "reverse")
_STEP_AND_TOLERANCE = {8: (1e-6, 1e-5), 4: (2e-3, 2e-2), 2: (5e-2, 2e-1)}
"""By the bytes of the narrowest float."""


@hiding_our_frames
def check_grads(
    f: Callable[..., object],
    args: Sequence[object],
    order: int = 2,
    modes: Sequence[str] = _MODES,
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` match central differences.

    Every nesting of `modes` up to `order` is checked along a random direction. The step `eps` and
    the tolerances default to what suits the narrowest float involved; float64 gives a sharp test.
    """
    if isinstance(modes, str) or not modes or not set(modes) <= set(_MODES):
        raise located(ValueError(f"modes must be a tuple of some of {_MODES}, not {modes!r}"))
    if order < 1:
        raise located(ValueError(f"order must be at least 1, not {order}"))
    graph = Graph(to_host(tuple(args)), Kind.DATA, separate=True)
    floats = inexact_leaves(graph)
    if not floats:
        raise located(ValueError("the arguments hold no floats to differentiate with respect to"))

    def flat(*point: Operand) -> list[Any]:
        given = dict(zip(floats, point, strict=True))
        # Copies, so that a function which writes to its arguments sees the same ones each time.
        leaves = [_fresh(given.get(leaf, leaf.obj)) for leaf in graph.leaves]
        output = Graph(frontend.callee(f)(*graph.rebuild(leaves)), Kind.DATA)
        return [leaf.obj for leaf in inexact_leaves(output)]

    def check(f: _Flat, point: list[Operand], order: int, inner: tuple[str, ...]) -> None:
        """Check the derivatives of `f`, itself the derivative that `inner` names."""
        run = internal(lambda arrays: f(*_like(point, arrays)))
        outputs = run([np.asarray(x) for x in point])
        width = min(hlo.real_dtype(np.asarray(x).dtype).itemsize for x in [*point, *outputs])
        step, tolerance = _STEP_AND_TOLERANCE[max(width, 2)]
        step = eps or step
        direction, weights = _random_like(rng, point), _random_like(rng, outputs)
        lines = list(zip(point, direction, strict=True))
        ahead, behind = (
            run([np.asarray(x + s * v, np.asarray(x).dtype) for x, v in lines])
            for s in (step, -step)
        )
        slopes = [(_wide(a) - _wide(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)]

        def forward(*x: Operand) -> list[Any]:
            return list(jvp(f, x, direction)[1])

        def reverse(*x: Operand) -> list[Any]:
            return list(vjp(f, *x)[1](weights))

        for mode in modes:
            derivative, name = forward if mode == "forward" else reverse, (mode, *inner)
            found = internal(derivative)(*point)
            if mode == "forward":
                pairs = list(zip(found, slopes, strict=True))
            else:  # The adjoint identity, with differences on one side.
                pairs = [(_inner_product(found, direction), _inner_product(weights, slopes))]
            for actual, expected in pairs:
                size = max(
                    1.0, float(np.max(np.abs(expected), initial=0, where=np.isfinite(expected)))
                )
                np.testing.assert_allclose(
                    _wide(actual),
                    expected,
                    rtol=tolerance if rtol is None else rtol,
                    atol=tolerance * size / 10 if atol is None else atol,
                    equal_nan=False,
                    err_msg=f"the {' over '.join(name)} derivative differs from finite differences",
                )
            if order > 1:
                check(derivative, point, order - 1, name)

    rng = np.random.default_rng(0)
    check(flat, [leaf.obj for leaf in floats], order, ())


def _fresh(x: Operand) -> Any:
    return tracing.new_array(tracing.value_of(x)) if LeafType.of(x).kind is Kind.ARRAY else x


def _random_like(rng: np.random.Generator, leaves: Sequence[Operand]) -> list[Any]:
    arrays = []
    for x in map(np.asarray, leaves):
        real, imaginary = rng.uniform(-1, 1, (2, *x.shape))
        arrays.append(np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype))
    return arrays


def _like(point: Sequence[Operand], arrays: Sequence[Operand]) -> list[Any]:
    """The arrays, as scalars or Python numbers where the point has those."""
    return [LeafType.of(x).holding(tracing.value_of(a)) for x, a in zip(point, arrays, strict=True)]


def _wide(x: Operand) -> Any:
    return np.asarray(x, complex if np.iscomplexobj(x) else float)


def _inner_product(xs: Sequence[Operand], ys: Sequence[Operand]) -> float:
    return sum(float(np.vdot(_wide(x), _wide(y)).real) for x, y in zip(xs, ys, strict=True))
