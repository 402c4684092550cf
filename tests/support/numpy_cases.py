"""Cases that compare a traced NumPy call with NumPy's own, and the arrays that go into them.

A table is a module in `support/tables/` whose generator `cases()` yields `Case`s:

    yield case(np.sum, sample((2, 3)), axis=0)
    yield case(np.ndarray.sort, sample(5, "i4"))  # Written arguments are compared too.
    yield case(np.ufunc.reduce, np.add, edges("f4")).but(slow=True)
    yield case(np.empty_like, sample(3)).but(via=lambda a: np.empty_like(a).shape)

Arrays and NumPy scalars are traced, also inside lists and keywords, unless they are `fixed`. If
NumPy raises, we must raise the same type. A case whose floats are all finite and of double
precision also has its derivatives checked.
"""

import dataclasses
import functools
import importlib
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import zymase as zy
from zymase import hlo, tracing

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
FLOATS = (np.dtype("f2"), BFLOAT16, np.dtype("f4"), np.dtype("f8"))
COMPLEXES = (np.dtype("c8"), np.dtype("c16"))
DTYPES = (np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEXES)

_random = np.random.RandomState()


def sample(shape, dtype="f8", low=-2, high=2):
    """Random values, the same on every run. Integers run from `3 * low` to `3 * high`."""
    dtype = np.dtype(dtype)
    values = _random.uniform(low, high, shape)
    if dtype.kind == "c":
        values = values + 1j * _random.uniform(low, high, shape)
    elif dtype.kind == "b":
        values = values > (low + high) / 2
    elif dtype.kind in "iu":
        values = np.rint(3 * (abs(values) if dtype.kind == "u" else values))
    return np.asarray(values).astype(dtype)


def edges(dtype):
    """Signed zeros, NaN, infinities and the ends of the range, with some ordinary values."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [info.min, -7, -2, -1, 0, 1, 2, 3, 7, info.bits, 100, info.max - 1, info.max]
        return np.array([v for v in dict.fromkeys(values) if v >= info.min], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1, -1.5, np.inf, -np.inf, np.nan]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 8 * float(info.tiny), 1e-3, 0.5, 1, 2, 2.5, 3, 49, 1000, float(info.max), np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)


class fixed(NamedTuple):
    """An array that reaches the call as a constant."""

    value: Any


class weak(NamedTuple):
    """A Python number that reaches the call traced."""

    value: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    function: Any
    """The function whose implementation this case must reach."""
    args: tuple
    kwargs: dict
    via: Callable | None = None
    """Called in place of the function."""
    slow: bool = False
    grad: bool = True
    """False where the function has a jump or a kink at these arguments."""
    ulps: float = 16
    """The error allowed, as a share of the largest result or 1. Half precision gets an eighth."""
    pointwise: bool = False
    """Whether the error is instead a share of each result, and zeros must have NumPy's sign."""

    but = dataclasses.replace

    def __str__(self):
        args, kwargs = _replace((self.args, self.kwargs), _Summary)
        listed = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{tracing.name_of(self.function)}({', '.join(listed)})"

    @functools.cached_property
    def leaves(self):
        found = []
        _replace((self.args, self.kwargs), found.append)
        return found

    def arrays(self):
        """Fresh copies of what is traced."""
        leaves = [np.array(x.value) if type(x) is weak else x for x in self.leaves]
        return [x.copy("K") for x in leaves]

    def run(self, arrays):
        supply = iter(arrays)
        args, kwargs = _replace(
            (self.args, self.kwargs),
            lambda x: next(supply).item() if type(x) is weak else next(supply),
        )
        if self.via:
            return self.via(*args, **kwargs)
        if getattr(self.function, "__objclass__", None) is np.ndarray:
            return getattr(args[0], self.function.__name__)(*args[1:], **kwargs)
        return tracing.traced_call(self.function, *args, **kwargs)

    def run_traced(self, arrays):
        """Fails if NumPy answers in our place, since it would be compared with itself."""
        original = tracing.implementation_of(self.function)
        calls = []

        @functools.wraps(original)
        def spy(*args, **kwargs):
            calls.append(args)
            return original.__call__(*args, **kwargs)  # A plain call would be dispatched again.

        tracing.register(self.function, implementation=spy)
        try:
            result = self.run(arrays)
        finally:
            tracing.register(self.function, implementation=original)
        assert calls, "the implementation was not reached"
        return result

    @functools.cached_property
    def expected(self):
        """NumPy's result with its arguments afterwards, or its exception."""
        arrays = self.arrays()
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.run(arrays), arrays
        except Exception as error:
            return error

    @property
    def raises(self):
        return isinstance(self.expected, Exception)

    @functools.cached_property
    def differentiable(self):
        if self.raises or not self.grad:
            return False
        sides = [_inexact(self.arrays()), _inexact(self.expected[0]) or _inexact(self._written())]
        return all(any(x.size for x in side) for side in sides) and all(
            x.dtype in ("f8", "c16") and np.isfinite(x).all() for side in sides for x in side
        )

    def _written(self):
        pairs = zip(self.arrays(), self.expected[1], strict=True)
        return [after for before, after in pairs if before.tobytes() != after.tobytes()]


