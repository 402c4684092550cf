import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "solve_ivp.py"


@pytest.mark.slow
def test_scipy_follows_the_true_path_with_the_network_and_its_jacobian(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"its Jacobian [1-9]\d* times", done.stdout)
    assert (tmp_path / "out" / "solve_ivp.png").read_bytes().startswith(b"\x89PNG")
