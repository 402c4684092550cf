import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import windows

import zymase as zy
from zymase import nn
from zymase.backends.geometry import FIXED, Slide
from zymase.testing import check_grads

POOLS = [nn.max_pool, nn.avg_pool]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


@st.composite
def convolutions(draw):
    """Images, a kernel, the window, and the options that give `conv` that window."""
    space, window = zip(*draw(st.lists(windows.axes(), min_size=1, max_size=3)), strict=True)
    space = [n * slide.base_dilation for n, slide in zip(space, window, strict=True)]
    window = [slide._replace(base_dilation=1) for slide in window]
    groups, inputs, outputs = (draw(st.integers(1, 2)) for _ in range(3))
    sizes, stride, padding, _, dilation = zip(*window, strict=True)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (
        normal(2, *space, inputs * groups),
        normal(*sizes, inputs, outputs * groups),
        window,
        options,
    )


@given(convolutions())
def test_conv_is_a_direct_loop(case):
    x, w, window, options = case
    expected = windows.convolve(x, w, window, options["groups"])
    np.testing.assert_allclose(nn.conv(x, w, **options), expected, atol=1e-12, strict=True)


@given(convolutions())
def test_conv_transpose_is_the_adjoint(case):
    x, w, window, options = case
    x, w = x * (1 + 2j), w + 1j * w[::-1]
    image = windows.convolve(x, w, window, options["groups"])
    y = normal(*image.shape) + 1j
    lengths = zip(x.shape[1:], window, strict=False)
    unreached = [(n + sum(slide.padding) - slide.span) % slide.stride for n, slide in lengths]
    back = nn.conv_transpose(y, w, **options, output_padding=unreached)
    assert back.shape == x.shape
    np.testing.assert_allclose(np.vdot(back, x), np.vdot(y, image), atol=1e-10)


@given(convolutions())
def test_pools_are_direct_loops(case):
    x, w, window, options = case
    window = (FIXED, *(slide._replace(dilation=1) for slide in window), FIXED)
    arguments = w.shape[:-2], options["stride"], options["padding"]
    maxima, means = zy.jit(lambda x: [pool(x, *arguments) for pool in POOLS])(x)
    np.testing.assert_array_equal(maxima, windows.pool(x, window, np.maximum, -np.inf), strict=True)
    np.testing.assert_allclose(means * w[..., 0, 0].size, windows.pool(x, window, np.add, 0))


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [
        ("valid", [(0, 0), (0, 0)]),
        ("same", [(0, 1), (2, 2)]),
        (1, [(1, 1), (1, 1)]),
        ((2, 0), [(2, 2), (0, 0)]),
        ([1, (0, 2)], [(1, 1), (0, 2)]),
        (np.array([[1, 0], [3, 2]]), [(1, 0), (3, 2)]),
    ],
)
def test_spellings_of_padding(padding, pairs):
    x, w = normal(1, 8, 7, 2), normal(3, 3, 2, 1)
    expected = windows.convolve(x, w, [Slide(3, 2, pairs[0]), Slide(3, 2, pairs[1], 1, 2)])
    np.testing.assert_allclose(nn.conv(x, w, 2, padding, (1, 2)), expected, strict=True)


@pytest.mark.parametrize(("size", "stride"), [(4, 2), (3, 2), (2, 3)])
def test_conv_transpose_with_same_padding_multiplies_the_size_by_the_stride(size, stride):
    x, w, y = normal(1, 5 * stride, 2), normal(size, 2, 3), normal(1, 5, 3)
    expected = zy.grad(lambda x: np.sum(nn.conv(x, w, stride, "same") * y))(x)
    np.testing.assert_allclose(nn.conv_transpose(y, w, stride, "same"), expected, strict=True)


