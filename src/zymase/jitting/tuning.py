"""Times the forms that an op may take, and remembers the fastest."""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from zymase import hlo
from zymase.runtime import disk_cache
from zymase.runtime.buffers import DeviceBuffer, upload, wait_for
from zymase.runtime.device import Device
from zymase.runtime.executable import JAXLIB_VERSION, processor

_FEWEST_REPEATS, _MOST_REPEATS, _SECONDS = 6, 40, 0.2
_HOPELESS = 3  # A form that takes this many times as long as the best is not timed again.
_CLEAR_WIN = 0.9  # Less could be noise, and the choice by shapes also weighs memory.

Run = Callable[[Sequence[DeviceBuffer]], tuple[list[DeviceBuffer], object]]
Compiler = Callable[[hlo.Function], Run]
_fastest_forms: dict[bytes, str] = {}


def fastest(
    compiled: Compiler,
    device: Device,
    op: str,
    forms: Mapping[str, hlo.Body],
    types: Sequence[hlo.TensorType],
) -> str:
    """The name of the fastest form. The first is kept unless another clearly beats it."""
    what = ("form", op, list(forms), device.platform, JAXLIB_VERSION, processor())
    key = hashlib.sha256(repr(what).encode()).digest()
    if key not in _fastest_forms:
        name = (disk_cache.read(key) or b"").decode(errors="replace")
        if name not in forms:
            with hlo.timed("autotuning"):
                times = _best_times(compiled, device, forms, types)
            name, best = next(iter(forms)), min(times, key=times.__getitem__)
            name = best if times[best] < _CLEAR_WIN * times[name] else name
            disk_cache.write(key, name.encode())
        _fastest_forms.setdefault(key, name)
    return _fastest_forms[key]


def _best_times(
    compiled: Compiler,
    device: Device,
    forms: Mapping[str, hlo.Body],
    types: Sequence[hlo.TensorType],
) -> dict[str, float]:
    """The forms take turns, so that a busy spell of the machine slows them alike."""
    times = dict.fromkeys(forms, math.inf)
    args = [upload(np.ones(each.shape, each.dtype), device) for each in types]
    runs = {name: compiled(hlo.build(form, types)) for name, form in forms.items()}
    deadline, first = time.perf_counter() + _SECONDS, next(iter(forms))
    for repeat in range(_MOST_REPEATS):
        for name, run in runs.items():
            if repeat < 2 or name == first or times[name] < _HOPELESS * min(times.values()):
                times[name] = min(times[name], _seconds(run, args))
        if repeat >= _FEWEST_REPEATS and time.perf_counter() > deadline:
            break
    return times


def _seconds(run: Run, args: Sequence[DeviceBuffer]) -> float:
    start = time.perf_counter()
    with contextlib.suppress(MemoryError):
        wait_for(run(args)[0][0])
        return time.perf_counter() - start
    return math.inf
