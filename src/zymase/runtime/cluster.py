"""Joins processes through JAX's coordination service, so that their devices form one pool.

A client of the service ends its process on any error, and Python cannot catch that. So the
processes first meet without it, and on CPUs it is left to Gloo to notice a lost peer. On GPUs the
service watches heartbeats, since nothing else gets a process out of a collective.
"""

import atexit
import ctypes
import functools
import importlib.metadata
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax._src import distributed, xla_bridge
from jaxlib import _jax

from zymase.errors import Error, located
from zymase.runtime import rendezvous

_NEVER = 10**8
"""Seconds."""


class Group(NamedTuple):
    coordinator: str
    bind_address: str
    size: int
    number: int
    visible_gpus: Sequence[int] | None
    start_seconds: int
    peer_seconds: int
    exit_seconds: int


_has_lost_a_peer = False


def process_index() -> int:
    """This process's number, from 0."""
    return int(distributed.global_state.process_id)


def process_count() -> int:
    """How many processes `initialize` has joined, or 1."""
    return int(distributed.global_state.num_processes)


def peer_failure(error: Exception) -> Exception | None:
    """The exception to raise if PJRT's error comes from a lost process."""
    global _has_lost_a_peer
    if process_count() == 1 or "gloo" not in str(error).lower():
        return None
    _has_lost_a_peer = True
    problem = (
        "lost contact with another process: it has ended, or did not make the same call in time"
    )
    return located(Error(f"{problem}. Restart all of them from a checkpoint. ({error})"))


def join(group: Group) -> None:
    if distributed.global_state.client is not None or xla_bridge.backends_are_initialized():
        advice = "Call it once, at the start of the program, before anything uses a device."
        raise located(Error(f"it is too late for distributed.initialize. {advice}"))
    _credentials()
    rendezvous.meet(
        group.coordinator, group.bind_address, group.size, group.number, group.start_seconds
    )
    # XLA takes this only from the environment, when it starts.
    timeout = f"--xla_cpu_collective_timeout_seconds={group.peer_seconds}"
    os.environ["XLA_FLAGS"] = f"{timeout} {os.environ.get('XLA_FLAGS', '')}".strip()
    service, client = _connect(group)
    if group.visible_gpus is not None:
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, group.visible_gpus)))
    state = distributed.global_state
    state.service, state.client, state.coordinator_address = service, client, group.coordinator
    state.process_id, state.num_processes = group.number, group.size
    gloo = _jax.make_gloo_tcp_collectives(
        client, hostname=rendezvous.own_address(group.coordinator)
    )
    make_client = functools.partial(xla_bridge.make_cpu_client, gloo)
    xla_bridge.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)
    atexit.register(_leave, group)
    jax.devices()  # The processes tell each other of their devices now, while all are here.


def _credentials() -> dict[str, str]:
    """JAX's settings for mutual TLS. If they demand it and cannot have it, XLA would abort."""

    def setting(name: str) -> Any:
        return getattr(jax.config, name, os.environ.get(name.upper()))

    files = ("mtls_cert_file", "mtls_key_file", "mtls_ca_file")
    given = {name: x for name in (*files, "mtls_peer_uri_prefix") if (x := setting(f"jax_{name}"))}
    demand = str(setting("jax_distributed_verify_secure_credentials")).lower()
    if not given and demand in ("none", "", "0", "f", "false", "n", "no", "off"):
        return {}
    problem = "JAX's settings ask for secure channels between the processes"
    if not hasattr(jax.config, "jax_mtls_cert_file"):
        raise located(Error(f"{problem}, which need jax 0.12 or newer. Upgrade it."))
    if missing := [name for name in files if not os.path.isfile(given.get(name, ""))]:
        names = ", ".join(f"JAX_{name.upper()}" for name in missing)
        raise located(Error(f"{problem}. Set {names} to a PEM file."))
    return given


def _connect(group: Group) -> tuple[Any, Any]:
    """The service, in process 0, and a client."""
    service, heartbeat = None, group.peer_seconds if _may_have_gpus() else _NEVER
    if group.number == 0:
        service = _jax.get_distributed_runtime_service(
            group.bind_address,
            group.size,
            heartbeat_timeout=heartbeat,
            shutdown_timeout=group.exit_seconds,
            **_credentials(),
        )
    client = _jax.get_distributed_runtime_client(
        group.coordinator,
        group.number,
        init_timeout=max(group.start_seconds, 60),
        shutdown_timeout=group.exit_seconds,
        heartbeat_timeout=heartbeat,
        shutdown_on_destruction=False,
        use_compression=True,
        **_credentials(),
    )
    client.connect()
    return service, client


def _leave(group: Group) -> None:
    """Wait until the others have finished too: they may still need this process."""
    state = distributed.global_state
    if state.client is None:
        return
    if _has_lost_a_peer or hasattr(sys, "last_value") or not _all_finish(state.client, group):
        # JAX would now wait for the others in vain, and stopping the service would abort us.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((state.client, state.service)))
        state.client = state.service = None


def _all_finish(client: Any, group: Group) -> bool:
    deadline = time.monotonic() + group.exit_seconds
    try:
        client.key_value_set(f"zymase/finished/{group.number}", "yes")
        for peer in range(group.size):
            milliseconds = max(int((deadline - time.monotonic()) * 1000), 100)
            client.blocking_key_value_get(f"zymase/finished/{peer}", milliseconds)
    except _jax.JaxRuntimeError:
        return False
    return True


def _may_have_gpus() -> bool:
    has_plugin = bool(importlib.metadata.entry_points(group="jax_plugins"))
    return has_plugin and jax.config.jax_platforms != "cpu"
