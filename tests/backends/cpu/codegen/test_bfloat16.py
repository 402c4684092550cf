"""Generated code for bfloat16, beside NumPy's."""

from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import windows

import zymase as zy
from zymase import nn
from zymase.backends.geometry import Slide
from zymase.runtime import native

pytestmark = pytest.mark.cpu_only
EVERY = np.arange(2**16, dtype=np.uint16).view(bfloat16)
rng = np.random.default_rng(0)


def generated(f, *args):
    compiled = zy.compile(f)
    found = compiled(*args)
    assert compiled._specializations[0].program.is_direct
    return found


def test_each_op_rounds_as_numpy_does():
    def f(x, y):
        total = x.copy()
        for i in range(30):
            total[i::30] += y[i::30]
        return x * y + x, x / y, np.where(x < y, -x, np.sqrt(y)), total, x.astype(float)

    other = rng.permutation(EVERY)
    with np.errstate(all="ignore"):
        for found, wish in zip(generated(f, EVERY, other), f(EVERY, other), strict=True):
            assert found.dtype == wish.dtype
            np.testing.assert_array_equal(found.astype(float), wish.astype(float))


def test_floats_round_to_the_nearest():
    x = rng.integers(2**32, size=50_000, dtype=np.uint32)
    x = np.concatenate([x, x >> 15 << 15]).view(np.float32)
    with np.errstate(all="ignore"):
        found = generated(lambda x: x.astype(bfloat16), x)
        np.testing.assert_array_equal(found.astype("f"), x.astype(bfloat16).astype("f"))


@pytest.fixture(params=["as it is", "without bfloat16"])
def processor(request):
    host = native.host_processor()
    if request.param != "as it is":
        host = host._replace(features=host.features.replace("+avx512bf16", "-avx512bf16"))
    with mock.patch.object(native, "host_processor", lambda: host):
        yield


def integers(*shape):
    return rng.integers(-3, 4, shape).astype(bfloat16)


@pytest.mark.parametrize("sizes", [(37, 300, 70), (37, 31, 20), (1, 64, 50), (9, 4, 9)])
def test_a_product_rounds_once(processor, sizes):
    a, b = integers(*sizes[:2]), integers(*sizes[1:])
    a[0, 1] = np.inf
    with np.errstate(invalid="ignore"):
        wish = (a.astype(float) @ b.astype(float)).astype(bfloat16).astype(float)
    found = generated(lambda a, b: nn.conv(a[None], b[None])[0], a, b)
    np.testing.assert_array_equal(found.astype(float), wish)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(6, 20, 1), (3, 20, 1), (32, 2, 1), (2, 3, 4)]
)
def test_a_convolution_rounds_once(processor, inputs, outputs, groups):
    x, w = integers(3, 9, 10, inputs * groups), integers(3, 3, inputs, outputs * groups)
    found = generated(lambda x, w: nn.conv(x, w, padding=1, groups=groups), x, w)
    wish = windows.convolve(x.astype(float), w.astype(float), (Slide(3, 1, (1, 1)),) * 2, groups)
    np.testing.assert_array_equal(found.astype(float), wish.astype(bfloat16).astype(float))
