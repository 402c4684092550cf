"""Devices, buffers and executables. The only user of PJRT and of jax."""

from zymase.runtime.buffers import (
    DeviceBuffer,
    ResultMemory,
    address_of,
    download,
    downloader,
    lender,
    snapshot,
    upload,
    uploader,
    wait_for,
)
from zymase.runtime.device import (
    DEVICE_ERRORS,
    Device,
    device_failure,
    devices,
    devices_of_all_processes,
    find_one_device,
)
from zymase.runtime.executable import Executable
from zymase.runtime.mesh import (
    Grid,
    Place,
    Sharding,
    device_of,
    find_device,
    part_count,
    sharding,
    whole_on,
)
