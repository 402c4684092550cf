"""`Mesh`: devices that run one compiled function together."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zymase import hlo, runtime, tracing
from zymase.errors import Error, located
from zymase.jitting.arrays.transfer import copied, placed
from zymase.jitting.options import Options, applied
from zymase.runtime import Device

AxisName = str | tuple[str, ...] | None


class Mesh(runtime.Grid):
    """Devices along named axes, as in `Mesh({"data": 2, "model": 2})`.

    A compiled function whose arguments are on a mesh runs on all its devices.

    Args:
        axes: the size of each axis, the slowest first. One may be -1, for all the devices left.
        devices: a platform, or the devices in order. By default the first GPUs, or else CPUs,
            of all the processes.
    """

    def __init__(
        self, axes: Mapping[str, int], devices: Sequence[Device] | str | None = None
    ) -> None:
        is_listed = not (devices is None or isinstance(devices, str))
        if devices is None or isinstance(devices, str):
            devices = runtime.devices_of_all_processes(devices)
        sizes = _sizes(axes, len(devices))
        needed = math.prod(sizes.values())
        if needed > len(devices) or (is_listed and needed < len(devices)):
            problem = f"a mesh of {sizes} needs {needed} devices, but there are {len(devices)}"
            advice = f"For {needed} CPU devices, start Python with JAX_NUM_CPU_DEVICES={needed}."
            raise located(ValueError(problem if is_listed else f"{problem}. {advice}"))
        super().__init__(sizes, _checked(list(devices)[:needed]))

    @property
    def shape(self) -> dict[str, int]:
        return dict(zip(self._names, self._sizes, strict=True))

    @property
    def devices(self) -> list[Device]:
        """In row-major order."""
        return list(self._devices)

    def __repr__(self) -> str:
        ids = [device.id for device in self._devices]
        is_default = ids == [d.id for d in runtime.devices_of_all_processes(None)][: len(ids)]
        return f"Mesh({self.shape}{'' if is_default else f', {self.devices}'})"

    def replicate(self, obj: Any) -> Any:
        """An independent copy of `obj` whose arrays are whole on every device."""
        return self.shard(obj)

    def shard(self, obj: Any, *axis_names: AxisName) -> Any:
        """An independent copy of `obj` whose arrays are split over the devices.

        The names say which mesh axis splits each leading axis of an array: None for none, and a
        tuple for several. An array in a structure ignores the names for axes that it lacks.
        Inside a compiled function, this asks the partitioner for that split.
        """
        split = self._split(axis_names)

        def move(x: Any, path: str) -> Any:
            shape, name = x.shape, f"the array{' at ' * bool(path)}{path}"
            if not path and len(split) > len(shape):
                problem = f"{len(split)} axis names were given for an array of shape {shape}"
                raise located(ValueError(f"{problem}. Give at most one for each of its axes."))
            for axis, (length, axes) in enumerate(zip(shape, split, strict=False)):
                if length % (count := runtime.part_count(self, axes)):
                    problem = f"{name} has shape {shape}, and axis {axis} does not split into"
                    advice = "Pad or trim it, split another axis, or replicate it."
                    raise located(ValueError(f"{problem} {count} equal parts. {advice}"))
            place = runtime.sharding(self, split[: len(shape)])
            return self._constrained(x, place) if tracing.active_trace() else placed(x, place)

        return copied(obj, move)

    def _constrained(self, x: Any, place: runtime.Sharding) -> Any:
        with applied(Options(device=self)):
            value = tracing.value_of(x)
            wish = {"mesh": self._sizes, "split": list(place.split)}
            (value,) = hlo.composite(hlo.SHARD, [value], lambda same: [same], **wish)
            return tracing.new_array(value) if isinstance(x, np.ndarray) else tracing.wrap(value)

    def _split(self, axis_names: Sequence[AxisName]) -> hlo.Split:
        groups = [n if isinstance(n, tuple) else () if n is None else (n,) for n in axis_names]
        names = [name for group in groups for name in group]
        for name in names:
            if not isinstance(name, str) or name not in self._names:
                problem = f"{self} has no axis {name!r}"
                raise located(ValueError(f"{problem}. Choose from {self._names}, or None."))
            if names.count(name) > 1:
                raise located(ValueError(f"the mesh axis {name!r} can split only one array axis"))
        return tuple(tuple(map(self._names.index, group)) for group in groups)


def _sizes(axes: Mapping[str, int], available: int) -> dict[str, int]:
    example = 'as in Mesh({"data": 4})'
    if not isinstance(axes, Mapping) or not axes or not all(isinstance(n, str) for n in axes):
        raise located(TypeError(f"a mesh takes axis names and their sizes, {example}"))
    try:
        sizes = {name: operator.index(size) for name, size in axes.items()}
    except TypeError:
        raise located(TypeError(f"a mesh's sizes must be integers, {example}: {axes}")) from None
    given = [size for size in sizes.values() if size != -1]
    if min(given, default=1) < 1 or len(given) < len(sizes) - 1:
        raise located(ValueError(f"a mesh's sizes must be positive, but for one -1: {sizes}"))
    if len(given) < len(sizes) and available % math.prod(given):
        raise located(ValueError(f"{available} devices do not fill a mesh of {sizes} evenly"))
    return {name: available // math.prod(given) if n == -1 else n for name, n in sizes.items()}


def _checked(devices: Sequence[Device]) -> Sequence[Device]:
    if not all(isinstance(device, Device) for device in devices):
        raise located(TypeError(f"devices must come from zymase.devices(), not {devices!r}"))
    if len(set(devices)) < len(devices) or len({device.platform for device in devices}) > 1:
        raise located(ValueError(f"a mesh takes different devices of one platform: {devices}"))
    if set(devices).isdisjoint(runtime.devices(devices[0].platform)):
        problem = f"none of the mesh's devices {devices} belongs to this process"
        raise located(Error(f"{problem}. Make the mesh as large as all the processes' devices."))
    return devices
