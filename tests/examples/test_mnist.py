import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "mnist.py"


def run(folder, *options):
    command = [sys.executable, EXAMPLE, *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_network_learns(tmp_path):
    done = run(tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Accuracy on 1,000 held-out digits" in done.stdout and "960/960" in done.stderr
    assert (tmp_path / "out" / "mnist.png").read_bytes().startswith(b"\x89PNG")


def idx(x):
    return bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">u4").tobytes() + x.tobytes()


@pytest.fixture
def folder(tmp_path):
    """Noise, from which nothing can be learned."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(100, 28, 28)), rng.integers(10, size=100)
    for name, x in (("images-idx3", images.astype("u1")), ("labels.idx1", labels.astype("u1"))):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(idx(x)))
        (tmp_path / f"t10k-{name}-ubyte").write_bytes(idx(x[:20]))
    return tmp_path


def test_idx_files_and_the_exit_status_of_a_poor_network(folder):
    done = run(folder, "--data", folder, "--epochs", "1")
    assert done.returncode == 1 and "below the required 95%" in done.stderr
    assert "Accuracy on 20 held-out digits" in done.stdout and "2/2" in done.stderr


def test_bad_idx_files_are_named(folder):
    from examples.mnist import idx_digits

    assert idx_digits(folder, "train")[0].shape == (100, 28, 28, 1)
    for part, name in (("train", "train-images-idx3-ubyte.gz"), ("t10k", "t10k-labels.idx1-ubyte")):
        (folder / name).write_bytes((folder / name).read_bytes()[:-9])
        with pytest.raises(SystemExit, match=f"{name} is truncated"):
            idx_digits(folder, part)
        (folder / name).write_bytes(b"<html>")
        with pytest.raises(SystemExit, match="not an IDX file"):
            idx_digits(folder, part)
        (folder / name).unlink()
        with pytest.raises(SystemExit, match=f"has no {part}"):
            idx_digits(folder, part)
