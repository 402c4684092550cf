import numpy as np
import pytest
import scipy.special
from support.ir.modules import run
from support.ir.texts import main, one_op

from zymase import hlo
from zymase.errors import ModuleError
from zymase.passes.normalize import REWRITTEN, normalize

RNG = np.random.default_rng(0)
A, B, V = RNG.normal(size=(2, 3)), RNG.normal(size=(3, 4)), RNG.normal(size=3)
CUBE, STACK = RNG.normal(size=(3, 3, 2)), RNG.normal(size=(2, 3, 4))
ROWS = RNG.normal(size=(5, 3))
PICKS = np.array([[2, 0], [1, 1]], np.int32)


def ints(*numbers):
    return np.array(numbers)


def ragged(batch, contracting, dimension, group):
    return f"""ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_batching_dimensions = {batch},
        rhs_batching_dimensions = {batch}, lhs_contracting_dimensions = [{contracting[0]}],
        rhs_contracting_dimensions = [{contracting[1]}], lhs_ragged_dimensions = [{dimension}],
        rhs_group_dimensions = {group}>"""


RUNNING_SUM = """({ ^bb0(%a: tensor<2xf64>, %b: tensor<2xf64>):
    %s = stablehlo.add %a, %b : tensor<2xf64>
    stablehlo.return %s, %s : tensor<2xf64>, tensor<2xf64> })"""
SUM = """({ ^bb0(%a: tensor<f64>, %b: tensor<f64>):
    %s = stablehlo.add %a, %b : tensor<f64>
    stablehlo.return %s : tensor<f64> })"""
SEGMENTS = "operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>"
CONVOLUTION = """dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>,
    feature_group_count = 1, batch_group_count = 1"""
GATHER = """dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
    start_index_map = [0], index_vector_dim = 1>"""

