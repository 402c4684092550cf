"""Compiles a lowered module with PJRT, or finds it compiled, and runs it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import os
import platform
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jaxlib
import numpy as np
from jax._src import lib as jax_lib
from jaxlib import _jax

from zymase import hlo
from zymase.runtime import disk_cache
from zymase.runtime.buffers import DeviceBuffer, abstract_array
from zymase.runtime.device import Device
from zymase.runtime.lapack import prepare_lapack
from zymase.runtime.mesh import Grid, Place, Sharding, named_sharding, sharding
from zymase.runtime.process import guarded, interruptible
from zymase.runtime.settings import with_options

JAXLIB_VERSION = tuple(int(part) for part in jaxlib.__version__.split(".")[:3])
_HANDLER_OPTIONS = {"_skip_checks": True} if JAXLIB_VERSION < (0, 11, 2) else {}
_KEPT_EXECUTABLES = 256
_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)

Callbacks = tuple[Callable[..., tuple[hlo.Array, ...]], ...]
"""What the module's calls to Python refer to by index. With any, PJRT runs it synchronously."""
Origin = Literal["compiled", "disk", "memory"]


class UnnamedShardings(Exception):
    """XLA split some results in a way that whole mesh axes do not express. They have None here."""

    def __init__(self, places: Sequence[Sharding | None]) -> None:
        self.places = places


class Executable:
    def __init__(self, loaded: Any, function: hlo.Function, device: Device | Grid) -> None:
        self._loaded = loaded
        results = function.result_types
        self.result_places = _result_places(loaded, results, device)
        handlers = [
            _jax.array_result_handler(
                abstract_array(t.shape, t.dtype), place._sharding, True, **_HANDLER_OPTIONS
            )
            for t, place in zip(results, self.result_places, strict=True)
        ]
        # Two steps, each in C, so that a caller can chain them with no Python in between.
        self.execute: Callable[[Sequence[DeviceBuffer]], Any] = loaded.execute_sharded
        self.collect: Callable[[Any], list[DeviceBuffer]] = operator.methodcaller(
            "consume_with_handlers", handlers
        )

    def cost(self) -> dict[str, float]:
        """XLA's estimates for one device, such as "flops"."""
        return dict(self._loaded.cost_analysis())

    def memory(self) -> Any:
        """XLA's sizes of the arguments, results, temporaries and aliased buffers, per device."""
        return self._loaded.get_compiled_memory_stats()

    def text(self) -> str:
        """The program after XLA's passes, with the source lines that its profiler reports."""
        return "\n".join(module.to_string() for module in self._loaded.hlo_modules())

    def collectives(self) -> Counter[str]:
        return Counter(_COLLECTIVE.findall(self.text()))


def _result_places(loaded: Any, types: list[hlo.TensorType], grid: Device | Grid) -> list[Place]:
    if isinstance(grid, Device):
        return [grid] * len(types)
    chosen = loaded.get_output_shardings() if types and len(grid._handles) > 1 else None
    if chosen is None:
        return [sharding(grid)] * len(types)
    found = [named_sharding(grid, how, t.shape) for how, t in zip(chosen, types, strict=True)]
    if None in found:
        raise UnnamedShardings(found)
    return [place for place in found if place]


_recent: OrderedDict[Hashable, Executable] = OrderedDict()
_recent_lock = threading.Lock()


@guarded
def load(
    function: hlo.Function,
    device: Device | Grid,
    options: Mapping[str, Any],
    callbacks: Callbacks = (),
    has_labels: bool = False,
) -> tuple[Executable, Origin]:
    """The executable for a lowered function, and where it came from."""
    code = hlo.bytecode(hlo.verify(function, "lowering", is_final=True), source_lines=has_labels)
    digest = hashlib.sha256(code).hexdigest()
    key = (digest, device, tuple(options.items()), callbacks)
    with _recent_lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key], "memory"
    prepare_lapack(function)
    loaded, origin = _Job(function, device, options, callbacks).load(digest)
    executable = Executable(loaded, function, device)
    with _recent_lock:
        _recent[key] = executable
        if len(_recent) > _KEPT_EXECUTABLES:
            _recent.popitem(last=False)
    return executable, origin


