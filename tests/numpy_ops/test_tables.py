"""Every table of `support/tables/` against NumPy and finite differences. Pick one with `-k`."""

import numpy as np
import pytest
from support.numpy_cases import check_derivatives, check_errors, check_values, tables

from zymase import tracing
from zymase.scipy_ops import special_kernels
from zymase.tracing.registry import routes

# Their values depend on which instructions XLA picks, so they always run as users run them.
ROUNDED = ("ufuncs", "elementwise", "scipy_ops.special")


def batches(size, choose, is_slow=False):
    for name, cases in tables().items():
        chosen = choose(cases)
        marks = [pytest.mark.slow] if is_slow else []
        marks += [pytest.mark.quick_code] if is_slow and name not in ROUNDED else []
        for start in range(0, len(chosen), size):
            label = f"{name}-{'slow' if is_slow else 'quick'}{start // size}"
            yield pytest.param(chosen[start : start + size], id=label, marks=marks)


def quick_and_slow(size, keep):
    yield from batches(size, lambda cases: [c for c in cases if not c.slow and keep(c)])
    yield from batches(size, lambda cases: [c for c in cases if c.slow and keep(c)], is_slow=True)


def one_for_each_function(cases):
    return list({c.function: c for c in reversed(cases) if c.differentiable}.values())


def the_others(cases):
    first = one_for_each_function(cases)
    return [c for c in cases if c.differentiable and c not in first]


@pytest.mark.parametrize("cases", list(quick_and_slow(60, lambda c: not c.raises)))
def test_values_are_numpys(cases):
    check_values(cases)


@pytest.mark.parametrize("cases", list(quick_and_slow(200, lambda c: c.raises)))
def test_errors_are_numpys(cases):
    check_errors(cases)


@pytest.mark.parametrize(
    "cases", [*batches(20, one_for_each_function), *batches(20, the_others, is_slow=True)]
)
@pytest.mark.quick_code
def test_first_derivatives(cases):
    check_derivatives(cases, order=1)


@pytest.mark.parametrize("cases", list(batches(12, one_for_each_function, is_slow=True)))
@pytest.mark.quick_code
def test_second_derivatives(cases):
    """Reverse rules are transposed forward ones, and each rule has its own test of all nestings."""
    check_derivatives(cases, order=2, modes=("reverse",))


def test_every_implementation_has_a_case():
    tested = {c.function for cases in tables().values() for c in cases if not c.raises}
    tested |= {np.matrix, np.asmatrix}  # They compile only under a derivative.
    implemented = (route.function for route in routes() if route.implementation)
    names = (tracing.name_of(f) for f in implemented if f not in tested)
    # Distributions register as they are used, and `test_distributions.py` has their cases.
    untested = sorted(name for name in names if not name.startswith("scipy.stats."))
    by_kernel = special_kernels.PARTIALS | special_kernels.EQUALS | special_kernels.INVERSES
    untested = [name for name in untested if name not in by_kernel]  # See `test_leaves.py`.
    assert not untested, " ".join(untested)
