"""The cache of executables on disk."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
from support.ir.lowering import xla_alone

import zymase as zy
from zymase.runtime import disk_cache, executable, native
from zymase.runtime.native import library

X = np.array([[4.0, 1.0], [1.0, 3.0]])
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def support_is_loaded():
    """Or the first kernel of the process would write one more entry."""
    zy.jit(np.negative)(X)


@pytest.fixture(params=["generated", "xla"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("ZYMASE_CACHE_DIR", str(tmp_path / "cache"))
    with xla_alone() if request.param == "xla" else contextlib.nullcontext():
        yield tmp_path / "cache"


def only_for(compiler):
    return pytest.mark.parametrize("folder", [compiler], indirect=True)


def comes_from_disk(f=lambda x: np.tanh(x) * 3, **options):
    """Call `f` as a new process would, and check its result."""
    with (
        mock.patch.object(executable, "_recent", OrderedDict()),
        mock.patch.object(library, "_recent", OrderedDict()),
    ):
        compiled = zy.jit(f, **options)
        np.testing.assert_allclose(compiled(X), f(X))
    return "came from the disk cache" in compiled.explain()


def test_the_suite_leaves_the_users_cache_alone():
    assert disk_cache.cache_folder() is None


def test_the_default_is_the_users_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("ZYMASE_CACHE_DIR")
    with mock.patch("platformdirs.user_cache_dir", lambda name, _: str(tmp_path / name)):
        assert [comes_from_disk(), comes_from_disk()] == [False, True]
    assert len(os.listdir(tmp_path / "zymase")) == 1


def test_off_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert [comes_from_disk(), comes_from_disk()] == [False, False]
    assert not os.listdir(tmp_path)


SCRIPT = """
import numpy as np, zymase as zy

@zy.jit
def f(a, i):
    total = zy.callback(lambda x: x + 1, np.float64(0), np.linalg.solve(a, a[i])[0])
    for k in range(300):
        total = total + a[k % 2, 0] * (k if total > 0 else 1)
    return total

print(f(np.eye(2), np.int64(0)), "came from the disk cache" in f.explain())
try:
    f(np.eye(2), np.int64(2))
except IndexError as error:
    print("checked")
