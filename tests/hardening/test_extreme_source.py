"""Source that a generator, or an overcautious programmer, would write."""

import contextlib
import linecache
import sys

import numpy as np
import pytest

import zymase as zy


def defined(body):
    source, file, names = f"def f(x):\n{body}\n", f"<generated {len(body)}>", {"__name__": "odd"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec", dont_inherit=True), names)
    return names["f"]


def test_a_sum_of_many_terms_under_a_traced_condition():
    limit, f = sys.getrecursionlimit(), defined(f" if x > 0: x = {'+'.join('x' * 600)}\n return x")
    assert zy.jit(f)(np.float64(2)) == 1200
    assert sys.getrecursionlimit() == limit


def test_a_function_too_deep_to_rewrite_still_traces():
    assert zy.jit(defined(f" return x{'+0' * 2500}"))(1) == 1


def test_no_statement_drops_an_error_of_tracing():
    def suppressed(x):
        with contextlib.suppress(Exception):
            x = np.real_if_close(x + 0j)
        return x

    def overridden(x):
        for _ in range(2):
            try:
                x = np.real_if_close(x + 0j)
            finally:
                break  # noqa: B012
        return x

    for f in (suppressed, overridden):
        with pytest.raises(zy.Error, match="real_if_close"):
            zy.jit(f, strict=True)(np.ones(2))


def test_the_program_s_own_exception_is_still_suppressed():
    def f(x):
        with contextlib.suppress(KeyError):
            x = x * {}["scale"]
        return x + 1

    assert zy.jit(f)(np.float64(1)) == 2
