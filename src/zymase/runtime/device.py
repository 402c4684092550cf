"""The devices that PJRT offers."""

from __future__ import annotations

import functools
from typing import Any

import jax
from jaxlib import _jax

from zymase.errors import Error, located
from zymase.runtime.cluster import peer_failure

DEVICE_ERRORS = (_jax.JaxRuntimeError, ValueError)
"""What PJRT raises when it cannot start a program."""


class Device:
    """A CPU or a GPU. Get one from `devices()`."""

    _opaque_to_walks = True

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._sharding = _jax.SingleDeviceSharding(handle)

    @property
    def platform(self) -> str:
        """Either "cpu" or "gpu"."""
        return str(self._handle.platform)

    @property
    def id(self) -> int:
        return int(self._handle.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return _device_with_id, (self.platform, self.id)

    def __repr__(self) -> str:
        return f"Device({self.platform}:{self.id})"


_device_for = functools.cache(Device)


@functools.cache
def _devices_of(platform: str) -> tuple[Device, ...]:
    try:
        return tuple(map(_device_for, jax.local_devices(backend=platform)))
    except RuntimeError as error:
        # A plugin that is installed but cannot start fails every request, also one for the CPU.
        if platform == "cpu" or "Unable to initialize backend" in str(error):
            advice = "Mend that, or set JAX_PLATFORMS=cpu to do without a GPU."
            raise located(Error(f"PJRT cannot start. {advice} ({error})")) from None
        return ()


def devices_of_all_processes(platform: str | None) -> list[Device]:
    return list(map(_device_for, jax.devices(devices(platform)[0].platform)))


def _device_with_id(platform: str, number: int) -> Device:
    for device in devices_of_all_processes(platform):
        if device.id == number:
            return device
    raise located(Error(f"this was saved with the device {platform}:{number}, which is not here"))


def devices(platform: str | None = None) -> list[Device]:
    """The devices of `platform`, "cpu" or "gpu". By default the GPUs if any, else the CPUs."""
    if platform is None:
        return list(_devices_of("gpu") or _devices_of("cpu"))
    if platform not in ("cpu", "gpu", "cuda"):
        raise located(ValueError(f'unknown platform {platform!r}: use "cpu" or "gpu"'))
    found = _devices_of("cpu" if platform == "cpu" else "gpu")
    if not found:
        raise located(
            Error(
                "no GPU was found. Install zymase with its cuda12 or cuda13 extra "
                '(pip install ".[cuda12]") and check the driver, or use device="cpu".'
            )
        )
    return list(found)


def find_one_device(device: str | None) -> Device:
    """The device that is named "cpu", "gpu" or like "gpu:1", or else the default."""
    if device is None:
        return devices()[0]
    if not isinstance(device, str):
        message = f'device must be "cpu", "gpu", a Mesh or one of zymase.devices(), not {device!r}'
        raise located(TypeError(message))
    platform, _, number = device.partition(":")
    found = devices(platform)
    if not (number or "0").isdecimal() or int(number or 0) >= len(found):
        raise located(ValueError(f"there is no device {device!r}: choose from {found}"))
    return found[int(number or 0)]


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def device_failure(error: Exception) -> Exception:
    """The exception to raise for an error that PJRT reports while it moves or computes arrays."""
    if is_out_of_memory(error):
        return located(MemoryError(f"the device is out of memory. Use smaller arrays. ({error})"))
    if "deleted or donated" in str(error):
        problem = "a DeviceArray was in use by another thread, or a call that failed was writing it"
        return located(Error(f"{problem}. Make it anew. ({error})"))
    message = f"XLA failed while running a compiled function: {error}"
    return peer_failure(error) or located(Error(message))
