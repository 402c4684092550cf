"""Devices arranged along named axes, and the ways in which an array is split over them."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxlib import _jax

from zymase.hlo import Shape, Split
from zymase.runtime.device import Device, find_one_device


class Grid:
    """The part of a `Mesh` that the runtime needs. Two with the same axes and devices are equal."""

    _opaque_to_walks = True

    def __init__(self, axes: Mapping[str, int], devices: Sequence[Device]) -> None:
        self._names, self._sizes, self._devices = tuple(axes), tuple(axes.values()), tuple(devices)
        self._key = (self._names, self._sizes, self._devices)
        self._hash = hash(self._key)
        self._handles = [device._handle for device in devices]
        self._spans_processes = len({handle.process_index for handle in self._handles}) > 1

    @property
    def platform(self) -> str:
        """Either "cpu" or "gpu"."""
        return self._devices[0].platform

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(zip(self._names, self._sizes, strict=True)), self._devices)


class Sharding:
    """Where the parts of an array are. Make one with `sharding`, so that `is` compares them."""

    def __init__(self, grid: Grid, split: Split) -> None:
        self.grid, self.split = grid, split
        names = tuple(f"axis{number}" for number in range(len(grid._sizes)))
        mesh = jax.sharding.Mesh(np.array(grid._handles).reshape(grid._sizes), names)
        spec = (tuple(names[axis] for axis in axes) or None for axes in split)
        self._sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))

    @property
    def names(self) -> tuple[str | tuple[str, ...] | None, ...]:
        """The split as `mesh.shard` takes it."""
        named = (tuple(self.grid._names[axis] for axis in axes) for axes in self.split)
        return tuple(names[0] if len(names) == 1 else names or None for names in named)

    def __repr__(self) -> str:
        return f"{self.grid}, " + (f"split as {self.names}" if self.split else "replicated")


Place: TypeAlias = Device | Sharding
"""Where an array is."""

_shardings: dict[tuple[Grid, Split], Sharding] = {}


def sharding(grid: Grid, split: Sequence[Sequence[int]] = ()) -> Sharding:
    real = [tuple(axis for axis in axes if grid._sizes[axis] > 1) for axes in split]
    while real and not real[-1]:
        real.pop()
    key = grid, tuple(real)
    return _shardings.get(key) or _shardings.setdefault(key, Sharding(*key))


def find_device(device: Device | Grid | str | None) -> Device | Grid:
    """What a `device=` argument stands for."""
    return device if isinstance(device, Device | Grid) else find_one_device(device)


def whole_on(device: Device | Grid) -> Place:
    """The place of an array that is not split."""
    return device if isinstance(device, Device) else sharding(device)


def device_of(place: Place) -> Device | Grid:
    return place if isinstance(place, Device) else place.grid


def part_count(grid: Grid, axes: Sequence[int]) -> int:
    return math.prod(grid._sizes[axis] for axis in axes)


@functools.lru_cache(maxsize=1024)
def local_parts(spread: Any, shape: Shape) -> dict[Any, tuple[slice, ...]]:
    """For each device of this process, its part of an array that has jaxlib's sharding `spread`."""
    return dict(spread.addressable_devices_indices_map(shape))


def named_sharding(grid: Grid, chosen: Any, shape: Shape) -> Sharding | None:
    """XLA's choice of sharding for a result, if whole axes of the mesh can express it."""
    spread = _jax.GSPMDSharding(grid._handles, chosen)
    try:
        parts = spread.devices_indices_map(shape)
    except ValueError:  # The parts are uneven.
        return None
    steps: list[list[tuple[int, int]]] = [[] for _ in shape]
    for axis, size in enumerate(grid._sizes):
        neighbour = grid._handles[math.prod(grid._sizes[axis + 1 :]) if size > 1 else 0]
        for found, part in zip(steps, parts[neighbour], strict=True):
            if part.start:
                found.append((part.start, axis))
    split = [[axis for _, axis in sorted(found, reverse=True)] for found in steps]
    if any(sum(axis in axes for axes in split) > 1 for axis in range(len(grid._sizes))):
        return None
    guess = sharding(grid, split)
    return guess if spread.is_equivalent_to(guess._sharding, len(shape)) else None
