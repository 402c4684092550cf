"""Shares device memory with other libraries, through DLPack."""

from typing import Any

from jaxlib import _jax

from zymase.runtime.buffers import DeviceBuffer, wait_for
from zymase.runtime.device import Device
from zymase.runtime.mesh import Grid

HOST = (1, 0)
"""DLPack's name for the CPU's memory."""
_CUDA = 2
GPU_ALIGNMENT = 16
"""In bytes. XLA:GPU refuses an argument at any other address."""


def location(device: Device | Grid) -> tuple[int, int]:
    """Where an export lies. An array on a mesh is put together on the host."""
    if isinstance(device, Grid) or device.platform == "cpu":
        return HOST
    return _CUDA, device._handle.local_hardware_id


def borrowed(producer: Any, device: Device) -> DeviceBuffer:
    """The memory of an array on `device`, which a CPU copies if it is not aligned.

    It must be in C order, since executables ignore a buffer's layout, and must stay as it is
    until the programs that read it have ended.
    """
    stream = (
        None if device.platform == "cpu" else device._handle.get_stream_for_external_ready_events()
    )
    return _jax.dlpack_managed_tensor_to_buffer(
        producer.__dlpack__(stream=stream), device._handle, stream
    )


def given_away(buffer: DeviceBuffer) -> Any:
    """A DLPack producer for a buffer that nothing of ours uses any more, once it is filled."""
    wait_for(buffer)
    return buffer
