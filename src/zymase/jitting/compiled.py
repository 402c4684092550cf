"""`compile`, and the function that it returns."""

from __future__ import annotations

import contextlib
import functools
import operator
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from zymase import backends, tracing
from zymase.errors import TraceError, hide_our_frames, hiding_our_frames, located
from zymase.jitting.cache import TraceCache
from zymase.jitting.capture import threads
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.plans import Plan, Planner
from zymase.jitting.capture.recording import record
from zymase.jitting.export import exported
from zymase.jitting.module import Module
from zymase.jitting.options import DEFAULTS, Options
from zymase.jitting.profile import Profile
from zymase.jitting.prototypes import Prototypes
from zymase.jitting.specialization import Specialization
from zymase.objects import RECORDS, Record
from zymase.runtime import Device, Grid, find_device
from zymase.tracing import active_trace

_P = ParamSpec("_P")
_Rest = ParamSpec("_Rest")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
_Self = TypeVar("_Self")


class CacheInfo(NamedTuple):
    hits: int
    """Calls that needed no trace."""
    traces: int
    compiles: int
    """Different executables among the traces."""


def require_function(given: object) -> None:
    if not callable(given):
        raise located(TypeError(f"expected a function, got {given.__class__.__name__}"))


def global_name(wrapper: Any) -> str | None:
    """The name by which its module holds `wrapper`, as it does after a decorator."""
    with contextlib.suppress(AttributeError, ImportError, ValueError):
        if pkgutil.resolve_name(f"{wrapper.__module__}:{wrapper.__qualname__}") is wrapper:
            return str(wrapper.__qualname__)
    return None