def case(function, /, *args, **kwargs):
    return Case(function, args, kwargs)


class _Summary(NamedTuple):
    x: Any

    def __repr__(self):
        x = self.x
        return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x)


def _replace(item, replace):
    if type(item) is fixed:
        return item.value
    if isinstance(item, np.ndarray | np.number | np.bool_ | weak):
        return replace(item)
    if type(item) is dict:
        return {key: _replace(value, replace) for key, value in item.items()}
    return type(item)(_replace(x, replace) for x in item) if type(item) in (list, tuple) else item


def _inexact(item):
    if isinstance(item, list | tuple):
        return [x for part in item for x in _inexact(part)]
    is_number = isinstance(item, np.ndarray | np.generic | float | complex)
    return [np.asarray(item)] if is_number and hlo.is_inexact(np.asarray(item).dtype) else []


@functools.cache
def tables():
    """The cases of each table, by its name."""
    package = importlib.import_module("support.tables")
    found = {}
    for module in pkgutil.walk_packages(package.__path__, "support.tables."):
        if not module.ispkg:
            _random.seed(0)
            name = module.name.removeprefix("support.tables.")
            found[name] = list(importlib.import_module(module.name).cases())
    return found


def _assert_close(actual, expected, case):
    info = ml_dtypes.finfo(expected.dtype)
    if "out" in case.kwargs and (inputs := _inexact(case.args)):
        # A wider `out` holds no more digits than the function computed.
        computed = np.result_type(*[x for x in inputs if x.ndim] or inputs)
        info = max(info, ml_dtypes.finfo(computed), key=lambda x: float(x.eps))
    rtol = case.ulps * float(info.eps) / (8 if info.bits < 32 else 1)
    wide = complex if expected.dtype.kind == "c" else float
    actual, expected = actual.astype(wide), expected.astype(wide)
    size = np.max(abs(expected), initial=1, where=np.isfinite(abs(expected)))
    atol = float(info.tiny) if case.pointwise else rtol * size  # XLA flushes subnormals.
    finite = np.isfinite(expected)
    np.testing.assert_allclose(actual[finite], expected[finite], rtol=rtol, atol=atol)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    if case.pointwise and wide is float:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def _assert_same(actual, expected, case):
    assert type(actual) is type(expected) or (
        isinstance(expected, np.integer) and isinstance(actual, np.integer)  # long and longlong
    ), f"{type(actual)} is not NumPy's {type(expected)}"
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            _assert_same(*pair, case)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"{actual.dtype}{actual.shape} is not NumPy's {expected.dtype}{expected.shape}"
        )
        if hlo.is_inexact(expected.dtype):
            _assert_close(actual, expected, case)
        else:
            np.testing.assert_array_equal(actual, expected)
    else:
        assert actual == expected, f"{actual!r} is not NumPy's {expected!r}"


def _program(cases, with_arguments=False):
    def program(*groups):
        results = [case.run_traced(arrays) for case, arrays in zip(cases, groups, strict=True)]
        return (results, groups) if with_arguments else results

    return program


def _naming_culprits(check):
    """Many cases share a compilation. If that fails, each half is tried, down to single cases."""

    def failures(cases, **options):
        try:
            with warnings.catch_warnings(action="ignore"):
                return check(cases, **options) or []
        except Exception as error:
            if len(cases) == 1:
                return [f"{cases[0]}: {type(error).__name__}: {error}"]
            half = len(cases) // 2
            found = failures(cases[:half], **options) + failures(cases[half:], **options)
            return found or [f"only together, {', '.join(map(str, cases))}: {error!r}"]

    def assert_passes(cases, **options):
        found = failures(cases, **options)
        assert not found, "\n\n".join(found)

    return assert_passes


@_naming_culprits
def check_values(cases):
    groups = [case.arrays() for case in cases]
    results = zy.compile(_program(cases))(*groups)
    failures = []
    for case, result, arrays in zip(cases, results, groups, strict=True):
        try:
            _assert_same((result, arrays), case.expected, case)
        except AssertionError as error:
            failures.append(f"{case}: {error}")
    return failures


def check_errors(cases):
    failures = []
    for case in cases:
        try:
            with warnings.catch_warnings(action="ignore"):
                outcome = zy.compile(_program([case]))(case.arrays())
        except Exception as error:
            outcome = error
        public = next(kind for kind in type(case.expected).__mro__ if _is_public(kind))
        if not isinstance(outcome, public):
            failures.append(f"{case}: {outcome!r}, but NumPy raises {case.expected!r}")
    assert not failures, "\n\n".join(failures)


def _is_public(kind):
    return "._" not in kind.__module__


@_naming_culprits
def check_derivatives(cases, **options):
    groups = [case.arrays() for case in cases]
    zy.testing.check_grads(_program(cases, with_arguments=True), groups, **options)
