"""Transfers, settings and failures of the runtime."""

import jax
import ml_dtypes
import numpy as np
import pytest
from support.ir.modules import build, run

from zymase import backends, hlo, runtime
from zymase.errors import Error
from zymase.jitting.program import Program

DEVICE = runtime.find_device(None)
DTYPES = [*hlo.ELEMENT_NAMES, np.dtype(">f8"), np.dtype(">i2"), np.dtype(np.longlong)]


def misaligned(a):
    records = np.zeros(a.shape, [("gap", "u1"), ("value", a.dtype)])
    records["value"] = a
    return records["value"]


LAYOUTS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1, ::2, ::-3],
    lambda a: a[1, 2, 3, ...],
    lambda a: a[:, :0],
    lambda a: np.broadcast_to(a[0, 1], (50, 4)),
    lambda a: np.lib.stride_tricks.as_strided(
        a.view(f"V{a.itemsize}"), (3, 3), (a.itemsize,) * 2
    ).view(a.dtype),
    misaligned,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_array_comes_back_as_it_went(dtype):
    for layout in LAYOUTS:
        array = layout((np.arange(24).reshape(2, 3, 4) % 7).astype(dtype))
        back = runtime.download(runtime.upload(array, DEVICE))
        assert back.flags.writeable
        np.testing.assert_array_equal(back, array.astype(dtype.newbyteorder("=")), strict=True)


def test_an_upload_does_not_see_later_writes():
    for _ in range(10):
        array = np.ones(10**6)
        buffer = runtime.upload(array, DEVICE)
        array[::-1] = 0
        assert runtime.snapshot(buffer).all()


def test_a_snapshot_is_read_only():
    for dtype in (float, ml_dtypes.bfloat16):
        assert not runtime.snapshot(runtime.upload(np.ones(3, dtype), DEVICE)).flags.writeable


def test_an_argument_of_another_type_but_equal_size_is_refused():
    with pytest.raises(Error, match=r"float32\[2\].*int32\[2\]"):
        run(build(lambda x: -x, np.ones(2, np.float32)), np.ones(2, np.int32))


@pytest.mark.parametrize("x64", [False, True])
def test_the_settings_of_jax_are_neither_obeyed_nor_changed(x64):
    x = np.full((2, 2 + x64), 1 + 2.0**-40)
    with jax.enable_x64(x64), jax.default_matmul_precision("bfloat16"):
        before = dict(jax.config.values)
        (result,) = run(build(lambda a: hlo.matmul(a, hlo.transpose(a, (1, 0))), x), x)
        assert jax.config.values == before
    np.testing.assert_array_equal(result, x @ x.T, strict=True)


def test_running_out_of_memory_is_a_memory_error():
    def body(x):
        return hlo.broadcast_to(x, (2**25, 2**25))

    with pytest.raises(MemoryError, match="out of memory"):
        run(build(body, 1.0), 1.0)


@pytest.mark.parametrize(
    ("precision", "level"),
    [(None, "HIGHEST"), ("highest", "HIGHEST"), ("high", "HIGH"), ("default", "DEFAULT")],
)
def test_a_gpu_gets_full_products_unless_the_user_allows_less(precision, level):
    def body(x):
        asks_for_all = hlo.dot_general(x, x, ((), (), (0,), (0,)), precision_config=["HIGHEST"] * 2)
        return [hlo.matmul(x, x), asks_for_all]

    target = backends.Target("gpu", (0, 12, 1), precision)
    lowered = hlo.verify(backends.lower(build(body, np.ones((2, 2), "f4")), target), "lowering")
    found = [result.op.attrs["precision_config"] for result in lowered.body.results]
    assert found == [[level] * 2, ["HIGHEST"] * 2]


@pytest.mark.parametrize("precision", ["float32", 3, ["high"]])
def test_an_unknown_precision_is_refused(precision):
    with pytest.raises(ValueError, match="precision must be"):
        Program(build(lambda x: x, 1.0), DEVICE, precision=precision)
