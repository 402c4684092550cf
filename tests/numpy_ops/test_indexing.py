"""What the tables cannot show about indexing: retracing, checks, views and refusals."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_array_equal
from support.agreement import agrees

import zymase as zy


def test_a_row_at_a_traced_index_is_a_view_of_the_argument():
    a = np.zeros((3, 2))
    row = zy.compile(lambda a, i: a[i])(a, np.int64(-1))
    row += 1
    assert_array_equal(a, [[0, 0], [0, 0], [1, 1]])


def test_an_element_is_a_copy_and_a_row_is_a_view():
    def swap(*arrays):
        for x in arrays:
            x[0], x[1] = x[1], x[0]

    vector, matrix = np.array([1, 2]), np.array([[1, 2], [3, 4]])
    zy.compile(swap)(vector, matrix)
    assert_array_equal(vector, [2, 1])
    assert_array_equal(matrix, [[3, 4], [3, 4]])


@pytest.mark.parametrize("make_index", [list, np.array])
def test_only_the_last_write_to_an_element_gets_a_gradient(make_index):
    def loss(v, index):
        y = np.zeros(3)
        y[index] = v
        return y @ [10, 20, 30]

    assert_array_equal(zy.grad(loss)(np.ones(3), make_index([1, 1, 0])), [0, 20, 10])


def test_an_index_out_of_range_raises_at_its_line_and_writes_nothing():
    def mark(x, index):
        x[0] = 5
        x[index] = 1

    x = np.zeros(3)
    with pytest.raises(IndexError, match=r"(?s)index -4 is out of .* size 3.*x\[index\] = 1"):
        zy.compile(mark)(x, np.array([1, -4]))
    assert not x.any()


def test_without_checks_a_bad_index_stays_inside_its_view():
    def mark(x, i):
        middle = x[1:4]
        middle[i] = middle[np.stack([i, -i])] = middle[i : i + 2] = 1

    x = np.zeros(5)
    zy.compile(mark, checks=False)(x, np.int64(2**40))
    assert x[0] == x[4] == 0


def test_a_slice_is_shortened_at_the_end_of_its_array():
    agrees(lambda x, i: x[i : i + 3], *[(np.arange(5), np.int64(i)) for i in (2, 3, 5, -2, 0)])


def test_a_changing_offset_needs_no_new_trace_and_the_last_batch_may_be_short():
    batch = zy.compile(
        lambda x, start: (x[start : start + 3] * x[start], x[start + 1 : start : -1])
    )
    x = np.arange(17.0)
    for start in range(0, 15, 3):
        assert_array_equal(batch(x, start)[0], x[start : start + 3] * start)
        assert_array_equal(batch(x, start)[1], [start + 1])
    assert batch.cache_info().traces == 2
    assert_array_equal(batch(x, 15)[0], [225, 240])
    with pytest.raises(IndexError):
        batch(x, 17)


def test_a_slice_of_traced_start_follows_a_changing_length():
    window = zy.compile(lambda x, i, n: x[i : i + n])
    for n in (1, 2, 3):
        assert_array_equal(window(np.arange(5), np.array(1), n), np.arange(1, 1 + n))


def test_the_length_of_a_slice_is_seen_inside_a_transform():
    def slope(x, i):
        stop = i + 2
        return zy.grad(lambda x: x[i:stop].reshape(2, 1).sum())(x)

    assert_array_equal(zy.compile(slope)(np.ones(4), np.int64(1)), [0, 1, 1, 0])


@pytest.mark.quick_code
def test_what_a_mask_leaves_out_reaches_no_value_or_derivative():
    def loss(w, x):
        rows = np.isfinite(x).all(axis=1)
        y = x[:, 0] * 1
        y[y > 0] = np.log(y[y > 0] * w[0])
        return y[rows].sum() + np.sqrt(x[rows] @ w**2 + 9).std() + (x[rows] / w).max()

    w, x = np.array([0.5, 2]), np.array([[1, 2], [np.nan, 1], [0, 3], [-2, 1], [-np.inf, 0]])
    kept = x[[0, 2, 3]]
    value, (by_w, by_x) = zy.value_and_grad(loss, (0, 1))(w, x)
    np.testing.assert_allclose(value, loss(w, kept))
    assert not by_x[[1, 4]].any()
    np.testing.assert_allclose(by_w, zy.grad(loss)(w, kept))
    zy.testing.check_grads(lambda w: loss(w, x), (w,))


def test_one_mask_written_twice_needs_no_gather():
    def double(x, y):
        x[x > x.mean()] = 2 * y[x > x.mean()]

    text = str(zy.compile(double).lower(np.ones(3), np.ones(3)))
    assert "gather" not in text and "scatter" not in text


@pytest.mark.parametrize(
    "use", [lambda x: x, list, np.fft.fft, lambda x: x.reshape(2, -1), lambda x: np.stack([x])]
)
def test_a_selection_serves_wherever_an_array_does(use):
    agrees(lambda x: use(x[x > 0]), *[(np.arange(4.0) - n,) for n in (-1, 1, 0, 3)])


def test_a_device_array_takes_masks():
    x = zy.to_device(np.array([-1.0, 2, 3]))
    x[x > 0] *= 2
    assert_array_equal(x, [-1, 4, 6])
    assert_array_equal(x[x > 0], [4, 6])


def test_one_window_can_be_written_but_not_all_at_once():
    def write(x, key):
        sliding_window_view(x, 3, writeable=True)[key] = 1

    x = np.zeros(5)
    zy.compile(write)(x, (0, slice(1, None)))
    assert_array_equal(x, [0, 1, 1, 0, 0])
    with pytest.raises(zy.TraceError, match="share memory"):
        zy.compile(write)(x, [0, 1])


def test_strides_that_leave_the_array_are_refused():
    with pytest.raises(zy.UnsupportedError, match="outside"):
        zy.compile(lambda x: as_strided(x, (3,), (16,)).sum())(np.ones(4))


def test_overlap_of_arguments_is_asked_on_every_call():
    shares, x = zy.compile(lambda a, b: np.shares_memory(a, b)), np.ones(4)
    assert [shares(x[:2], x[2:]), shares(x[:2], x[1:3]), shares(x[2:], x[:2])] == [0, 1, 0]


def test_a_short_last_block_is_right_without_checks():
    def f(x):
        start, total = 0, 0.0
        while start < len(x):
            total += np.sum(np.sin(x[start : start + 3]) * 2 + 1)
            start += 3
        return total

    x = np.arange(200.0)
    np.testing.assert_allclose(zy.jit(f, checks=False)(x), f(x))


def test_an_array_made_from_a_captured_element_takes_writes_and_keeps_its_views():
    captured = np.arange(3.0)

    def f(x):
        square = captured[1].reshape(1, 1)
        row = np.transpose(square)[0]
        row += x[0]
        return square, row

    square, row = zy.jit(f)(np.ones(2))
    assert square[0, 0] == 2 and np.shares_memory(square, row)


@pytest.mark.parametrize("made", [lambda s: s[None, ...], lambda s: s[...], lambda s: s[None]])
def test_so_does_one_made_by_indexing_it(made):
    captured = np.arange(3.0)

    def f(x):
        array = made(captured[1])
        array += x[0]
        return array

    assert zy.jit(f)(np.ones(2)) == 2


def test_constant_results_that_share_memory_do_so_anew_at_each_call():
    def f(x):
        table = np.polynomial.Polynomial([1, 2.0])(np.arange(6.0))
        return table, table[::-2], x

    compiled = zy.jit(f)
    for _ in range(2):
        table, odd, _ = compiled(1.0)
        odd[0] += 1
        np.testing.assert_array_equal(table, [1, 3, 5, 7, 9, 12])
