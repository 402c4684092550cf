"""The package installs and runs outside the checkout, with what it declares."""

import ast
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import importlib.metadata, pathlib, sys
import numpy as np, zymase as zy
from zymase import nn, optim, train

home = pathlib.Path(zy.__file__).parent
assert home.is_relative_to(sys.prefix) and (home / "py.typed").exists(), home
assert zy.__version__ == importlib.metadata.version("zymase")

def loss(x):
    while np.sum(x) < 10:
        x = x * 2
    return np.sum(x**2)

zy.jit(loss).lower(np.ones(2)).save("loss.mlirbc")
print(zy.jit(zy.grad(loss))(np.ones(2)), zy.Module.load("loss.mlirbc")(np.ones(2)))
"""


def run(*command, cwd):
    names = (name for name in os.environ if name != "PYTHONPATH" and not name.startswith("GIT_"))
    environment = {name: os.environ[name] for name in names}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what git ignores is missing here too."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "The working tree"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(repository, source, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    # Borrow the dependencies. The .pth files there, which lead to the checkout, are not read.
    packages = run(python, "-c", "import site; print(site.getsitepackages()[0])", cwd=tmp_path)
    Path(packages.strip(), "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    offline = "--no-deps", "--no-index", "--no-build-isolation"
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", *offline, repository, cwd=tmp_path)
        (target,) = tmp_path.glob("zymase-*-py3-none-any.whl")
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, target, cwd=tmp_path)

    (tmp_path / "program.py").write_text(PROGRAM)
    assert run(python, "program.py", cwd=tmp_path) == "[128. 128.] 128.0\n"
    assert "stablehlo.while" in run(python, "-m", "zymase", "grad", "loss.mlirbc", cwd=tmp_path)


def test_what_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"\w+", requirement)[0] for requirement in project["dependencies"]}
    imported = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - {"zymase", "torch"} == declared
