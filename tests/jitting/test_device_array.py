import copy
import math
import pickle
from unittest import mock

import numpy as np
import pytest
from support.agreement import assert_same

import zymase as zy

A = np.arange(12.0).reshape(3, 4)


def test_transfers_are_independent_copies():
    host = {"a": A.copy(), "n": 3}
    host["again"] = host["a"]
    device = zy.to_device(host)
    host["a"] += 1
    back = zy.to_host(device)
    assert device["again"] is device["a"] and device["a"].device is zy.devices()[0]
    assert_same(back, {"a": A, "n": 3, "again": A})
    back["a"] += 1
    assert_same(zy.to_host(device["a"]), A)


def test_one_device_argument_puts_the_results_on_the_device():
    array, scalar = zy.jit(lambda a, b: (a + b, b.sum()))(zy.to_device(A), A)
    assert type(array) is type(scalar) is zy.DeviceArray
    assert_same(zy.to_host((array, scalar)), (2 * A, A.sum()))


def test_a_write_is_in_place_and_spares_snapshots_and_copies():
    @zy.jit
    def bump(a):
        a += 1

    d = zy.to_device(A)
    snapshot, other, row = np.asarray(d), d.copy(), d[1]
    bump(d), bump(d)
    assert not snapshot.flags.writeable
    assert_same((snapshot, *zy.to_host((other, d, row))), (A, A, A + 2, A[1] + 2))
    assert "96 in place" in bump.explain(d)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sin(a) @ a.T + 1,
        lambda a: A[0] * a[::-1, 1:2],
        lambda a: np.concatenate([a, A]).mean(axis=0),
        lambda a: a[[2, 0], [1, 1]],
        lambda a: a[a > 5],
        lambda a: np.unique(a // 5),
        lambda a: (a.tolist(), a[1, 1].item(), float(a.max()), int(a[0, 1]), bool(a[0, 0])),
        lambda a: (len(a), a.ndim, a.size, a.nbytes, np.shape(a), 5 in a, np.allclose(a, A)),
        lambda a: [row.sum() for row in a],
        lambda a: (f"{a.mean():.2f}", str(a)),
        lambda a: (a[1, 1, ...], a[None, ..., ::-2], a[-1], a[3:][:, 1], a[True], a[np.int32(1)]),
        lambda a: (a[::-1, ::-1][0, 0], (a * 1j).imag[1:][0], a[()], a[a.argmax() // 4]),
        lambda a: (a.flags.c_contiguous, a.T.flags["F"], a[::2].strides, {a[0, 1]: 2}[1.0]),
        lambda a: (math.floor(a[1, 1] / 2), math.trunc(a[1, 1]), round(a[1, 1] / 3, 1)),
        lambda a: (pickle.loads(pickle.dumps(a)), copy.deepcopy(a)),
    ],
)
def test_numpy_calls_outside_a_trace(f):
    assert_same(zy.to_host(f(zy.to_device(A))), zy.to_host(f(A)))


def test_writes_outside_a_trace():
    def update(a):
        a[0] = 7
        column = a[:, 1]
        column *= 2
        a[a > 10] = -1
        np.add.at(a, ([1, 1], [0, 0]), 1)
        np.negative(a[2], out=a[2])
        total = first = a[0, 0]
        total += 1
        return a, column, first, total

    assert_same(zy.to_host(update(zy.to_device(A))), zy.to_host(update(A.copy())))


def test_batches_of_one_array_share_one_trace():
    f, d = zy.jit(np.sum), zy.to_device(A)
    assert [float(f(d[:, i : i + 2])) for i in range(3)] == [
        A[:, i : i + 2].sum() for i in range(3)
    ]
    assert f.cache_info().traces == 1


def test_it_prints_like_an_array():
    assert repr(zy.to_device(np.float32([1, 2]))) == "DeviceArray([1., 2.], dtype=float32)"


def test_numpys_errors():
    with pytest.raises(ValueError, match="broadcast"):
        zy.to_device(A) + np.ones(5)
    with pytest.raises(IndexError):
        zy.to_device(A)[3]
    with pytest.raises(TypeError, match="hashed"):
        hash(zy.to_device(A))


def test_results_of_unknown_shape_stay_on_the_device():
    a = zy.to_device(A)
    assert {type(x) for x in (a[a > 5], np.unique(a), *np.nonzero(a))} == {zy.DeviceArray}


def test_an_element_is_a_copy_and_a_slice_is_a_view_that_compiles_nothing():
    a = zy.to_device(A)
    element = a[1, 1]
    with mock.patch("zymase.jitting.program.load", side_effect=AssertionError):
        views = [a[i:, ::-1][0] for i in range(3)]
    a += 1
    assert_same(zy.to_host([element, *views]), [A[1, 1], *(A + 1)[:, ::-1]])


def test_shape_and_flags_can_be_set():
    def flatten(x):
        x.shape = (-1,)

    a = zy.to_device(A)
    row = a[0]
    a.shape = (4, 3)
    a[0] = -1
    zy.jit(flatten)(a)
    assert_same(zy.to_host((a[2:5], row)), (np.array([-1.0, 3, 4]), np.array([-1.0, -1, -1, 3])))
    a.setflags(write=False)
    with pytest.raises(ValueError, match="read-only"):
        a[1:][0] = 1
    with pytest.raises(AttributeError, match="reshape"):
        zy.to_device(A).T.shape = (12,)
    with pytest.raises(zy.UnsupportedError, match="resize"):
        zy.to_device(A).resize(2, 6)
