"""Two processes on this machine, over loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.sharded_training import train_step, training_data

import zymase as zy
from zymase.runtime import rendezvous

PEER_SECONDS = 10
START = """
import json, os, signal, sys, time
import numpy as np
import zymase as zy

index, address, seconds = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
zy.distributed.initialize(address, 2, index, heartbeat_timeout_seconds=seconds)
mesh = zy.Mesh({"data": -1})
"""
TRAIN = """
from support.sharded_training import train_step, training_data

params, *batch = training_data()
params = {name: mesh.shard(p, *["data"] * (name == "w1")) for name, p in params.items()}
step = zy.jit(train_step)
losses = [float(step(params, *mesh.shard(batch, "data"))) for _ in range(3)]
rows, seen = mesh.shard(np.arange(8), "data"), []
try:
    zy.jit(lambda a: np.ones(7)[a] + zy.callback(lambda v: seen.append(1) or v, a, a))(rows[::-1])
except IndexError:
    seen.append("checked")
zy.jit(lambda a: zy.callback(lambda v: seen.append(int(v)) or v, a[0], a.sum()))(rows)
print(json.dumps({
    "who": [zy.distributed.process_index(), zy.distributed.process_count()],
    "devices": [len(zy.devices()), len(mesh.devices)],
    "losses": losses,
    "w1": zy.to_host(params)["w1"].tolist(),
    "alone": float(zy.to_device(np.ones(3)).sum()),
    "seen": seen,
    "explained": step.explain(),
}))
"""
LOSE = """
x = mesh.shard(np.ones(8), "data")
total = zy.jit(np.sum)
assert total(x) == 8
if index == {victim}:
    time.sleep(0.5)
    {fate}
start = time.monotonic()
try:
    float(total(x))
except zy.Error as error:
    print(json.dumps([str(error), time.monotonic() - start]))
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def python(script, *args):
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "no_proxy": "127.0.0.1"}
    paths = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    env = os.environ | env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, "-c", script, *map(str, args)]
    with subprocess.Popen(
        command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def report_of(process):
    output, errors = process.communicate(timeout=90)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


@pytest.mark.slow
def test_two_processes_train_as_one_device_does():
    address = free_address()
    with (
        python(START + TRAIN, 1, address, 100) as second,
        python(START + TRAIN, 0, address, 100) as first,
    ):
        reports = [report_of(first), report_of(second)]
    params, x, y = training_data()
    step = zy.jit(train_step)
    losses = [step(params, x, y) for _ in range(3)]
    for index, report in enumerate(reports):
        assert (report["who"], report["devices"], report["alone"]) == ([index, 2], [2, 4], 3)
        np.testing.assert_allclose(report["losses"], losses, rtol=1e-12)
        np.testing.assert_allclose(report["w1"], params["w1"], rtol=1e-10)
        assert "all-reduce" in report["explained"]
    assert [report["seen"] for report in reports] == [["checked", 28], ["checked"]]


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["os._exit(1)", "os.kill(os.getpid(), signal.SIGSTOP)"])
def test_a_lost_peer_is_an_error(fate):
    script, address = START + LOSE.format(victim=1, fate=fate), free_address()
    with (
        python(script, 1, address, PEER_SECONDS),
        python(script, 0, address, PEER_SECONDS) as survivor,
    ):
        message, seconds = report_of(survivor)
    assert "lost contact with another process" in message
    assert seconds < 2 * PEER_SECONDS


@pytest.mark.slow
def test_losing_process_0_ends_the_others():
    script = START + LOSE.format(victim=0, fate="os._exit(1)") + "    raise"
    address = free_address()
    with (
        python(script, 0, address, PEER_SECONDS),
        python(script, 1, address, PEER_SECONDS) as survivor,
    ):
        _, errors = survivor.communicate(timeout=90)
    assert survivor.returncode != 0
    assert "another task died" in errors or "lost contact" in errors


@pytest.mark.parametrize(
    ("peers", "message"),
    [([(3, 1), (3, 1)], "two of them have process_id=1"), ([(2, 1)], "has num_processes=2")],
)
def test_processes_that_disagree_all_hear_of_it(peers, message):
    address = free_address()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(rendezvous.meet, address, address, *p, 30) for p in [(3, 0), *peers]]
    assert all(message in str(call.exception()) for call in calls)


@pytest.mark.slow
def test_a_start_that_fails_says_why_and_can_be_tried_again():
    script = """
import json, sys, zymase as zy
messages = []
for address, index in (sys.argv[1], 0), (sys.argv[2], 1), (sys.argv[2], 0):
    try:
        zy.distributed.initialize(address, 2, index, initialization_timeout=1)
    except zy.Error as error:
        messages.append(str(error))
zy.distributed.initialize(sys.argv[3], 1, 0)
print(json.dumps([*messages, len(zy.devices())]))
"""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = f"127.0.0.1:{taken.getsockname()[1]}"
        with python(script, busy, free_address(), free_address()) as process:
            in_use, unanswered, alone, devices = report_of(process)
    assert "cannot listen" in in_use and "process 0 did not answer" in unanswered
    assert "process 1 did not join" in alone and devices == 2


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (("127.0.0.1", 2, 0), ValueError, "host:port"),
        (("127.0.0.1:99999", 2, 0), ValueError, "host:port"),
        (("{}", 2, 2), ValueError, "below num_processes"),
        (("{}", None, 0), ValueError, "num_processes must be an integer"),
        (("{}", 2, "0"), ValueError, "process_id must be an integer"),
        (("{}", 2, 0, None, "mpi4py"), zy.UnsupportedError, "Pass num_processes"),
        (("{}", 1, 0), zy.Error, "too late"),
    ],
)
def test_bad_input(args, error, message):
    with pytest.raises(error, match=message):
        zy.distributed.initialize(args[0].format(free_address()), *args[1:])
    assert (zy.distributed.process_index(), zy.distributed.process_count()) == (0, 1)


def test_a_demand_for_secure_channels_is_not_ignored():
    script = f"import zymase; zymase.distributed.initialize({free_address()!r}, 1, 0)"
    env = {**os.environ, "JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "ask for secure channels" in done.stderr


def test_a_launcher_gives_the_numbers(monkeypatch):
    joined, address = [], free_address()
    monkeypatch.setattr("zymase.runtime.cluster.join", joined.append)
    for name, value in {"SLURM_NTASKS": "8", "SLURM_PROCID": "5", "SLURM_LOCALID": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    zy.distributed.initialize(address)
    zy.distributed.initialize(address, 8, 5)
    assert joined[0][:5] == joined[1][:5] == (address, address, 8, 5, [1])
