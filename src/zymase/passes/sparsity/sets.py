"""Sets of inputs, by number. Set 0 is empty, and set `i + 1` holds just input `i`."""

from collections.abc import Sequence

import numpy as np

from zymase.errors import UnsupportedError
from zymase.hlo import Array

MOST_ENTRIES = 50_000_000
_MOST_STORED = 4 * MOST_ENTRIES
_PUT_OFF_FROM = 64
_PUT_OFF = -1


def too_dense(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the derivative is too dense for sparse=True: {what}. A sum over a whole array, or an "
        "index that is an argument, makes each result depend on every input. Close over the "
        "indices, or use jvp, vjp or hvp, which need no matrix."
    )


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.empty(max(size, 3 * len(array) // 2), array.dtype)
    larger[: len(array)] = array
    return larger


class Sets:
    def __init__(self, inputs: int) -> None:
        self.inputs, self._count, self._stored = inputs, inputs + 1, inputs
        self._starts = np.maximum(np.arange(-1, inputs), 0)
        self._sizes = np.minimum(np.arange(inputs + 1), 1)
        self._members = np.arange(inputs, dtype=np.int32)
        self._put_off: dict[int, Sequence[int]] = {}
        """Large unions of scalars. A running total would otherwise take quadratic time."""

    def sizes(self, sets: Array) -> Array:
        if self._put_off:
            for number in np.unique(sets[self._sizes[sets] == _PUT_OFF]).tolist():
                self._work_out(number)
        sizes: Array = self._sizes[sets]
        return sizes

    def members(self, sets: Array) -> Array:
        """Those of each set in turn, in ascending order."""
        sizes = self.sizes(sets)
        if (total := int(sizes.sum())) > MOST_ENTRIES:
            raise too_dense(f"it has {total:,} entries, and the limit is {MOST_ENTRIES:,}")
        places = np.repeat(self._starts[sets] - (np.cumsum(sizes) - sizes), sizes)
        places += np.arange(total)
        found: Array = self._members[places]
        return found

    def unions(self, groups: Array, sets: Array, count: int) -> Array:
        """For each number below `count`, the union of the `sets` whose group has that number."""
        groups, sets = groups[sets != 0].astype(np.int64), sets[sets != 0]
        sizes = self.sizes(sets)
        if sizes.sum() > 8 * len(sets):
            groups, sets = np.divmod(_distinct(groups * self._count + sets), self._count)
            sizes = self._sizes[sets]
        result = np.zeros(count, np.int64)
        if np.bincount(groups, minlength=1).max() <= 1:
            result[groups] = sets
            return result
        members = self.members(sets)
        owners, members = np.divmod(
            _distinct(np.repeat(groups * self.inputs, sizes) + members), self.inputs
        )
        lengths = np.bincount(owners, minlength=count)
        is_all = sizes == lengths[groups]  # Such a set serves as the union, so loops settle.
        result[groups[is_all][::-1]] = sets[is_all][::-1]
        is_new = (result == 0) & (lengths > 0)
        result[is_new] = self._add(lengths[is_new], members[is_new[owners]])
        return result

    def union(self, sets: Sequence[int]) -> int:
        """Of a few, as a scalar op needs it."""
        distinct = [number for number in dict.fromkeys(sets) if number]
        if len(distinct) < 2:
            return distinct[0] if distinct else 0
        sizes = [int(self._sizes[number]) for number in distinct]
        if _PUT_OFF in sizes or sum(sizes) > _PUT_OFF_FROM:
            number = self._add_one([])
            self._sizes[number], self._put_off[number] = _PUT_OFF, distinct
            return number
        members: set[int] = set()
        for number, size in zip(distinct, sizes, strict=True):
            members.update(self._members[(start := self._starts[number]) : start + size].tolist())
        is_known = len(members) in sizes
        return distinct[sizes.index(len(members))] if is_known else self._add_one(sorted(members))

    def _work_out(self, number: int) -> None:
        pending, seen = [number], {number}
        for each in pending:  # It grows meanwhile.
            new = [part for part in self._put_off.get(each, ()) if part not in seen]
            seen.update(new)
            pending += new
        parts = np.array([part for part in pending if part not in self._put_off])
        whole = self._add_one(_distinct(self.members(parts)))
        self._starts[number], self._sizes[number] = self._starts[whole], self._sizes[whole]
        del self._put_off[number]

    def _make_room(self, sets: int, members: int) -> tuple[int, int]:
        first, start = self._count, self._stored
        self._count, self._stored = first + sets, start + members
        if self._stored > _MOST_STORED:
            raise too_dense(f"its intermediate patterns have over {_MOST_STORED:,} entries")
        self._starts, self._sizes = (
            _grown(self._starts, self._count),
            _grown(self._sizes, self._count),
        )
        self._members = _grown(self._members, self._stored)
        return first, start

    def _add_one(self, members: Sequence[int] | Array) -> int:
        number, start = self._make_room(1, len(members))
        self._starts[number], self._sizes[number] = start, len(members)
        self._members[start : self._stored] = members
        return number

    def _add(self, sizes: Array, members: Array) -> Array:
        first, start = self._make_room(len(sizes), len(members))
        self._starts[first : self._count] = start + np.cumsum(sizes) - sizes
        self._sizes[first : self._count] = sizes
        self._members[start : self._stored] = members
        return np.arange(first, self._count)


def _distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    found: Array = keys[np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]]
    return found
