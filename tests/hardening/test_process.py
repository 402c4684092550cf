"""The process survives forks, daemon threads and Ctrl-C during compilation."""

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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
@pytest.mark.parametrize(
    "script", [DAEMONS, FORKS, INTERRUPTED], ids=["daemons", "forks", "ctrl-c"]
)
def test_the_process_ends_as_its_script_says(script, tmp_path):
    (file := tmp_path / "script.py").write_text(START + script)
    done = subprocess.run([sys.executable, file], capture_output=True, text=True, timeout=120)
    assert done.returncode == 3, done.stderr
