"""The one table that says what happens when traced code calls something.

A call ends in one of four ways. It runs code of ours: a `replacement`, or an `implementation` or a
`port` if an argument is traced. Its own source is traced, as that of the user's functions is. It
runs as it is, while tracing, if it is pure and no argument is traced. Or it is a host call. What
holds for a whole library, and so for the callables with no route here, is in `zymase.libraries`.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Function = Callable[..., Any]
_WAY_OUT = "Write it with other NumPy functions, or run it with zymase.callback."
_F = TypeVar("_F", bound=Function)


@dataclasses.dataclass(frozen=True)
class Route:
    function: object = None
    """The library's own: `np.sum`, `np.ndarray.sum`, `np.ufunc.at`, `operator.getitem`, `len`."""
    implementation: Function | None = None
    """Takes the calls that have a traced argument."""
    calls_back: bool = False
    """The function runs the user's code, so the implementation takes all of its calls."""
    port: Function | None = None
    """Is traced in the place of a library's source. Unlike an implementation, it also gets the
    calls whose traced values are inside objects and closures, and any error makes a host call."""
    replacement: Function | None = None
    """Takes every call, before the dispatcher sees it."""
    fold: Function | None = None
    """Takes a call on a comprehension, as in `sum(x * x for x in xs)`."""
    iterable: Function | None = None
    """Takes a call in the head of a `for` loop, as in `for i in range(n)`."""
    indexable: object = None
    """Takes the place of an object that is indexed and not called, such as `np.mgrid`."""
    takes_variable_sizes: bool = False
    """Whether the implementation is right for any lengths that variable axes may have, 0 and 1
    included. If not, it gets exact ones."""
    may_run_on_host: bool = True
    """False where a call on a copy of the array would not do the same."""
    refusal: str = f"it is not implemented. {_WAY_OUT}"
    """Without an implementation: why a traced argument is refused, and the way out."""


DEFAULT_ROUTE = Route()
_routes: dict[int, Route] = {}  # By id, since not every callable can be hashed.
_loaders: list[Callable[[Any], None]] = []


def route_of(function: object) -> Route:
    return _routes.get(id(function), DEFAULT_ROUTE)


def routes() -> Iterator[Route]:
    return iter(_routes.values())


def register(*functions: object, **fields: Any) -> None:
    """Set these fields of each function's route."""
    for function in functions:
        _routes[id(function)] = dataclasses.replace(route_of(function), function=function, **fields)


def implements(*functions: object, calls_back: bool = False) -> Callable[[_F], _F]:
    """Register how these callables are traced. A parameter left out is refused, not ignored."""

    def decorate(implementation: _F) -> _F:
        for function in functions:
            assert not route_of(function).implementation, f"{name_of(function)} is there twice"
        register(*functions, implementation=implementation, calls_back=calls_back)
        return implementation

    return decorate


def leave_out(reason: str, *functions: object) -> None:
    register(*functions, refusal=reason)


def on_first_use(loader: _F) -> _F:
    """`loader(function)` may register an implementation. So we need not import SciPy."""
    _loaders.append(loader)
    return loader


def implementation_of(function: object) -> Function | None:
    if route_of(function).implementation is None:
        for load in _loaders:
            load(function)
    return route_of(function).implementation


def name_of(function: object) -> str:
    name = getattr(function, "__qualname__", None) or getattr(
        function, "__name__", type(function).__name__
    )
    module = str(getattr(function, "__module__", None) or "").partition("._")[0]
    return f"{module}.{name}" if module else name
