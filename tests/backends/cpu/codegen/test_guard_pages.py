"""No kernel touches memory outside its buffers. One that does ends the child process."""

import os
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support import kernel_campaign, processors
from support.guard_pages import guard_pages
from support.ir.modules import build
from support.programs.kernels import Case

import zymase as zy
from zymase import hlo
from zymase.backends.cpu.codegen import tensors

pytestmark = processors.MARKS
WILD = [-(2**63), -(2**31) - 1, -38, -1, 36, 37, 2**32, 2**63 - 1]


def unchecked(x, m, i, k):
    y = x.copy()
    y[i] = x[i - 1] + m[i, i]
    y[k] += x[k] * m[k, k[::-1]]
    np.add.at(m, (k, i), 1)
    for j in range(5):
        m[i + j] += m[k[j]] + y[k[j] * j]
        m[:, k[j]] = np.roll(m[:, j], i)
    return y, x[:i].sum(), m[i:, :i].sum(), np.take_along_axis(m, k[None], 1), m.T[k] @ m


def wild_indices():
    for width in processors.WIDTHS:
        with processors.generating(width), guard_pages() as calls:
            f = zy.compile(unchecked, checks=False)
            for i in WILD:
                f(np.ones(37), np.ones((29, 37)), np.int64(i), np.array([*WILD, i]))
        assert len(calls) == len(WILD)


def short_rows():
    def f(p, z):
        return p * p[0], p[::-1, 1] + p[:, -1], z[::-1] * z, p[:, 0][p[:, 1] > 0]

    for width, columns in zip(processors.WIDTHS, (3, 4, 2), strict=False):
        with processors.generating(width), guard_pages() as calls:
            zy.compile(lambda *xs: f(*xs))(np.eye(77, columns), np.ones(77, complex))
        assert calls


def random_programs(first, count):
    with guard_pages() as calls:
        for seed in range(first, first + count, kernel_campaign.TOGETHER):
            width = processors.WIDTHS[seed // kernel_campaign.TOGETHER % len(processors.WIDTHS)]
            seeds = range(seed, seed + kernel_campaign.TOGETHER)
            assert not (failures := [*kernel_campaign.campaign(seeds, [width])]), failures
    assert len(calls) > count / 8


def without_a_clamp():
    print("planted", flush=True)
    with guard_pages(), mock.patch.object(tensors, "start_index", lambda start, _: start):
        arrays = np.ones(37), np.array(37)
        kernel_campaign.check(Case(build(hlo.dynamic_index, *arrays), arrays, [1.0]))


def in_a_child(code):
    code = f"import runpy; globals().update(runpy.run_path({__file__!r})); {code}"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [
        sys.executable,
        "-c",
        f"import resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); {code}",
    ]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)


def test_only_a_planted_fault_reaches_a_guard():
    code = "wild_indices(); short_rows(); random_programs(10_000, 40); without_a_clamp()"
    child = in_a_child(code)
    assert child.stdout == "planted\n", child.stderr
    assert -child.returncode in (signal.SIGSEGV, signal.SIGBUS), child.stderr


@pytest.mark.slow
def test_more_programs_stay_inside_their_buffers():
    child = in_a_child("random_programs(11_000, 240)")
    assert child.returncode == 0, child.stderr
