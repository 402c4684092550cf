import io
import subprocess
import sys

import numpy as np
import pytest
from support.ir.texts import SQUARE, main, one_op

import zymase as zy
from zymase.__main__ import main as command

X, Y = np.array([1.0, 2.0]), np.array([3.0, 5.0])
DOT = one_op("stablehlo.dot", [X, Y], [X @ Y])


@pytest.fixture
def transform(capsys, monkeypatch):
    def run(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return command([*arguments, "-"]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "inputs", "expected"),
    [
        (["simplify"], [X, Y], 13),
        (["grad"], [X, Y], [Y, X]),
        (["grad", "--argnums", "1"], [X, Y], X),
        (["jvp"], [X, Y, X, X], [13, 18]),
        (["jvp", "--argnums=0"], [X, Y, Y], [13, 34]),
    ],
)
def test_commands(transform, arguments, inputs, expected):
    status, output, errors = transform(DOT, *arguments)
    assert (status, errors) == (0, "")
    np.testing.assert_array_equal(zy.Module.parse(output)(*inputs), expected)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("nonsense", ["simplify"], "<stdin>:1:1"),
        (one_op("stablehlo.sine", [X], [X]), ["grad"], "gives (float64[2])"),
        (one_op("stablehlo.not", [X > 0], [X > 0]), ["jvp"], "no floating argument"),
        (DOT, ["grad", "--argnums", "2"], "from [0, 1]"),
        (one_op("stablehlo.custom_call", [X], [X], 'call_target_name = "f"'), ["jvp"], "@f has no"),
    ],
)
def test_errors(transform, text, arguments, message):
    status, output, errors = transform(text, *arguments)
    assert (status, output) == (1, "")
    assert message in errors


def test_a_missing_file(tmp_path, capsys):
    assert command(["grad", str(tmp_path / "absent.mlir")]) == 1
    assert "absent.mlir" in capsys.readouterr().err


def test_as_a_process(tmp_path):
    path = tmp_path / "square.mlir"
    path.write_text(main(SQUARE), encoding="utf-8-sig", newline="\r\n")
    done = subprocess.run([sys.executable, "-m", "zymase", "grad", path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert zy.Module.parse(done.stdout)(4.0) == 8