class Compiled(TraceCache, Generic[_P, _R]):
    """What `compile` and the transforms return. Inside another trace it is simply traced too."""

    def __init__(self, function: Callable[_P, _R], options: Options, warns: bool = True) -> None:
        require_function(function)
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, options, warns)

    if TYPE_CHECKING:

        def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...  # type: ignore[override]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[_Self, _Rest], _T], instance: _Self, owner: type | None = None
    ) -> Compiled[_Rest, _T]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else BoundCompiled(self, instance)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it is a decorated function, which has taken the name of what it compiles."""
        if name := global_name(self):
            return name
        if reduce := getattr(self._function, "__dict__", {}).get("_reduce"):  # A transform's.
            return reduce(self._function)  # type: ignore[no-any-return]
        return Compiled, (self._function, self._options, self._warns)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', None) or repr(self._function)}>"

    @hiding_our_frames
    def lower(self, /, *args: object, **kwargs: object) -> Module:
        """The StableHLO module for arguments like these."""
        self._refuse_in_trace("lower")
        options = self._options._replace(checks=False)
        given = Prototypes(*threads.with_originals((args, kwargs)))
        walk = functools.partial(Call, self._function, given.args, given.kwargs, unshared=True)
        planner = Planner(Plan(unrolled=self._unrolled), None)
        planner.variable_axes = given.named_axes

        def attempt(plan: Plan) -> Module:
            with record(walk, plan, planner, options) as recording:
                return Module._of(exported(recording))

        return tracing.retrying(attempt, planner.first, planner.fall_back)

    @hiding_our_frames
    def precompile(self, /, *prototypes: object, **kwargs: object) -> None:
        """Compile for arguments like these, without running."""
        self._refuse_in_trace("precompile")
        self._without_running(prototypes, kwargs)

    def cache_info(self) -> CacheInfo:
        """How many calls needed no trace, and how many traces and executables there are."""
        return CacheInfo(self._hits, self._traces, self._compiles)

    @hiding_our_frames
    def explain(self, /, *args: object, **kwargs: object) -> str:
        """Why the function was last traced, and what its executable for these arguments costs."""
        self._refuse_in_trace("explain")
        found = (not (args or kwargs) and self._latest) or self._without_running(args, kwargs)
        return f"Last traced because {self._history.reason}.\n{found.report}"

    @hiding_our_frames
    def profile(self, /, *args: object, **kwargs: object) -> Profile:
        """Make one call, and give its time by line of source, value and derivative apart."""
        self._refuse_in_trace("profile")
        # A call in a bucket may compile a better one, which would count as its time.
        options = self._options._replace(is_profiled=True, dynamic=False)
        labelled = Compiled(self._function, options, warns=False)
        found = labelled._without_running(args, kwargs)
        recording = found.program.record(functools.partial(labelled, *args, **kwargs))
        return Profile(recording, (labelled._latest or found).program)  # It may have traced again.

    def _without_running(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Specialization:
        given = Prototypes(args, kwargs)
        if given.have_names:
            found, _ = self._specialize(given.args, given.kwargs, named=given.named_axes)
        else:
            found, _ = self._specialization_for(given.args, given.kwargs)
        if found.error is not None:
            raise found.error
        return found

    def _refuse_in_trace(self, method: str) -> None:
        if active_trace() is not None:
            raise located(TraceError(f"call .{method}() outside any compiled function"))


class BoundCompiled:
    """A compiled method of one instance."""

    def __init__(self, compiled: Compiled[..., object], instance: object) -> None:
        self.__func__, self.__self__ = compiled, instance

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        try:
            return self.__func__(self.__self__, *args, **kwargs)
        except Exception as error:  # As `hiding_our_frames` does, without the cost of a call.
            hide_our_frames(error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundCompiled, (self.__func__, self.__self__)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__func__, name)
        takes_arguments = name in ("lower", "precompile", "explain", "profile")
        return functools.partial(member, self.__self__) if takes_arguments else member


RECORDS[Compiled] = Record(
    lambda like, function, options: Compiled(function, options, like._warns),
    "_function",
    "_options",
)
RECORDS[BoundCompiled] = Record(lambda _, *parts: BoundCompiled(*parts), "__func__", "__self__")


def internal(function: Callable[_P, _T]) -> Compiled[_P, _T]:
    """Compile a function of our own, which is expected to see many different calls."""
    return Compiled(function, DEFAULTS, warns=False)


class _Keywords(TypedDict, total=False):
    device: Device | Grid | str | None
    checks: bool
    precision: str | None
    tape_bytes: int | None
    autotune: bool
    strict: bool
    dynamic: bool | None


class _Decorator(Protocol):
    def __call__(self, fn: Callable[_P, _T], /) -> Compiled[_P, _T]: ...


@overload
def compile(fn: Callable[_P, _T], **options: Unpack[_Keywords]) -> Compiled[_P, _T]: ...
@overload
def compile(fn: None = None, **options: Unpack[_Keywords]) -> _Decorator: ...
@hiding_our_frames
def compile(
    fn: Callable[..., object] | None = None,
    *,
    device: Device | Grid | str | None = None,
    checks: bool = True,
    precision: str | None = None,
    tape_bytes: int | None = None,
    autotune: bool = False,
    strict: bool = False,
    dynamic: bool | None = None,
) -> object:
    """Compile `fn`, which gives what it gave before or raises. Also a decorator, and named `jit`.

    Args:
        device: a device or a `Mesh`. By default where its `DeviceArray`s are, else on a GPU if any.
        checks: whether traced indices and the like are checked. A call with a check waits for
            its result.
        precision: "high" or "default" allow a GPU's faster, rounder float32 products.
        tape_bytes: the memory that a loop's reverse derivative may keep before it recomputes.
        autotune: whether to time the forms that an op may take, and remember the fastest.
        strict: whether to refuse the calls and branches that would give a `HostCallWarning`.
        dynamic: whether arguments' axes may have variable lengths. By default an axis does once it
            has changed. True does not wait for that, and False compiles each shape exactly.

    The keywords also hold when the result is called inside another compiled function.
    """
    if device is not None:
        find_device(device)
    backends.check_precision(precision)
    if tape_bytes is not None and operator.index(tape_bytes) < 0:
        raise located(ValueError(f"tape_bytes must not be negative, got {tape_bytes}"))
    options = Options(device, bool(checks), precision, tape_bytes, bool(autotune), bool(strict))
    options = options._replace(dynamic=None if dynamic is None else bool(dynamic))
    return functools.partial(Compiled, options=options) if fn is None else Compiled(fn, options)
