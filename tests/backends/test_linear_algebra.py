"""Our calls of LAPACK and cuSOLVER have the form of JAX's, and JAX's run on either device."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.lax import linalg
from support.ir.modules import build, run
from support.matrices import exported, positive_definite, random

from zymase import backends, hlo
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.errors import ModuleError
from zymase.hlo.composites import factorizations, spectra


def calls(function):
    return [
        (
            op.kind,
            [x.type for x in (*op.operands, *op.results)],
            op.attrs.get("mhlo.backend_config") or op.attrs.get("backend_config") or {},
            [op.attrs[key] for key in ("operand_layouts", "result_layouts")],
            str(op.encoded.get("output_operand_aliases")),
        )
        for op in function.body.walk()
        if op.name == "custom_call" and op.kind != LAYOUT_CONSTRAINT
    ]


def lu_with_permutation(a):
    packed, pivots = factorizations.lu(a)
    return [packed, *factorizations.permutation(pivots, size=a.shape[-2])]


def svd_pair(full):
    return (
        lambda a: spectra.svd(a, vectors=True, full=full),
        lambda a: linalg.svd(a, full_matrices=full),
    )


PAIRS = {
    "lu": (lu_with_permutation, linalg.lu),
    "cholesky": (hlo.cholesky, lambda a: linalg.cholesky(a, symmetrize_input=False)),
    "qr": (factorizations.qr, lambda a: linalg.qr(a, full_matrices=False)),
    "eigh": (
        lambda a: spectra.eigh(a, lower=False, vectors=True),
        lambda a: linalg.eigh(a, lower=False, symmetrize_input=False),
    ),
    "svd": svd_pair(False),
    "full svd": svd_pair(True),
}
CASES = [
    ("lu", (2, 4, 3)),
    ("cholesky", (2, 3, 3)),
    ("qr", (2, 4, 3)),
    ("eigh", (3, 3)),
    ("svd", (2, 3, 4)),
    ("full svd", (4, 3)),
]
LARGE_CASES = [("svd", (40, 50)), ("svd", (1100, 40)), ("full svd", (1100, 40))]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("name", "shape"), CASES + LARGE_CASES)
def test_calls_agree_with_those_of_jax(name, shape, dtype, platform):
    ours, theirs = PAIRS[name]
    a = np.zeros(shape, dtype)
    target = backends.Target("cpu" if platform == "cpu" else "gpu", (0, 12, 1))
    expected = calls(hlo.parse(exported(theirs, a, platform)))
    assert expected
    assert calls(backends.lower(build(ours, a), target)) == expected


@pytest.mark.parametrize(("name", "shape"), [*CASES, ("svd", (3, 1100))])
def test_a_module_for_a_gpu_runs_on_a_cpu(name, shape):
    theirs = PAIRS[name][1]
    a = positive_definite(*shape[:-1]) if name == "cholesky" else random(*shape, dtype=complex)
    with jax.enable_x64():
        expected = jax.tree.leaves(theirs(a))
    for x, y in zip(run(hlo.parse(exported(theirs, a, "cuda")), a), expected, strict=True):
        np.testing.assert_allclose(x**2, np.asarray(y) ** 2, atol=1e-11)  # Signs are free.


@pytest.mark.parametrize("shape", [(2, 4, 3), (40, 50), (3, 1100), (1100, 3)])
def test_our_gpu_svd_is_right_by_the_meaning_of_its_calls(shape):
    a = random(*shape, dtype=complex)
    lowered = backends.lower(build(PAIRS["svd"][0], a), backends.Target("gpu", (0, 12, 1)))
    s, u, vh = run(lowered, a)
    np.testing.assert_allclose(u * s[..., None, :] @ vh, a, atol=1e-12)


def test_a_malformed_call_is_refused():
    a = positive_definite(3)
    text = exported(lambda a: linalg.lu(a)[0], a, "cpu").replace("3xi32", "1xi32")
    call = next(line for line in text.splitlines() if "custom_call" in line)
    call = call.partition(" loc(")[0].replace("sdy.sharding_rule", "unused")
    matrix = "tensor<3x3xf64>"
    text = f"func.func @main(%arg0: {matrix}) -> {matrix} {{ {call} return %0#0 : {matrix} }}"
    with pytest.raises(ModuleError, match="lapack_dgetrf_ffi has wrong"):
        run(hlo.parse(text), a)


def test_a_parsed_module_may_be_the_first_to_call_lapack():
    script = """
import sys, numpy as np
from zymase import hlo, runtime
from zymase.jitting.program import Program
device = runtime.find_device("cpu")
program = Program(hlo.parse(sys.stdin.read()), device)
print(runtime.download(program.run([runtime.upload(np.array([[9.0]]), device)])[0][0]).item())
"""
    text = exported(linalg.cholesky, np.eye(1), "cpu")
    done = subprocess.run(
        [sys.executable, "-c", script], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "3.0\n")
