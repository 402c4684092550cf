"""Large arguments that the program reads where NumPy put them."""

import mmap

import numpy as np
import pytest

import zymase as zy
from zymase.runtime import buffers

pytestmark = pytest.mark.cpu_only


rng = np.random.default_rng(0)


def placed(x, offset):
    """A copy that starts so many bytes into a page, with NaN all round it."""
    memory = np.full(x.nbytes + 3 * mmap.PAGESIZE, 255, np.uint8)
    start = -memory.ctypes.data % mmap.PAGESIZE + mmap.PAGESIZE + offset
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize(("shape", "dtype"), [((403, 517), np.float64), ((512, 512), np.float32)])
@pytest.mark.parametrize("finish", [np.negative, np.linalg.det], ids=["direct", "through XLA"])
def test_any_alignment_and_layout(shape, dtype, finish, monkeypatch):
    def f(a, x, b):
        return (a @ x) @ (2 * a + b), a[1:, ::2].max(), finish(b[-2:, -2:] + np.eye(2)), a * b

    (a, b), x = rng.random((2, *shape), dtype), rng.random(shape[1], dtype)
    compiled, copied, copy = zy.compile(f), [], buffers._aligned_copy
    monkeypatch.setattr(buffers, "_aligned_copy", lambda x: copied.append(x.size) or copy(x))
    layouts = [(placed(a, 16), placed(b, 56)), (placed(a, 0), placed(b, 1)), (a.T.copy().T, b)]
    for first, second in layouts:
        for found, wish in zip(compiled(first, x, second), f(a, x, b), strict=True):
            np.testing.assert_allclose(found, wish, rtol=100 * np.finfo(dtype).eps, strict=True)
    assert a.size not in copied


def test_a_result_does_not_change_with_the_argument():
    x = placed(np.ones(200_000), 16)
    same, flat = zy.compile(lambda x: (x + 0.0, x.reshape(-1, 2).copy()))(x)
    x[:] = 2
    assert same.max() == flat.max() == 1


def test_with_a_written_argument_and_a_check():
    @zy.compile
    def f(out, x, i):
        out += x[i]

    out, x = np.zeros(3), placed(np.arange(200_000.0), 48)
    f(out, x, np.array([0, 7, -1]))
    with pytest.raises(IndexError, match="index 200000 is out of bounds"):
        f(out, x, np.array([0, 7, 200_000]))
    np.testing.assert_array_equal(out, [0, 7, 199_999])


def test_a_loop_reads_rows_and_elements_in_place():
    def f(a):
        total = np.zeros(a.shape[-1])
        for i in range(len(a)):
            if a[i, 1, i] > 0.5:
                total += a[-i, i % 2] + a[i].sum() + a[i, 0, :i] @ total[:i] / 1e3
        return total

    a, compiled = placed(rng.random((400, 2, 400)), 48), zy.compile(f)
    np.testing.assert_allclose(compiled(a), f(a), rtol=1e-12)
    program = compiled._specializations[0].program
    assert program.is_direct and program.memory().temporary < a.nbytes / 4


def test_products_with_a_vector_make_no_copy_of_the_matrix():
    compiled, a = zy.compile(lambda a, x, y: (y @ a, 2 * a @ x)), np.ones((1003, 517))
    compiled.precompile(a, a[0], a[:, 0])
    assert compiled._specializations[0].program.memory().temporary < a.nbytes / 4


def iterated(a, x):
    while x.max() > 1e-3:
        x = (a.T @ (a @ x)) / a.size
    return x, x @ a.T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_very_large_argument_times_a_vector(dtype):
    a, x = rng.random((1700, 1900), dtype), rng.random(1900, dtype)
    compiled = zy.compile(iterated, device="cpu")
    for matrix in (a, np.asfortranarray(a[::-1])):
        for found, wish in zip(compiled(matrix, x), iterated(matrix, x), strict=True):
            np.testing.assert_allclose(found, wish, rtol=200 * np.finfo(dtype).eps, strict=True)


def test_that_product_heeds_the_floating_point_setting_of_each_call():
    compiled, a = zy.compile(lambda a, x: a @ x, device="cpu"), np.full((1300, 1300), 1e300)
    compiled(a, a[0] * 0)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match="infinite value"):
        compiled(a, a[0].copy())
    assert np.isinf(compiled(a, a[0].copy())).all()
