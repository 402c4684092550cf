"""What only running the code shows that it reads. The next walk then covers that too."""

import dataclasses
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

from zymase.objects.atoms import same_atom
from zymase.objects.containers import Container, Items, Key, container_of


class Absent:
    """The value of a name that is not bound. Binding it later must be noticed."""


class Probe:
    """A read that a guard can make again, such as `sys.argv` or the call of a cached function."""

    def __init__(self, label: str, function: Callable[..., object], /, *args: Any, **kwargs: Any):
        self._label, self.function, self.args, self.kwargs = label, function, args, kwargs
        self._identity = (function, args, tuple(kwargs.items()))

    def read(self) -> object:
        try:
            return self.function(*self.args, **self.kwargs)
        except Exception:
            return Absent

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return type(other) is Probe and same_atom(self._identity, other._identity)

    def __repr__(self) -> str:
        return self._label


class Probed(dict[Probe, object]):
    """What each probe gave. It is a second root of the walk, and so gets stand-ins too."""


class ProbedContainer(Container):
    by_name = True

    def items(self, obj: Any) -> Items:
        return {Key("global", probe): value for probe, value in obj.items()}

    def update(self, obj: Any, changed: Items, removed: Iterable[Key] = ()) -> None:
        obj.update({key.name: value for key, value in changed.items()})


class Table(Container):
    """Some items of a large list or dict, which code only ever indexes."""

    by_name = True

    def __init__(self, keys: Collection[Hashable]) -> None:
        self.keys = keys

    def items(self, obj: Any) -> Items:
        present = obj if type(obj) is dict else range(len(obj))
        return {Key("item", key): obj[key] for key in self.keys if key in present}

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        whole = container_of(obj)
        assert whole is not None
        whole.update(obj, changed, removed)


@dataclasses.dataclass(frozen=True, eq=False)
class Reads:
    functions: Mapping[types.CodeType, types.FunctionType] = dataclasses.field(default_factory=dict)
    """Those that ran although the walk did not follow them, such as an installed package's."""
    probes: tuple[Probe, ...] = ()
    attributes: frozenset[str] = frozenset()
    """Names that were computed, as for `getattr`."""
    keys: Mapping[int, Collection[Hashable] | None] = dataclasses.field(default_factory=dict)
    """By the id of a large list or dict, the items that were read. None stands for all."""
    rounds: int = 0
    """How many attempts it took to find these."""
