import numpy as np
import pytest
from support.ir.batching import assert_batches, subsets
from support.ir.modules import build, run

from zymase import hlo
from zymase.passes.batching import batch

pytestmark = pytest.mark.quick_code


RNG = np.random.default_rng(0)
SIZE = 3


def floats(*shape):
    return RNG.normal(size=(SIZE, *shape))


def convolution(**groups):
    dims = hlo.ConvDims(1, 0, (2,), 2, 0, (1,), 2, 1, (0,))
    return lambda x, w: hlo.convolution(x, w, dims, padding=((1, 0),), **groups)


def add(a, b):
    return [a + b]


def scalar_select(pred, x, y):
    return hlo.emit("select", [pred, x, y], [x.type]).result


def unknown_marker(x):
    return hlo.composite("@zymase.test_marker", [x], lambda y: [hlo.reverse(y, [0])])


FAR_STARTS = np.array([-7, 1, 90], np.int8)
CASES = {
    "scalar predicate": (scalar_select, np.array([True, False, True]), floats(3), floats(3)),
    "pad": (lambda x, fill: hlo.pad(x, fill, [2, -1], [0, 1], [1, 1]), floats(2, 3), floats()),
    "clamped slice": (
        lambda x, i, j: hlo.dynamic_slice(x, [i, j], [2, 1]),
        *(floats(4, 200), FAR_STARTS, FAR_STARTS[::-1]),
    ),
    "clamped update": (
        lambda x, update, i: hlo.dynamic_update_slice(x, update, [i]),
        *(floats(5), floats(2), np.array([1, 2**63 + 1, 4], np.uint64)),
    ),
    "plain convolution": (convolution(), floats(2, 2, 5), floats(4, 2, 2)),
    "feature groups": (convolution(feature_group_count=2), floats(4, 2, 5), floats(6, 2, 2)),
    "batch groups": (convolution(batch_group_count=2), floats(2, 4, 5), floats(6, 2, 2)),
    "dot": (
        lambda x, y: hlo.dot_general(x, y, hlo.DotDims((1,), (2,), (0,), (1,))),
        *(floats(2, 4, 5), floats(6, 2, 4)),
    ),
    "initial value": (lambda x, init: hlo.reduce([x], [init], [0], add), floats(4, 2), floats()),
    "marker without a rule": (unknown_marker, floats(4)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_a_loop(name):
    body, *stacks = CASES[name]
    assert_batches(build(body, *[x[0] for x in stacks]), stacks)


def test_no_lanes_give_empty_results():
    for body, *stacks in CASES.values():
        function = build(body, *[x[0] for x in stacks])
        for flags in subsets(len(stacks)):
            batched, _ = batch(function, 0, flags)
            assert batched.result_types[0].shape == (0, *function.result_types[0].shape)


def test_a_result_that_no_batched_argument_reaches_stays_unbatched():
    function = build(lambda x, y: [x * y, y * y], np.ones(2), np.ones(2))
    batched, flags = batch(function, SIZE, [True, False])
    assert flags == [True, False]
    np.testing.assert_array_equal(run(batched, floats(2), np.array([2.0, 3.0]))[1], [4, 9])


@pytest.mark.parametrize("body", [hlo.stop_gradient, unknown_marker])
def test_markers_survive(body):
    function = build(body, np.ones(4))
    batched, _ = batch(function, SIZE, [True])
    assert function.body.ops[0].kind in {op.kind for op in batched.body.walk()}
