"""The processes meet at the coordinator's port before XLA does, so that a bad start is an error."""

import contextlib
import re
import socket
import time
from typing import Any

from zymase.errors import Error, located

_GREETING = re.compile(rb"zymase (\d+) of (\d+)\n")
_ALL_HERE = "all here"
_PATIENCE = "Start it, check the address, or raise initialization_timeout."


def meet(coordinator: str, bind_address: str, size: int, index: int, seconds: int) -> None:
    """Return once all the processes have answered with different ids, and leave the port free."""
    if index == 0:
        verdict = _serve(bind_address, size, seconds)
    else:
        verdict = _join(coordinator, f"zymase {index} of {size}\n".encode(), seconds)
    if verdict != _ALL_HERE:
        raise located(Error(f"the processes cannot start: {verdict}"))


def own_address(coordinator: str) -> str:
    """This machine's address on the way to the coordinator. Connecting UDP sends nothing."""
    family, where = _resolved(coordinator)
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(where)
        return str(probe.getsockname()[0])


def _resolved(address: str) -> tuple[socket.AddressFamily, Any]:
    host, _, port = address.rpartition(":")
    found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    family, *_, where = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, where


def _serve(address: str, size: int, seconds: int) -> str:
    try:
        family, where = _resolved(address)
        both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        server = socket.create_server(where, family=family, backlog=size, dualstack_ipv6=both)
    except OSError as error:
        advice = "Choose a free port of this machine, or set coordinator_bind_address."
        return f"process 0 cannot listen at {address}: {error}. {advice}"
    peers: list[socket.socket] = []
    with server:
        verdict = _gather(server, peers, size, time.monotonic() + seconds)
    for peer in peers:
        with peer, contextlib.suppress(OSError):
            peer.sendall(verdict.encode())
    return verdict


def _gather(server: socket.socket, peers: list[socket.socket], size: int, deadline: float) -> str:
    absent = set(range(1, size))
    while absent and (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError):
            server.settimeout(left)
            peers.append(peer := server.accept()[0])
            peer.settimeout(min(left, 5))
            with peer.makefile("rb") as stream:
                greeting = _GREETING.fullmatch(stream.readline(64))
            if greeting is None:  # Not one of us.
                continue
            index, count = map(int, greeting.groups())
            if count != size:
                return f"process {index} has num_processes={count}, but process 0 has {size}"
            if index not in absent:
                return f"two of them have process_id={index}"
            absent.remove(index)
    return f"process {min(absent)} did not join in time. {_PATIENCE}" if absent else _ALL_HERE


def _join(address: str, greeting: bytes, seconds: int) -> str:
    deadline = time.monotonic() + seconds
    while True:
        try:
            family, where = _resolved(address)
            with socket.socket(family) as line, line.makefile("rb") as stream:
                line.settimeout(seconds)
                line.connect(where)
                line.sendall(greeting)
                return stream.read(1000).decode(errors="replace") or "process 0 has ended"
        except OSError as error:
            if time.monotonic() > deadline:
                return f"process 0 did not answer at {address} in time ({error}). {_PATIENCE}"
            time.sleep(0.1)