def test_a_pool_steps_by_its_window():
    x = np.arange(20).reshape(1, 4, 5, 1)
    maxima, means = (pool(x, 2)[0, ..., 0] for pool in POOLS)
    np.testing.assert_array_equal(maxima, np.array([[6, 8], [16, 18]]), strict=True)
    np.testing.assert_array_equal(means, np.array([[3.0, 5], [13, 15]]), strict=True)


@pytest.mark.parametrize(
    ("x", "w", "convolved", "averaged"),
    [
        (np.float32, np.float64, np.float64, np.float32),
        (np.uint8, np.float32, np.float32, np.float64),
        (np.int8, np.int32, np.int32, np.float64),
        (bool, np.float16, np.float16, np.float64),
        (ml_dtypes.bfloat16,) * 4,
    ],
)
def test_dtypes(x, w, convolved, averaged):
    x, w = np.array([1, 0, 1, 1], x).reshape(1, 4, 1), np.array([2, 3], w).reshape(2, 1, 1)
    found = zy.jit(lambda x, w: [nn.conv(x, w), *(pool(x, 2, 2, 1) for pool in POOLS)])(x, w)
    expected = [([2, 3, 5], convolved), ([1, 1, 1], x.dtype), ([0.5] * 3, averaged)]
    for result, (values, dtype) in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result.ravel(), np.array(values, dtype), strict=True)


def test_an_average_does_not_overflow_on_the_way():
    for x in (np.full((1, 4, 1), 100, np.int8), np.full((1, 4, 1), 60000, np.float16)):
        assert nn.avg_pool(x, 4).item() == x.item(0)


def test_an_empty_batch():
    x, w = np.ones((0, 6, 6, 2)), np.ones((3, 3, 2, 4))
    assert nn.max_pool(nn.conv(x, w), 2).shape == (0, 2, 2, 4)
    np.testing.assert_array_equal(zy.grad(lambda w: nn.conv(x, w).sum())(w), 0 * w)


def test_a_result_is_the_kind_of_array_that_came_in():
    x, w = normal(1, 6, 2), normal(3, 2, 2)
    plain, on_device = nn.conv(x, w), nn.conv(zy.to_device(x), w)
    assert type(plain) is np.ndarray and plain.flags.writeable
    assert type(on_device) is zy.DeviceArray
    np.testing.assert_array_equal(zy.to_host(on_device), plain)


def test_options_may_change_from_call_to_call():
    x, w = normal(1, 12, 1), normal(2, 1, 1)
    compiled = zy.jit(lambda x, stride: nn.conv(x, w, stride))
    for stride in (1, 2, 3, np.int64(4)):
        expected = windows.convolve(x, w, [Slide(2, stride)])
        np.testing.assert_allclose(nn.conv(x, w, stride), expected)
        np.testing.assert_allclose(compiled(x, stride), expected)


def test_gradients_of_convolutions():
    options = {"stride": (2, 1), "padding": "same", "dilation": (1, 2), "groups": 2}

    def there_and_back(x, w):
        return nn.conv_transpose(np.tanh(nn.conv(x, w, **options)), w, **options)

    check_grads(there_and_back, (normal(2, 4, 5, 4), normal(3, 2, 2, 6)))


@pytest.mark.parametrize("pool", POOLS)
def test_gradients_of_pools(pool):
    check_grads(lambda x: pool(np.sin(x), (3, 2), (2, 1), 1) ** 2, (normal(1, 5, 4, 2),))


@pytest.mark.parametrize("channels", [1, 512])
def test_a_window_credits_its_first_maximum_and_never_its_padding(channels):
    x = np.array([[-5.0, -1, -4, -3, -2], [3, 3, 3, 3, 3]])[..., None].repeat(channels, -1)
    gradient = zy.grad(lambda x: np.sum(nn.max_pool(x, 3, 2, 1) ** 2))(x)
    np.testing.assert_array_equal(gradient[..., -1], [[0, -4, 0, 0, -4], [6, 6, 0, 6, 0]])


