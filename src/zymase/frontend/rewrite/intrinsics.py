"""The functions that rewritten code calls. Where Python knows a condition, they do what it does.

They call rewritten code in turn, so they register here, and the rewriter imports none of them.
"""

import types
from collections.abc import Callable
from typing import TypeVar

from zymase.tracing import truth
from zymase.tracing.regions import DEAD

_F = TypeVar("_F", bound=Callable[..., object])

INTRINSICS = types.ModuleType("intrinsics")  # A walk does not look into a library's module.
vars(INTRINSICS).update(__file__=__file__, BaseException=BaseException, DEAD=DEAD, truth=truth)


def intrinsic(function: _F) -> _F:
    setattr(INTRINSICS, function.__name__, function)
    return function
