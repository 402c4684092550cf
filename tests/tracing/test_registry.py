"""Where a call in traced code goes."""

import json
import os

import numpy as np
import pytest

import zymase as zy
from zymase import tracing
from zymase.libraries import Trait, has_trait, is_installed, is_library_file, is_users_code
from zymase.tracing import registry


@pytest.fixture
def function(monkeypatch):
    """One with no route, whose routes are forgotten after the test."""
    monkeypatch.setattr(registry, "_routes", dict(registry._routes))
    return lambda x: x + 1


def test_an_implementation_takes_only_the_calls_with_traced_arguments(function):
    tracing.implements(function)(lambda x: x + 100)
    both = zy.jit(lambda x: [tracing.traced_call(function, y) for y in (x, np.zeros(1))])
    assert np.concatenate(both(np.zeros(1))).tolist() == [100, 1]


def test_a_replacement_takes_every_call(function):
    tracing.register(function, replacement=lambda x: x + 100)
    assert zy.jit(lambda: function(0))() == 100 and function(0) == 1


def test_a_refusal_gives_its_reason(function):
    compiled = zy.jit(lambda x: tracing.traced_call(function, x), strict=True)
    with pytest.raises(zy.UnsupportedError, match="it is not implemented"):
        compiled(np.zeros(1))
    tracing.leave_out("it is too odd.", function)
    with pytest.raises(zy.UnsupportedError, match="it is too odd"):
        compiled(np.zeros(1))


def test_a_draw_that_is_imported_by_name_is_made_on_every_call():
    from random import gauss, seed

    seed(0)
    expected = [gauss(0, 1) for _ in range(3)]
    seed(0)
    compiled = zy.jit(lambda: gauss(0, 1))
    assert [compiled() for _ in range(3)] == expected


def test_a_module_has_the_traits_of_its_package():
    assert has_trait("numpy.polynomial.legendre", Trait.TRACED | Trait.PURE)
    assert has_trait("_heapq", Trait.PURE) and not has_trait("numpy.linalg", Trait.TRACED)
    assert not any(has_trait(name, Trait.PURE) for name in ("time", "numpyro", None))


def test_whose_code_a_file_is():
    installed = os.path.join("env", "site-packages", "mine", "solver.py")
    assert all(is_library_file(module.__file__) for module in (np, json, zy))
    assert is_users_code(__file__) and not is_library_file(installed)
    assert is_users_code(installed) and is_installed(installed)
    assert not is_installed(__file__) and not is_installed(np.__file__)


def test_numpy_is_known_wherever_it_is_installed(monkeypatch):
    folder = os.path.join("somewhere", "target", "numpy")
    monkeypatch.setattr(np, "__path__", [folder])
    assert is_library_file(os.path.join(folder, "lib", "_shape_base_impl.py"))
    assert not is_library_file(os.path.join("project", "numpy", "mine.py"))
