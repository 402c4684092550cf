"""The process survives forks, daemon threads and Ctrl-C."""

import os
import subprocess
import sys

import pytest

START = """
import multiprocessing, os, signal, sys, threading, time
import numpy as np
import zymase as zy

square = zy.jit(lambda a: (a @ a).sum())

def work(n):
    return float(square(np.ones((n, n))))
"""
DAEMONS = """
def forever():
    while True:
        work(300), np.asarray(zy.to_device(np.ones(10_000)))

work(300)
for _ in range(2):
    threading.Thread(target=forever, daemon=True).start()
time.sleep(0.3)
sys.exit(3)
"""
FORKS = """
def read(_):
    return float(kept.block_until_ready().__array__().sum())

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(work, [2]) == [8]
kept = zy.to_device(np.ones(3)).block_until_ready()
work(1000)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(read, [0]) == [3]
    try:
        pool.map(work, [1000])
    except zy.Error as error:
        assert "spawn" in str(error)
        sys.exit(3)
"""
INTERRUPTED = """
from zymase.runtime import process

def sorts(x):
    for i in [1, 2, 3, 4, 5, 6]:
        x = np.sort(np.sin(np.append(x, i)))
    return x

def interrupt():
    while not process._compiling:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
threading.Thread(target=interrupt).start()
try:
    zy.jit(sorts)(np.ones(100))
except KeyboardInterrupt:
    assert work(2) == 8
    sys.exit(3)
"""
LOOPS = """
def spin(a, x):
    while x != 0.5:
        a[0] += 1
        x = x + 1

def nested(a, x):
    for i in range(1000):
        if x > 0:
            spin(a, x + i)

def counted(a, x):
    for _ in range(10**13):
        a[0] = a[0] * 0.5 + x

def heavy(a, x):
    m = np.full((300, 300), x)
    while m[0, 0] != 0.5:
        m = np.tanh(m @ m)
        a += m[0, :3]

def printing(a, x):
    print("started")
    spin(a, x)
    os._exit(4)

def reporting(a, x):
    m = np.full((200, 200), x)
    for _ in range(10**9):
        m = np.tanh(m @ m)
        a += m[0, :3]
        print(a[0])

def stops(f, a, error=KeyboardInterrupt):
    compiled = zy.jit(f)
    compiled.precompile(a, np.float64(1))
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        compiled(a, np.float64(1))
    except error:
        assert np.array_equal(a, [1, 2, 3]), a
    else:
        raise AssertionError(f)

def count_to(n):
    x = np.float64(0)
    while x < n:
        x = x + 1
    return x

signal.signal(signal.SIGINT, signal.default_int_handler)
for f in (spin, nested, counted, heavy, printing, reporting):
    for move in (np.array, zy.to_device):
        stops(f, move(np.array([1.0, 2, 3])))
        assert zy.jit(count_to)(np.float64(1000)) == 1000

# Other signals stop nothing, and still reach the wakeup file of an event loop.
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
signal.signal(signal.SIGUSR1, lambda *_: None)
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
stops(spin, np.array([1.0, 2, 3]))
assert signal.set_wakeup_fd(-1) == writer
assert {signal.SIGUSR1, signal.SIGINT} == set(os.read(reader, 100))

# The user's own handler decides.
signal.signal(signal.SIGINT, lambda *_: sys.exit())
stops(printing, np.array([1.0, 2, 3]), SystemExit)
signal.signal(signal.SIGINT, lambda *_: None)
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
assert zy.jit(count_to)(np.float64(1e8)) == 1e8
sys.exit(3)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
@pytest.mark.parametrize(
    "script",
    [DAEMONS, FORKS, INTERRUPTED, pytest.param(LOOPS, marks=pytest.mark.cpu_only)],
    ids=["daemons", "forks", "ctrl-c in compilation", "ctrl-c in a loop"],
)
def test_the_process_ends_as_its_script_says(script, tmp_path):
    (file := tmp_path / "script.py").write_text(START + script)
    done = subprocess.run([sys.executable, file], capture_output=True, text=True, timeout=60)
    assert done.returncode == 3, done.stderr
