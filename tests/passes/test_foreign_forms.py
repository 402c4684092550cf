"""Modules that the specification allows, but that neither zymase nor JAX would write."""

import ml_dtypes
import numpy as np
import pytest
from support.ir.texts import function, main, one_op, spelled

import zymase as zy

X = np.array([0.9, -0.4, 0.3, 1.7])
F, VECTOR = "tensor<f64>", spelled(X)


def body(*lines, result=F):
    return f"({{ ^bb0(%a: {F}, %b: {F}):\n{chr(10).join(lines)}\nstablehlo.return %r : {result} }})"


def combining(op):
    return body(f"%r = stablehlo.{op} %a, %b : {F}")


def assert_computes(text, reference, *args):
    module = zy.Module.parse(text)
    np.testing.assert_allclose(module(*args), reference(*args), 1e-13)
    zy.testing.check_grads(module, args, order=1)


def test_a_comparator_reads_an_outer_value():
    nearer = body(
        f"%u = stablehlo.subtract %a, %pivot : {F}",
        f"%v = stablehlo.subtract %b, %pivot : {F}",
        f"%s = stablehlo.abs %u : {F}",
        f"%t = stablehlo.abs %v : {F}",
        f"%r = stablehlo.compare LT, %s, %t : ({F}, {F}) -> tensor<i1>",
        result="tensor<i1>",
    )
    text = f"""func.func @main(%x: {VECTOR}, %pivot: {F}) -> {VECTOR} {{
      %y = "stablehlo.sort"(%x) {nearer} {{dimension = 0}} : ({VECTOR}) -> {VECTOR}
      return %y : {VECTOR} }}"""
    assert_computes(text, lambda x, pivot: x[np.argsort(abs(x - pivot))], X, np.float64(0.7))


WEIGHTED = {
    "outer value": f"%q = stablehlo.multiply %p, %w : {F}",
    "loop": f"""%half = stablehlo.constant dense<0.5> : {F}
        %true = stablehlo.constant dense<true> : tensor<i1>
        %go, %q = stablehlo.while(%i = %true, %v = %p) : tensor<i1>, {F}
        cond {{ stablehlo.return %i : tensor<i1> }} do {{
          %stop = stablehlo.not %i : tensor<i1>
          %halved = stablehlo.multiply %v, %half : {F}
          stablehlo.return %stop, %halved : tensor<i1>, {F} }}""",
}


def with_fold(weighted, op, operands, result, attributes):
    """The op folds with a + b + w a b, which is associative and has the identity 0."""
    fold = body(
        f"%p = stablehlo.multiply %a, %b : {F}",
        WEIGHTED[weighted],
        f"%s = stablehlo.add %a, %b : {F}",
        f"%r = stablehlo.add %s, %q : {F}",
    )
    types = {"%x": VECTOR, "%zero": F, "%at": "tensor<4x1xi32>"}
    given = ", ".join(types[name] for name in operands.split(", "))
    return f"""func.func @main(%x: {VECTOR}, %w: {F}) -> {result} {{
      %zero = stablehlo.constant dense<0.0> : {F}
      %at = stablehlo.constant dense<[[1], [1], [3], [0]]> : tensor<4x1xi32>
      %y = "stablehlo.{op}"({operands}) {fold} {{{attributes}}} : ({given}) -> {result}
      return %y : {result} }}"""


def folded(w, *groups):
    return np.squeeze([(np.prod(1 + w * group) - 1) / w for group in groups])


SCATTER = """scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
    scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"""
WINDOW = "window_dimensions = array<i64: 3>"
FOLDING = {
    "reduce": ("%x, %zero", F, "dimensions = array<i64: 0>", [[0, 1, 2, 3]]),
    "reduce_window": ("%x, %zero", "tensor<2xf64>", WINDOW, [[0, 1, 2], [1, 2, 3]]),
    "scatter": ("%x, %at, %x", VECTOR, SCATTER, [[0, 3], [1, 0, 1], [2], [3, 2]]),
    "map": ("%x, %x", VECTOR, "dimensions = array<i64: 0>", [[i, i] for i in range(4)]),
}


@pytest.mark.parametrize("op", FOLDING)
@pytest.mark.parametrize("weighted", WEIGHTED)
def test_a_body_that_xla_cannot_compile(op, weighted):
    *form, groups = FOLDING[op]
    text = with_fold(weighted, op, *form)
    assert_computes(text, lambda x, w: folded(0.5, *(x[g] for g in groups)), X, np.float64(0.5))


@pytest.mark.parametrize(
    ("op", "ufunc", "size"),
    [
        ("add", np.add, 1),
        ("add", np.add, 100),
        ("multiply", np.multiply, 0),
        ("maximum", np.maximum, 1),
    ],
)
def test_the_initial_value_of_a_reduce_takes_part_once(op, ufunc, size):
    x, start = np.linspace(0, 1, size), np.float64(2.5)
    text = one_op(
        "stablehlo.reduce", [x, start], [start], "dimensions = array<i64: 0>", (), combining(op)
    )
    assert_computes(text, lambda x, start: ufunc.reduce(x, initial=start), x, start)


