"""The examples that solve an equation. Each exits with an error if it misses the known answer."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["physics_informed.py", "recover_conductivity.py", "neural_ode.py"]
)
def test_the_example_finds_the_answer_and_plots_it(tmp_path, name):
    command = [sys.executable, EXAMPLES / name, "--plot", tmp_path / "plot.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