"""


@only_for("generated")
def test_another_process_loads_lapack_calls_callbacks_and_checks(folder, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(seed):
        command, env = [sys.executable, tmp_path / "script.py"], {"PYTHONHASHSEED": seed}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
        return done.stdout.split() or done.stderr

    assert run("1") == ["22352.0", "False", "checked"]
    assert run("2") == ["22352.0", "True", "checked"]


def test_another_constant_is_another_entry(folder):
    assert not any(comes_from_disk(lambda x, k=k: x * k) for k in (0.0, -0.0, 2.0))


@pytest.mark.parametrize(
    "change",
    [
        mock.patch("jaxlib.__version__", "0.0.1"),
        mock.patch.object(executable, "processor", lambda: "another"),
        mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_enable_fast_math=false"),
        mock.patch("zymase.backends.options.compiler_options", lambda *_: {}),
    ],
    ids=["jaxlib", "processor", "flags", "options"],
)
@only_for("xla")
def test_what_another_setup_compiled_is_not_loaded(folder, change):
    comes_from_disk()
    with change:
        assert not comes_from_disk()
    assert comes_from_disk()


@pytest.mark.cpu_only
@only_for("generated")
def test_kernels_for_another_processor_or_llvm_are_not_loaded(folder):
    comes_from_disk()
    host = native.host_processor()
    with mock.patch.object(native, "host_processor", lambda: host._replace(name="generic")):
        assert not comes_from_disk()
    with mock.patch.object(library.compiler, "version", lambda: (0,)):
        assert not comes_from_disk()
    assert comes_from_disk()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: data + b"\0",
    ],
    ids=["empty", "cut", "flipped", "longer"],
)
def test_a_damaged_entry_costs_one_recompile(folder, damage):
    comes_from_disk()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [comes_from_disk(), comes_from_disk()] == [False, True]


@only_for("xla")
def test_an_intact_entry_that_xla_refuses_costs_a_recompile(folder):
    with mock.patch.object(disk_cache, "read", lambda key: b"no executable"):
        assert not comes_from_disk()


def test_an_entry_under_another_name_is_not_taken(folder):
    disk_cache.write(b"a", b"first")
    disk_cache._path_of(b"a").rename(disk_cache._path_of(b"b"))
    assert disk_cache.read(b"b") is None


def test_a_folder_that_cannot_be_made_costs_a_recompile(folder):
    folder.write_text("a file")
    assert [comes_from_disk(), comes_from_disk()] == [False, False]
    assert folder.read_text() == "a file"


def test_a_full_disk_leaves_nothing_behind(folder):
    with mock.patch("pathlib.Path.replace", side_effect=OSError(28, "No space left")):
        assert not comes_from_disk()
    assert not os.listdir(folder)


@posix_only
def test_entries_are_private_and_others_are_not_loaded(folder):
    comes_from_disk()
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert [comes_from_disk(), comes_from_disk()] == [False, True]
    with mock.patch("os.geteuid", lambda: os.getuid() + 1):
        assert not comes_from_disk()


def test_the_least_recently_used_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("ZYMASE_CACHE_BYTES", "5500")
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(10_000))
    for age, key in enumerate([b"e", b"d", b"c", b"b", b"a"], 1):
        disk_cache.write(key, bytes(1000))
        os.utime(disk_cache._path_of(key), (time.time() - age,) * 2)
    assert disk_cache.read(b"a")
    disk_cache.write(b"f", bytes(1000))
    disk_cache.write(b"too large", bytes(6000))
    assert bytes(key for key in b"abcdef" if disk_cache.read(bytes([key]))) == b"acdef"
    assert len(os.listdir(folder)) == 6 and (folder / "notes.txt").exists()


@pytest.mark.parametrize(("limit", "entries"), [(20_000, 4096), (10**9, 32)])
def test_the_limits_hold_after_every_write(folder, monkeypatch, limit, entries):
    monkeypatch.setenv("ZYMASE_CACHE_BYTES", str(limit))
    monkeypatch.setattr(disk_cache, "_MAX_ENTRIES", entries)
    for number, size in enumerate(np.random.default_rng(0).integers(1, 900, 150)):
        disk_cache.write(bytes([number]), bytes(int(size)))
        sizes = [entry.stat().st_size for entry in folder.iterdir()]
        assert sum(sizes) <= limit and len(sizes) <= entries
    assert len(sizes) > 25


def test_a_limit_that_is_no_number_warns(folder, monkeypatch):
    monkeypatch.setenv("ZYMASE_CACHE_BYTES", "2 GB")
    with pytest.warns(RuntimeWarning, match="number of bytes"):
        disk_cache.write(b"key", b"kept")
    assert disk_cache.read(b"key") == b"kept"


def test_readers_never_see_a_mixture_of_writers(folder):
    versions = [bytes([n]) * 200_000 for n in range(4)]
    seen = []

    def work(version):
        for _ in range(25):
            disk_cache.write(b"key", version)
            seen.append(disk_cache.read(b"key") in versions)

    threads = [threading.Thread(target=work, args=[version]) for version in versions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [True] * 100 and len(os.listdir(folder)) == 1


def test_a_process_killed_while_writing_leaves_the_old_entry(folder):
    disk_cache.write(b"key", b"old")
    script = f"""
import os, pathlib, runpy
pathlib.Path.replace = lambda *_: os._exit(9)
runpy.run_path({disk_cache.__file__!r})["write"](b"key", b"new")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert disk_cache.read(b"key") == b"old"
    (draft,) = folder.glob("*.draft")
    os.utime(draft, (0, 0))
    disk_cache._room.clear()
    disk_cache.write(b"other", b"")
    assert not draft.exists()


@posix_only
def test_an_entry_replaces_a_link_and_leaves_its_target(folder, tmp_path_factory):
    disk_cache.write(b"key", b"old")
    (entry,), other = folder.iterdir(), tmp_path_factory.mktemp("elsewhere") / "other"
    other.write_text("kept")
    entry.unlink()
    entry.symlink_to(other)
    disk_cache.write(b"key", b"new")
    assert (disk_cache.read(b"key"), other.read_text()) == (b"new", "kept")
