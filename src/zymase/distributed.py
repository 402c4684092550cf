"""Lets a `Mesh` span processes."""

import operator
import os
from collections.abc import Sequence

import numpy as np

from zymase.errors import UnsupportedError, hiding_our_frames, located
from zymase.jitting.mesh import Mesh
from zymase.runtime import cluster
from zymase.runtime.cluster import process_count, process_index

__all__ = ["initialize", "process_count", "process_index"]

_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("WORLD_SIZE", "RANK", "LOCAL_RANK"),  # torchrun, which Slurm may have started.
    ("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"),
)
"""Their variables for the count of processes, this one's number, and that on its machine."""


@hiding_our_frames
def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: int = 300,
    heartbeat_timeout_seconds: int = 100,
    shutdown_timeout_seconds: int = 300,
    coordinator_bind_address: str | None = None,
) -> None:
    """Wait for all the processes and pool their devices. Each calls it before it uses a device.

    Args:
        coordinator_address: "host:port" of process 0. By default `JAX_COORDINATOR_ADDRESS`.
        num_processes: with `process_id`, by default what Open MPI, torchrun or Slurm says.
        local_device_ids: the GPUs of this machine that this process takes. By default all,
            or under a launcher one for each process.
        cluster_detection_method: "deactivate" ignores those launchers.
        initialization_timeout: the seconds to wait for the others to start.
        heartbeat_timeout_seconds: how long a process may keep the others waiting before it
            counts as lost.
        shutdown_timeout_seconds: how long a process that has finished waits for the others.
        coordinator_bind_address: where process 0 listens, if not at `coordinator_address`.
    """
    if cluster_detection_method not in (None, "deactivate"):
        problem = f"cluster_detection_method={cluster_detection_method!r} is not supported"
        raise located(UnsupportedError(f"{problem}. Pass num_processes and process_id."))
    if local_device_ids is None and (listed := os.environ.get("JAX_LOCAL_DEVICE_IDS")):
        local_device_ids = [int(number) for number in listed.split(",")]
    for size, index, local in () if cluster_detection_method else _LAUNCHERS:
        if {size, index} <= os.environ.keys():
            num_processes = int(os.environ[size]) if num_processes is None else num_processes
            process_id = int(os.environ[index]) if process_id is None else process_id
            if local_device_ids is None and local in os.environ:
                visible = os.environ.get("CUDA_VISIBLE_DEVICES")
                local_device_ids = 0 if visible and "," not in visible else int(os.environ[local])
    address = _address(coordinator_address or os.environ.get("JAX_COORDINATOR_ADDRESS"))
    count = _integer("num_processes", num_processes, 1)
    if (number := _integer("process_id", process_id, 0)) >= count:
        raise located(ValueError(f"process_id must be below num_processes={count}, not {number}"))
    gpus = [local_device_ids] if isinstance(local_device_ids, int) else local_device_ids
    cluster.join(
        cluster.Group(
            address,
            _address(coordinator_bind_address or address),
            count,
            number,
            gpus and [_integer("each of local_device_ids", gpu, 0) for gpu in gpus],
            _integer("initialization_timeout", initialization_timeout, 1),
            _integer("heartbeat_timeout_seconds", heartbeat_timeout_seconds, 1),
            _integer("shutdown_timeout_seconds", shutdown_timeout_seconds, 1),
        )
    )
    # CPUs give each other just 30 s to open their connections, so do that while all are here.
    everyone = Mesh({"all": -1}, "cpu")
    float(everyone.shard(np.ones(len(everyone.devices)), "all").sum())


def _address(given: object) -> str:
    host, _, port = str(given).rpartition(":")
    if not (isinstance(given, str) and host and port.isdecimal() and 0 < int(port) < 2**16):
        raise located(ValueError(f'the coordinator\'s address must be "host:port", not {given!r}'))
    return given


def _integer(name: str, given: int | None, least: int) -> int:
    if given is None or not hasattr(given, "__index__") or given < least:
        raise located(ValueError(f"{name} must be an integer of at least {least}, not {given!r}"))
    return operator.index(given)
