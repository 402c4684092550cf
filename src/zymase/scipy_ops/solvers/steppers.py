"""One step of each method for initial value problems.

A stepper maps `(f, t, y, f(t, y), h)` to the new `y`, its slope, an estimate of the error and the
stages. From those it makes the coefficients of a polynomial in the fraction of the step.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zymase.scipy_ops.ports import original
from zymase.transforms.combinators import scan
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.jacobians import jacobian

Function = Callable[..., Any]
_NEWTON_STEPS = 6


class Step(NamedTuple):
    y: Any
    slope: Any
    errors: Any
    """Rows of estimates, which `norm` combines."""
    stages: Any


def rms(x: Any) -> Any:
    return np.sqrt(np.mean(np.abs(x) ** 2))


def _combined(weights: Any, stages: Any) -> Any:
    """Spelled out, so that XLA fuses it with what follows."""
    return sum(float(w) * x for w, x in zip(weights, stages, strict=False) if w)


class Explicit:
    """An embedded Runge-Kutta pair, with the tableau of SciPy's class of that name."""

    _opaque_to_walks = True

    def __init__(self, name: str) -> None:
        self._tableau = original("integrate", name)
        self.order: int = self._tableau.error_estimator_order
        self.calls: int = self._tableau.n_stages

    def step(self, f: Function, t: Any, y: Any, slope: Any, h: Any) -> Step:
        tableau, stages = self._tableau, [slope]
        for row, node in zip(tableau.A[1:], tableau.C[1:], strict=True):
            stages.append(f(t + node * h, y + h * _combined(row, stages)))
        new = y + h * _combined(tableau.B, stages)
        stages.append(f(t + h, new))
        errors = np.stack([h * _combined(row, stages) for row in self._error_weights()])
        return Step(new, stages[-1], errors, tuple(stages))

    def _error_weights(self) -> list[Any]:
        return [self._tableau.E]

    def norm(self, errors: Any) -> Any:
        return rms(errors[0])

    def polynomial(self, f: Function, t: Any, y: Any, h: Any, step: Step) -> Any:
        return np.stack([y, *(h * _combined(row, step.stages) for row in self._tableau.P.T)])


class Dop853(Explicit):
    def _error_weights(self) -> list[Any]:
        return [self._tableau.E5, self._tableau.E3]

    def norm(self, errors: Any) -> Any:
        fifth, third = np.mean(np.abs(errors) ** 2, 1)
        return np.where(fifth == 0, 0, fifth / np.sqrt(fifth + third / 100))[()]

    def polynomial(self, f: Function, t: Any, y: Any, h: Any, step: Step) -> Any:
        tableau, stages, change = self._tableau, list(step.stages), step.y - y
        for row, node in zip(tableau.A_EXTRA, tableau.C_EXTRA, strict=True):
            stages.append(f(t + node * h, y + h * _combined(row, stages)))
        nested = [change, h * stages[0] - change, 2 * change - h * (step.slope + stages[0])]
        nested += [h * _combined(row, stages) for row in tableau.D]
        # Term n has the factors x, 1 - x, x, ... up to the n-th.
        basis, term = np.zeros((8, 7)), np.ones(1)
        for n in range(7):
            term = np.convolve(term, [1, -1] if n % 2 else [0, 1])
            basis[: len(term), n] = term
        return np.stack([y, *(_combined(row, nested) for row in basis[1:])])


class Radau:
    """Radau IIA of order 5 (Hairer and Wanner, Solving Ordinary Differential Equations II, IV.8).

    Newton's method takes a fixed number of steps, so that the derivative converges too.
    """

    _opaque_to_walks = True
    order, calls = 3, 3 * _NEWTON_STEPS + 2

    def __init__(self) -> None:
        root = math.sqrt(6)
        self._nodes = np.array([4 - root, 4 + root, 10]) / 10
        powers = self._nodes[:, None] ** np.arange(4)
        self._to_polynomial = np.linalg.inv(powers[:, 1:])
        self._inverse = (powers[:, :3] * np.arange(1, 4)) @ self._to_polynomial
        shifts, vectors = np.linalg.eig(self._inverse)
        real, upper = np.argmin(abs(shifts.imag)), np.argmax(shifts.imag)
        self._shifts = shifts[real].real, shifts[upper]
        self._vectors, self._rows = vectors[:, [real, upper]], np.linalg.inv(vectors)[[real, upper]]
        self._error = np.array([-13 - 7 * root, -13 + 7 * root, -1]) / 3

    def step(self, f: Function, t: Any, y: Any, slope: Any, h: Any) -> Step:
        matrix = stop_gradient(jacobian(functools.partial(f, t), mode="forward")(stop_gradient(y)))
        shifted = (shift / stop_gradient(h) * np.eye(y.size) - matrix for shift in self._shifts)
        inverses = list(map(np.linalg.inv, shifted))

        def newton(changes: Any, _: None) -> tuple[Any, Any]:
            slopes = np.stack([f(t + c * h, y + changes[n]) for n, c in enumerate(self._nodes)])
            parts = self._rows @ (slopes - self._inverse @ changes / h)
            solved = np.stack([inverses[0] @ parts[0].real, 2 * (inverses[1] @ parts[1])])
            update = (self._vectors @ solved).real
            return changes + update, update[-1]

        changes, updates = scan(newton, np.zeros_like(np.stack([y] * 3)), length=_NEWTON_STEPS)
        error = inverses[0] @ (slope + self._error @ changes / h)
        # A stiff solution may end right after a step that is far too long to interpolate.
        powers, new = self._to_polynomial @ changes, y + changes[-1]
        middle = y + np.array([1 / 2, 1 / 4, 1 / 8]) @ powers
        defect = inverses[0] @ (np.array([1, 1, 3 / 4]) @ powers / h - f(t + h / 2, middle))
        return Step(new, f(t + h, new), np.stack([error, defect, updates[-1]]), changes)

    def norm(self, errors: Any) -> Any:
        """A step is too long if Newton's method has not converged, too."""
        return np.maximum(np.maximum(rms(errors[0]), rms(errors[1])), 30 * rms(errors[2]))

    def polynomial(self, f: Function, t: Any, y: Any, h: Any, step: Step) -> Any:
        return np.concatenate([y[None], self._to_polynomial @ step.stages])


def stepper(method: str) -> Explicit | Radau:
    if method in ("Radau", "BDF", "LSODA"):
        return Radau()
    return {"RK23": Explicit, "RK45": Explicit, "DOP853": Dop853}[method](method)


def evaluated(coefficients: Any, fraction: Any) -> Any:
    """The polynomial whose powers ascend along the last axis but one."""
    total = coefficients[..., -1, :]
    for power in range(coefficients.shape[-2] - 2, -1, -1):
        total = total * fraction + coefficients[..., power, :]
    return total