# The op, its arguments, the results that NumPy gives, its attributes and its constant operands.
CASES = [
    (
        "chlo.constant_like",
        [V + 0j],
        [np.full(3, 0.1 - 2j)],
        "value = #complex.number<:f64 0.1, -2.0>",
    ),
    (
        "stablehlo.reduce",
        [np.float32([1e8, 1])],
        [np.float64(1e8 + 1)],
        "dimensions = array<i64: 0>",
        [np.float32(0)],
        SUM,
    ),
    ("stablehlo.dot", [A, B], [A @ B]),
    ("stablehlo.dot", [V, V], [V @ V]),
    (
        "stablehlo.einsum",
        [A, STACK],
        [np.einsum("ab,abc->ca", A, STACK)],
        'einsum_config = "ab,abc->ca"',
    ),
    (
        "stablehlo.einsum",
        [STACK, B],
        [np.einsum("...c,bd->...", STACK, B)],
        'einsum_config = "...c,bd->..."',
    ),
    ("stablehlo.unary_einsum", [CUBE], [np.einsum("aab->ba", CUBE)], 'einsum_config = "aab->ba"'),
    ("stablehlo.broadcast", [V], [np.stack([V, V])], "broadcast_sizes = array<i64: 2>"),
    ("stablehlo.torch_index_select", [STACK, PICKS], [STACK[:, PICKS]], "dim = 1, batch_dims = 0"),
    (
        "stablehlo.torch_index_select",
        [A, PICKS],
        [np.take_along_axis(A, PICKS, 1)],
        "dim = 1, batch_dims = 1",
    ),
    ("stablehlo.get_dimension_size", [A], [np.int32(3)], "dimension = 1"),
    ("stablehlo.set_dimension_size", [A], [A], "dimension = 1", [np.int32(3)]),
    ("stablehlo.dynamic_reshape", [A], [A.reshape(3, 2)], "", [ints(3, 2)]),
    ("stablehlo.dynamic_iota", [], [np.arange(3.0)], "iota_dimension = 0", [ints(3)]),
    (
        "stablehlo.dynamic_broadcast_in_dim",
        [V],
        [np.stack([V, V], 1)],
        "broadcast_dimensions = array<i64: 0>",
        [ints(3, 2)],
    ),
    (
        "stablehlo.dynamic_pad",
        [V, np.float64(7)],
        [np.insert(V, [0, 1, 2], 7)],
        "",
        [ints(1), ints(0), ints(1)],
    ),
    ("stablehlo.dynamic_gather", [B, ints(2, 0)], [B[[2, 0], :2]], GATHER, [ints(1, 2)]),
    (
        "stablehlo.dynamic_conv",
        [V[None, None], np.ones((1, 1, 2))],
        [np.convolve(V, [1, 1])[None, None, :3]],
        CONVOLUTION,
        [ints([1, 0])],
    ),
    ("stablehlo.real_dynamic_slice", [B, ints(1, 1), ints(3, 4)], [B[1:, 1::2]], "", [ints(1, 2)]),
    ("chlo.broadcast_subtract", [A, V], [A - V]),
    ("chlo.broadcast_multiply", [V, B], [V[:, None] * B], "broadcast_dimensions = array<i64: 0>"),
    (
        "chlo.broadcast_compare",
        [A, V],
        [A < V],
        "comparison_direction = #chlo<comparison_direction LT>",
    ),
    ("chlo.broadcast_select", [V > 0, A, np.float64(2)], [np.where(V > 0, A, 2)]),
    ("chlo.broadcast_next_after", [A, V], [np.nextafter(A, V)]),
    ("chlo.constant", [], [np.array([1.0, 2.0])], "value = dense<[1.0, 2.0]> : tensor<2xf64>"),
    ("chlo.constant_like", [A], [np.full_like(A, 0.1)], "value = 0.1 : f64"),
    (
        "chlo.ragged_dot",
        [ROWS, STACK, ints(1, 3)],
        [np.vstack([ROWS[:1] @ STACK[0], ROWS[1:4] @ STACK[1], np.zeros(4)])],
        ragged([], (1, 1), 0, [0]),
    ),
    (
        "chlo.ragged_dot",
        [A, B, ints(2, 1)],
        [np.stack([A[:, :2] @ B[:2], A[:, 2:] @ B[2:]])],
        ragged([], (1, 0), 1, []),
    ),
    (
        "chlo.ragged_dot",
        [A[:, None], STACK, ints(1, 1)],
        [A[:, None] @ STACK],
        ragged([0], (2, 1), 0, []),
    ),
    (
        "chlo.scan",
        [A, np.zeros(2)],
        [A[:, ::-1].cumsum(1)[:, ::-1], A.sum(1)],
        f"dimension = 1, is_reverse = true, {SEGMENTS}",
        [],
        RUNNING_SUM,
    ),
    (
        "stablehlo.custom_call",
        [A],
        [A],
        'call_target_name = "Sharding", mhlo.sharding = "{devices=[2,1]<=[2]}"',
    ),
    ("stablehlo.custom_call", [A], [scipy.special.erf(A)], 'call_target_name = "mhlo.erf"'),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_matches_numpy(case):
    _, operands, expected, *_ = case
    function = normalize(hlo.parse(one_op(*case)))
    assert REWRITTEN.isdisjoint(op.kind for op in function.body.walk())
    for found, wanted in zip(run(function, *operands), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-13, strict=True)


def test_a_shape_may_be_computed_from_constants():
    text = main(
        "%n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xf64>) -> tensor<i32>",
        "%three = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>",
        "%two = stablehlo.constant dense<2> : tensor<1xi32>",
        "%low = stablehlo.subtract %three, %two : tensor<1xi32>",
        "%high = stablehlo.subtract %two, %three : tensor<1xi32>",
        "%none = stablehlo.add %low, %high : tensor<1xi32>",
        "%fill = stablehlo.constant dense<0.0> : tensor<f64>",
        "%y = stablehlo.dynamic_pad %x, %fill, %low, %high, %none : (tensor<3xf64>, tensor<f64>,"
        " tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xf64>",
        tensor="tensor<3xf64>",
    )
    np.testing.assert_array_equal(run(normalize(hlo.parse(text)), V)[0], [0, *V[:2]])


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (
            ("stablehlo.dynamic_gather", [B, ints(2, 0), ints(1, 2)], [A[:, :2]], GATHER),
            "dynamic shape",
        ),
        (("stablehlo.einsum", [A, B], [A @ B], 'einsum_config = "a,bc->ac"'), "does not fit"),
        (
            ("stablehlo.custom_call", [A], [V], 'call_target_name = "SPMDFullToShardShape"'),
            "one shard",
        ),
    ],
)
def test_refusals_name_the_line(case, problem):
    with pytest.raises(ModuleError, match=f"{problem}.*\n.*<module>:2"):
        normalize(hlo.parse(one_op(*case)))