@pytest.mark.parametrize(
    ("element", "stored"),
    [
        ("i4", [-8, 7, 0, -1]),
        ("ui4", [15, 8, 0, 1]),
        ("i2", -2),
        ("ui2", [3, 2, 0, 1]),
        ("f4E2M1FN", [-6.0, 0.5, 0.0, 1.5]),
        ("f8E8M0FNU", [0.25, 1.0, 2.0, 64.0]),
    ],
)
@pytest.mark.parametrize("copies", [1, 30])  # MLIR prints over 100 elements in hexadecimal.
def test_weights_in_a_narrow_type(element, stored, copies):
    x, narrow = np.tile(X, copies), f"tensor<{4 * copies}x{element}>"
    stored = stored * copies if isinstance(stored, list) else stored
    text = main(
        f"%c = stablehlo.constant dense<{stored}> : {narrow}",
        f"%w = stablehlo.convert %c : ({narrow}) -> {spelled(x)}",
        f"%y = stablehlo.multiply %w, %x : {spelled(x)}",
        tensor=spelled(x),
    )
    module = zy.Module.parse(zy.Module.parse(text).serialize())
    np.testing.assert_array_equal(zy.grad(lambda x: module(x).sum())(x), 0 * x + stored)


@pytest.mark.parametrize("name", ["e3m4", "e4m3", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz"])
def test_every_8_bit_float_goes_in_and_out(name):
    x = X.astype(getattr(ml_dtypes, f"float8_{name}"))
    module = zy.Module.parse(one_op("stablehlo.negate", [x], [x]))
    np.testing.assert_array_equal(module(x), -x, strict=True)


Z = X + 1j * X[::-1]


def comparing(direction, *lines):
    comparison = f"%r = stablehlo.compare {direction}, %a, %b : ({F}, {F}) -> tensor<i1>"
    return body(*lines, comparison, result="tensor<i1>")


def test_complex_cube_root_and_clamp():
    assert_computes(one_op("stablehlo.cbrt", [Z], [Z]), lambda z: z ** (1 / 3), Z)
    low, high = np.complex128(1j), np.complex128(1)
    text = one_op("stablehlo.clamp", [low, Z, high], [Z])
    assert_computes(text, lambda low, z, high: np.clip(z, low, high), low, Z, high)


def test_negative_powers_of_integers():
    base, exponent = np.array([-1, -1, 1, 2, -1, -2]), np.array([-3, -2, -5, -1, 3, 3])
    module = zy.Module.parse(one_op("stablehlo.power", [base, base], [base]))
    assert module(base, exponent).tolist() == [-1, 1, 1, 0, -1, -8]


@pytest.mark.parametrize("direction", ["GE", "NE"])
def test_a_comparator_that_is_no_strict_order_gives_a_permutation(direction):
    x = np.arange(60.0) % 3 if direction == "NE" else np.ones(60)
    module = zy.Module.parse(one_op("stablehlo.sort", [x], [x], region=comparing(direction)))
    assert sorted(module(x)) == sorted(x)


LOOP = f"%p = stablehlo.abs %a : {F}\n{WEIGHTED['loop']}"
TOO_LONG = "fft_type = #stablehlo<fft_type FFT>, fft_length = array<i64: 9>"


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (("stablehlo.remainder", [Z, Z], [Z]), "of complex"),
        (("stablehlo.fft", [Z], [Z], TOO_LONG), "not that of its last axes"),
        (("stablehlo.bitcast_convert", [np.uint8(3)], [np.ones(8, bool)]), "packs bools"),
        (("stablehlo.sort", [X], [X], "", (), comparing("LT", LOOP)), "cannot compile"),
    ],
)
def test_what_xla_would_crash_on_is_refused(case, problem):
    with pytest.raises(zy.ModuleError, match=f"{problem}.*\n.*<module>:2"):
        zy.Module.parse(one_op(*case))


def test_notes_of_other_tools_are_passed_over():
    notes = 'a.b = dense<(1.0, 2.0)> : tensor<complex<f32>>, mhlo.frontend_attributes = {c = "d"}'
    attributes = '{z = dense<(0.0, 1.0)> : tensor<complex<f64>>, label = "zymase.rule.0"}'
    text = main(
        f'%t = stablehlo.composite "their.op" %x {{decomposition = @f,'
        f" composite_attributes = {attributes}}} : ({F}) -> {F}",
        f"%y = stablehlo.sine %t {{{notes}}} : {F}",
    ) + function("f", f"%y = stablehlo.multiply %x, %x : {F}")
    assert_computes(text, lambda x: np.sin(x * x), np.float64(0.7))
    assert zy.Module.parse(zy.Module.parse(text).serialize())(0.0) == 0
