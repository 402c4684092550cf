"""Times each loop and its gradient, in zymase and in Numba, with NumPy arrays in and out."""

import statistics
from functools import partial

import numpy as np

import zymase as zy
from benchmarks import tables
from benchmarks.adjoints import by_hand
from benchmarks.adjoints.problems import PROBLEMS
from benchmarks.kernels.registry import Kernel, arrays_of
from benchmarks.race import HAS_NUMBA, Options, check_agreement, median_seconds, side_of

_TOLERANCE = 1e-9


def suite(options: Options) -> None:
    if not HAS_NUMBA:
        print("\nThe adjoints need Numba, which is not installed.")
        return
    problems = options.chosen(PROBLEMS, lambda problem: problem.name)
    ours = "Value, ms", "With gradient, ms", "Gradient over value"
    tables.print_header("Loop and its sizes", *ours, "By hand: over value", "vs by hand")
    rows = []
    for problem in problems:
        value, both, their_value, their_both = race(problem, options)
        rows.append((both / value, their_both / their_value, their_both / both))
        times = (f"{seconds * 1e3:.2f}" for seconds in (value, both))
        tables.print_row(problem.label, *times, *(f"{ratio:.2f}x" for ratio in rows[-1]))
    means = (f"{statistics.geometric_mean(ratios):.2f}x" for ratios in zip(*rows, strict=True))
    tables.print_row("Geometric mean", "", "", *means)


def race(problem: Kernel, options: Options) -> list[float]:
    """The seconds of our value and of our value with its gradient, and then of Numba's."""
    import numba

    def side(name, function):
        return side_of(name, partial(function, *args), arrays_of)

    args = problem.arguments(problem.realistic)
    jit = partial(zy.compile, device=options.device)
    njit = partial(numba.njit, error_model="numpy")
    value = side("zymase's value", jit(problem.function))
    both = side("zymase's gradient", jit(zy.value_and_grad(problem.function)))
    their_value = side("Numba's value", njit(problem.function))
    their_both = side("the adjoint", njit(getattr(by_hand, problem.name)))

    check_agreement([side("NumPy", problem.function), value, their_value], _TOLERANCE)
    check_agreement([both, their_both], _TOLERANCE)
    np.testing.assert_allclose(both.outcome()[0], value.outcome()[0], _TOLERANCE)
    return list(median_seconds([value, both, their_value, their_both], options.seconds).values())