X, W = np.ones((1, 5, 5, 4)), np.ones((3, 3, 4, 6))


@pytest.mark.parametrize("wrap", [lambda f: f, zy.jit], ids=["plain", "compiled"])
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.conv(X[0, 0], W), ValueError, "1 to 3 spatial axes"),
        (lambda: nn.conv(X, W[0]), ValueError, "2 window axes"),
        (lambda: nn.conv(X, W[:0]), ValueError, "not empty"),
        (lambda: nn.conv(X[..., :3], W), ValueError, "x has 3 channels"),
        (lambda: nn.conv(X, W, groups=2), ValueError, "takes 8 with groups=2"),
        (lambda: nn.conv(X, W[:, :, :1], groups=4), ValueError, "must divide"),
        (lambda: nn.conv(X, W, groups=0), ValueError, "groups must be at least 1"),
        (lambda: nn.conv(X, W, stride=0), ValueError, "stride must be at least 1"),
        (lambda: nn.conv(X, W, stride=1.5), TypeError, "stride takes ints, not 1.5"),
        (lambda: nn.conv(X, W, stride=(1, 1, 1)), ValueError, "each of 2 spatial axes"),
        (lambda: nn.conv(X, W, dilation=3), ValueError, r"spans \(7, 7\) does not fit"),
        (lambda: nn.conv(X, W, padding="full"), ValueError, "padding must be"),
        (lambda: nn.conv(X, W, padding=[(1, 1, 1), 0]), ValueError, "padding must be"),
        (lambda: nn.conv(X, W, padding=None), TypeError, "padding takes ints"),
        (lambda: nn.conv(X > 0, W > 0), TypeError, "bool"),
        (lambda: nn.conv_transpose(X, W), ValueError, "needs 6"),
        (lambda: nn.conv_transpose(X, W[..., :4], padding=4), ValueError, "no result"),
        (lambda: nn.conv_transpose(X, W[..., :4], output_padding=1), ValueError, "less than"),
        (lambda: nn.max_pool(X, 6), ValueError, "does not fit"),
        (lambda: nn.max_pool(X * 1j, 2), TypeError, "no maximum"),
        (lambda: nn.avg_pool(X, (2, 0)), ValueError, "window must be at least 1"),
    ],
)
def test_bad_input_is_explained_at_the_users_line(wrap, call, error, words):
    with pytest.raises(error, match=words) as caught:
        wrap(call)()
    assert f"test_windows.py:{call.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_values_and_gradients_are_pytorchs(rank):
    """At a size where the lowering rewrites the ops."""
    import torch

    def ours(x, w, v):
        x = nn.max_pool(nn.conv(x, w, 1, 2, 2), 3, 2, 1)
        x = nn.conv_transpose(x, v, 2, 1, groups=4, output_padding=1)
        return np.sum(np.sin(nn.avg_pool(x, 3, 2, 1)))

    def theirs(x, w, v):
        conv, transposed, largest, mean = (
            getattr(torch.nn.functional, f"{name}{rank}d")
            for name in ("conv", "conv_transpose", "max_pool", "avg_pool")
        )
        w, v = (kernel.permute(-1, -2, *range(rank)) for kernel in (w, v))
        x = largest(conv(x.movedim(-1, 1), w, None, 1, 2, 2), 3, 2, 1)
        return mean(transposed(x, v, None, 2, 1, 1, groups=4), 3, 2, 1).sin().sum()

    space, window = {1: (2001,), 2: (40, 37), 3: (12, 11, 10)}[rank], (3,) * rank
    arrays = normal(4, *space, 1), normal(*window, 1, 4), normal(*window, 2, 4)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    expected.backward()
    value, gradients = zy.value_and_grad(ours, (0, 1, 2))(*arrays)
    np.testing.assert_allclose(value, expected.item(), rtol=1e-9)
    for gradient, tensor in zip(gradients, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad.numpy(), rtol=1e-8, atol=1e-9)
