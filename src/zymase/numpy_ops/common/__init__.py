"""What the families of functions share: checks of arguments, and the meaning of an index."""

import functools
from collections.abc import Callable
from typing import TypeVar

from zymase.tracing import implements

_F = TypeVar("_F", bound=Callable[..., object])


def variants(*functions: object, given: object = None) -> Callable[[_F], _F]:
    """Like `implements`, with a first argument that tells the variant: `given`, or the function."""

    def register(shared: _F) -> _F:
        for function in functions:
            implements(function)(functools.partial(shared, function if given is None else given))
        return shared

    return register
