"""The two forms of data that `fit` takes: examples that we batch, and batches."""

import contextlib
import itertools
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import ArgumentError, located
from zymase.objects import Graph, Kind
from zymase.train.tables import Pair, fingerprint, is_table

Batch = tuple[Any, Any]

_fingerprints: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
"""A loader may fill a cache or shuffle itself as it is used, and is still the same data."""


def count_of(batch: Batch) -> int:
    """How many examples it has, by its targets or else by its inputs. 0 if neither has an axis."""
    leaves = Graph(batch[::-1], Kind.ANY_ARRAY).leaves
    return len(leaves[0].obj) if leaves and leaves[0].obj.ndim else 0


class Examples:
    """A pair `(x, y)` whose arrays count examples along their first axis."""

    is_uniform = True
    """Whether the batches have one shape, but for the last."""

    def __init__(
        self, data: Iterable[object], name: str, batch_size: int, shuffle: bool, drop_last: bool
    ) -> None:
        self._pair = pair = Pair(data, name)
        pair.tables = [x if hasattr(x, "tocsr") else np.asarray(x) for x in pair.tables]
        lengths = {x.shape[:1] for x in pair.tables}
        if len(lengths) != 1 or lengths <= {(), (0,)}:
            shapes = ", ".join(str(x.shape) for x in pair.tables) or "none"
            problem = f"the arrays of {name} must share a first axis that is not empty"
            raise located(ArgumentError(f"{problem}. Their shapes are {shapes}"))
        ((count,),) = lengths
        self.settings = {"examples": count, "batch_size": batch_size, "shuffle": shuffle}
        self.sizes = batch_sizes(count, batch_size, drop_last)
        self.length: int | None = len(self.sizes)
        if not self.sizes:
            problem = f"{count} examples make no batch of {batch_size}"
            raise located(ValueError(f"{problem}. Lower batch_size, or leave out drop_last."))

    def batches(self, seed: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        order, size = np.arange(self.settings["examples"]), self.settings["batch_size"]
        if self.settings["shuffle"]:
            np.random.default_rng([seed, epoch]).shuffle(order)
        for number in range(skip, len(self.sizes)):
            yield self._pair.rows(order[number * size : (number + 1) * size])

    def fingerprint(self) -> int:
        return fingerprint(self._pair.tables)

    def generators(self) -> list[Any]:
        return []


def batch_sizes(count: int, batch_size: int, drop_last: bool) -> list[int]:
    whole, rest = divmod(count, batch_size)
    return [batch_size] * whole + [rest] * (rest > 0 and not drop_last)


class Batches:
    """Anything that gives pairs `(x, y)` each time that it is iterated."""

    is_uniform = False

    def __init__(self, data: Iterable[object], name: str) -> None:
        self._data, self._name, self.length = data, name, None
        self.is_single_use = isinstance(data, Iterator)
        with contextlib.suppress(TypeError):  # A DataLoader's length may be unknown.
            self.length = len(data) if isinstance(data, Sized) else None
        self.settings = {"batches": self.length}
        torch = sys.modules.get("torch")
        self._torch = torch if torch and isinstance(data, torch.utils.data.DataLoader) else None

    def batches(self, seed: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        for part in (self._data, getattr(self._data, "sampler", None)):
            if set_epoch := getattr(part, "set_epoch", None):
                set_epoch(epoch)
        items, name = iter(self._data), self._name
        skipped = sum(1 for _ in itertools.islice(items, skip))
        number = skipped - 1
        for number, item in enumerate(items, skipped):
            yield _batch(item, f"batch {number} of {name}")
        if number < 0:
            advice = "If it can be used only once, pass list() of it, or a class with __iter__."
            raise located(ArgumentError(f"{name} gave no batches. {advice}"))

    def fingerprint(self) -> int:
        """Of what it holds. Its batches would not do, since they may be random."""
        holder = self._data.dataset if self._torch else self._data  # type: ignore[attr-defined]
        try:
            known = _fingerprints.get(holder)
        except TypeError:  # A list, for one.
            return fingerprint(holder)
        return _fingerprints.setdefault(holder, fingerprint(holder)) if known is None else known

    def generators(self) -> list[Any]:
        """Those of PyTorch that decide a `DataLoader`'s order and its augmentations."""
        if self._torch is None:
            return []
        parts = self._data, getattr(self._data, "sampler", None)
        own = [getattr(part, "generator", None) for part in parts]
        return [self._torch.default_generator, *(x for x in own if x is not None)]


def _batch(item: object, name: str) -> Batch:
    if not isinstance(item, tuple | list) or len(item) != 2:
        length = f" of {len(item)}" if isinstance(item, tuple | list) else ""
        found = f"a {type(item).__name__}{length}"
        advice = "Group several inputs in a tuple or a dict, as in ((ids, mask), labels)."
        raise located(ArgumentError(f"{name} must be a pair (x, y), not {found}. {advice}"))
    batch = Pair(item, f"({name})").rows()
    if not count_of(batch):
        problem = f"{name} has no examples along a first axis"
        raise located(ArgumentError(f"{problem}. Stack single examples into a pair (x, y)."))
    return batch


Data = Examples | Batches


def read(data: object, name: str, batch_size: int, shuffle: bool, drop_last: bool) -> Data:
    if isinstance(data, tuple | list) and len(data) == 2 and not _are_batches(data, name):
        return Examples(data, name, batch_size, shuffle, drop_last)
    if not isinstance(data, Iterable) or is_table(data) or isinstance(data, Mapping | str):
        problem = f"{name} must be a pair (x, y) of arrays, or give such pairs as a DataLoader does"
        raise located(ArgumentError(f"{problem}, but it is a {type(data).__name__}"))
    return Batches(data, name)


def _are_batches(two: tuple[object, ...] | list[object], name: str) -> bool:
    """Two structures that are alike may be `x` and `y`, or two batches."""
    graphs = [Graph(x, is_table, shared=Kind.NONE) for x in two]
    first, second = ([(n.path, n.obj.shape) for n in graph.leaves] for graph in graphs)
    if not first or any(map(is_table, two)):
        return False
    if isinstance(two, list):
        return [(path, len(shape)) for path, shape in first] == [(p, len(s)) for p, s in second]
    is_pair = isinstance(two[0], tuple | list) and len(two[0]) == 2
    if not is_pair or [(p, s[1:]) for p, s in first] != [(p, s[1:]) for p, s in second]:
        return False
    if all(a.obj is b.obj for a, b in zip(*(graph.leaves for graph in graphs), strict=True)):
        return False  # The targets are the inputs.
    problem = f"{name} may be two batches, or a pair (x, y) whose parts are pairs"
    advice = "Pass batches in a list. Otherwise put the parts of x or of y in a dict."
    raise located(ArgumentError(f"{problem}. {advice}"))


def random_states(data: Data) -> list[hlo.Array]:
    return [generator.get_state().numpy() for generator in data.generators()]


def set_random_states(data: Data, states: list[hlo.Array]) -> None:
    for generator, state in zip(data.generators(), states, strict=False):
        generator.set_state(sys.modules["torch"].from_numpy(state.copy()))
