"""Rules in narrow and mixed dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir.derivatives import both_modes, emit_vjp, inexact, random_like
from support.ir.modules import build, run
from support.ir.op_cases import DRAWN, ELEMENTWISE, Case

from zymase import hlo

pytestmark = pytest.mark.quick_code


BF16 = np.dtype(ml_dtypes.bfloat16)
NARROW = [np.dtype(np.float32), BF16, np.dtype(np.float16)]


def narrowed(case, dtype):
    dtypes = {float: dtype, complex: np.complex64}
    return Case(case.body, [x._replace(dtype=dtypes.get(x.dtype, x.dtype)) for x in case.args])


def assert_keeps_its_width(case):
    """The pass itself verifies the IR and the type of each derivative."""
    derivative = both_modes(case.function, inexact(case.function.arg_types))
    dtypes = {y.dtype for op in derivative.body.walk() for y in op.results}
    assert dtypes.isdisjoint([np.dtype(np.float64), np.dtype(np.complex128)])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_elementwise_rules_keep_their_width(dtype):
    for name, case in ELEMENTWISE.items():
        if name != "convert" and (name != "complex" or dtype == np.float32):
            assert_keeps_its_width(narrowed(case, dtype))


@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=3)
@given(data=st.data())
def test_drawn_rules_keep_their_width(name, data):
    dtype = np.float32 if name == "fft" else data.draw(st.sampled_from(NARROW[::-1]))
    assert_keeps_its_width(narrowed(data.draw(DRAWN[name]), dtype))


def with_result(dtype, emit):
    """The op that `emit` ends with, but with this dtype in its result and its body."""

    def body(*args):
        op = build(emit, *(np.empty(x.shape, x.dtype) for x in args)).body.ops[-1]
        inputs = [
            args[x.block.args.index(x)] if x.op is None else hlo.constant(x.constant)
            for x in op.operands
        ]
        regions = [
            hlo.Region(
                [hlo.TensorType((), np.dtype(dtype))] * 2,
                lambda *xs, name=name: [getattr(hlo, name)(*xs)],
            )
            for name in map(hlo.combiner_of, op.regions)
        ]
        types = [op.result.type._replace(dtype=np.dtype(dtype))]
        return hlo.emit(op.name, inputs, types, op.attrs, regions).result

    return body


ROWS = hlo.ScatterDims((1, 2), (0,), (), (), (0,), 1)
MIXED = {
    "dot_general": hlo.matmul,
    "convolution": lambda x, y: hlo.convolution(x, y, hlo.ConvDims.channels_last(1)),
    "sum": lambda x, y: hlo.reduce_sum(x, [1]),
    "maximum": lambda x, y: hlo.reduce_max(x, [1]),
    "product": lambda x, y: hlo.reduce_prod(x, [1]),
    "window": lambda x, y: hlo.reduce_window(
        [x], [0], lambda a, b: [a + b], window_dimensions=(1, 2, 1)
    ),
    "scatter": lambda x, y: hlo.scatter(x, hlo.constant([1, 1, 0]), y, ROWS, hlo.add),
}


@pytest.mark.parametrize("name", MIXED)
def test_a_result_may_be_wider_than_its_operands(name):
    rng = np.random.default_rng(0)
    args = [*rng.normal(size=(2, 3, 3, 3)).astype(np.float32)]
    mixed = build(with_result(np.float64, MIXED[name]), *args)
    explicit = build(lambda *xs: MIXED[name](*(hlo.convert(x, float) for x in xs)), *args)
    seeds = [random_like(rng, x) for x in [*args, *mixed.result_types]]
    found, expected = (run(both_modes(f, [True, True]), *args, *seeds) for f in (mixed, explicit))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)


def gradient(body, x):
    function = build(body, x)
    ones = np.ones(*function.result_types[0][:2])
    return run(build(lambda x, ct: emit_vjp(function, [x], [True], [ct])[1], x, ones), x, ones)[0]


def test_bfloat16_sums_and_counts_go_past_256():
    assert gradient(lambda x: hlo.broadcast_to(x, (1024,)), np.ones((), BF16)) == 1024
    assert (gradient(lambda x: hlo.reduce_max(x, [0]), np.ones(1024, BF16)) == 1 / 1024).all()


def test_a_maximum_in_a_dtype_without_infinity():
    x = np.array([1, 3, 2], ml_dtypes.float8_e4m3fn)
    found = gradient(lambda x: hlo.reduce([x], [-448], [0], lambda a, b: [hlo.maximum(a, b)]), x)
    np.testing.assert_array_equal(found.astype(float), [0, 1, 0])
