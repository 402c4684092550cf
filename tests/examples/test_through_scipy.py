import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["topology", "fit_epidemic"])
def test_it_reaches_its_goal_without_a_warning(name, tmp_path):
    command = [sys.executable, EXAMPLES / f"{name}.py", "--plot", tmp_path / "plot.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "HostCallWarning" not in done.stderr, done.stdout + done.stderr
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
