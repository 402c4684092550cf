"""Checks that a compiled function prints what the plain one prints, call after call."""

import contextlib
import copy
import io

import zymase as zy
from support.agreement import assert_same


def observed(f, args):
    """The result or the exception, the arguments afterwards, and what was printed."""
    args, printed = copy.deepcopy(args), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            return f(*args), args, printed.getvalue()
        except (Exception, SystemExit) as error:
            if isinstance(error, zy.Error):
                raise
            return (type(error), str(error).partition("\n  at ")[0]), None, printed.getvalue()


def prints_alike(f, *calls, traces=None, transform=zy.jit, plain=None):
    """Each tuple of arguments is used twice, so that a cached call is checked too."""
    compiled = transform(f)
    for args in (*calls, *calls):
        (*ours, printed), (*expected, shown) = observed(compiled, args), observed(plain or f, args)
        assert printed == shown, f"{printed!r} is not {shown!r}"
        assert_same(ours, expected)
    if traces is not None:
        assert compiled.cache_info().traces == traces
    return compiled
