"""Feeds damaged and odd input to a worker process, under caps on time and memory.

Each target has `describe(seed)`, the input, and `attempt(seed)`, which raises on a fault.
It may return an error with which a valid input was refused.
"""

import importlib
import os
import resource
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from support.quick_code import start_quick_code

TARGETS = ("modules", "checkpoints", "functions", "sizes")
REFUSED = "refused: "
SECONDS_OF_CPU = 60
BYTES = 6 << 30


def campaign(target, seeds):
    """Yields (seed, what went wrong). After a crash, a new worker takes the remaining seeds."""
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    while seeds:
        call = f"import support.fuzzing as f; f.work({target!r}, {seeds!r})"
        worker = subprocess.run(
            [sys.executable, "-c", call],
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "PYTHONPATH": paths, "ZYMASE_CACHE_DIR": "off"},
        )
        reports = [report.partition("\n") for report in worker.stdout.split("\0")[1:]]
        assert reports, worker.stderr
        yield from ((int(seed), failure) for seed, _, failure in reports if failure)
        last = int(reports[-1][0])
        if worker.returncode:
            yield last, f"{worker.stderr[-1500:]}\nthe process ended with {worker.returncode}"
        seeds = range(last + 1, seeds.stop)


def work(target, seeds):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    start_quick_code()
    attempt = importlib.import_module(f"support.fuzzing.{target}").attempt
    for seed in seeds:
        print(f"\0{seed}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_OF_CPU)
        try:
            if refusal := attempt(seed):
                print(f"{REFUSED}{refusal}", flush=True)
        except Exception:
            print(traceback.format_exc(limit=-3), flush=True)


def with_damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 1, 1, 8, len(data)])
        data[at : at + length] = rng.choice([b"", b"\xff", rng.randbytes(1), rng.randbytes(8)])
    return bytes(data)