class _Job:
    """One function on its way into PJRT."""

    def __init__(
        self,
        function: hlo.Function,
        device: Device | Grid,
        options: Mapping[str, Any],
        callbacks: Callbacks,
    ) -> None:
        self._function, self._options, self._callbacks = function, options, callbacks
        self._handles = [device._handle] if isinstance(device, Device) else device._handles
        self._client = self._handles[0].client
        self._where = _jax.DeviceList(tuple(self._handles))
        self._settings = settings = with_options(_jax.CompileOptions(), options)
        ids = np.array([[handle.id for handle in self._handles]])
        settings.num_partitions = len(self._handles)
        settings.device_assignment = _jax.DeviceAssignment.create(ids)
        build = settings.executable_build_options
        if device.platform == "gpu" and jax_lib.cuda_path is not None:
            # XLA needs CUDA's maths library and assembler, and does not look where pip puts them.
            build.debug_options.xla_gpu_cuda_data_dir = jax_lib.cuda_path
        if isinstance(device, Grid):
            build.use_spmd_partitioning = build.use_shardy_partitioner = True
            build.allow_spmd_sharding_propagation_to_output = [True]

    def load(self, digest: str) -> tuple[Any, Origin]:
        key = self._disk_key(digest)
        # jaxlib raises several types for what it cannot load or save. All mean: compile it.
        if key is not None:
            with hlo.timed("disk cache"), contextlib.suppress(Exception):
                if saved := disk_cache.read(key):
                    return self._client.deserialize_executable(
                        saved, self._where, self._settings, self._callbacks
                    ), "disk"
        loaded = self._compile()
        if key is not None:
            with hlo.timed("disk cache"):
                saved = None
                with contextlib.suppress(Exception):
                    saved = self._client.serialize_executable(loaded)
                if saved:
                    disk_cache.write(key, saved)
        return loaded, "compiled"

    def _compile(self) -> Any:
        function, compile_and_load = self._function, self._client.compile_and_load

        def compile_(code: bytes) -> Any:
            if not self._callbacks:
                return compile_and_load(code, self._where, self._settings)
            module = hlo.private_module(code)  # PJRT takes callbacks only with a module.
            return compile_and_load(module, self._where, self._settings, self._callbacks)

        with hlo.stage("XLA compilation", function):
            return interruptible(functools.partial(compile_, hlo.bytecode(function)))

    def _disk_key(self, digest: str) -> bytes | None:
        """All that decides the code. jaxlib would load what another version or processor made."""
        flags = os.environ.get("XLA_FLAGS", "")
        # GPUs in several processes compile together, so one that skipped would stall the others.
        is_shared = len({handle.process_index for handle in self._handles}) > 1
        if disk_cache.cache_folder() is None or "xla_dump" in flags or is_shared:
            return None
        devices = [
            (each.platform, each.id, each.device_kind, getattr(each, "compute_capability", 0))
            for each in self._handles
        ]
        versions = jaxlib.__version__, self._client.platform_version
        settings = sorted(self._options.items()), flags, len(self._callbacks)
        return repr(("executable", digest, settings, versions, devices, processor())).encode()


@functools.cache
def processor() -> tuple[Any, ...]:
    """The host's processor: a home folder may be shared by machines that differ."""
    features = sorted(
        name
        for name, present in np._core._multiarray_umath.__cpu_features__.items()  # type: ignore[attr-defined]
        if present
    )
    described: list[str] = []
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0]
        described = re.findall(r"^(?:model|cpu family|flags|Features|CPU part)\b.*", first, re.M)
    # XLA splits loops by the number of cores, which also decides how sums round.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return platform.system(), platform.machine(), features, described, cores
