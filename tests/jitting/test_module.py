import copy
import os
import pickle

import numpy as np
import pytest
from support.ir.texts import SQUARE, call, function, main, nested_cases, one_op

import zymase as zy
from zymase.hlo.formats.reader import MAX_NESTING

pytestmark = pytest.mark.quick_code


X = np.array([0.5, -1.0, 2.0])
PRODUCT = one_op("stablehlo.multiply", [X, X], [X])
ROUND_TRIPS = {
    "text": lambda m: zy.Module.parse(str(m)),
    "artifact": lambda m: zy.Module.parse(bytearray(m.serialize())),
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
}


def test_one_result_is_bare_and_several_are_a_tuple():
    np.testing.assert_array_equal(zy.Module.parse(PRODUCT)(X, X), X * X, strict=True)
    barrier = zy.Module.parse(one_op("stablehlo.optimization_barrier", [X, X], [X, X]))
    results = barrier(X, -X)
    assert isinstance(results, tuple)
    np.testing.assert_array_equal(results, [X, -X])
    assert not np.shares_memory(results[0], X)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((X,), "takes 2 arrays, not 1"),
        ((X, X[:2]), r"argument 1 .* float64\[3\], not float64\[2\]"),
        ((X.astype("float32"), X), r"argument 0 .* not float32\[3\]"),
        ((X, X.view("int64")), "not int64"),
        ((X, 2.0), r"not float64\[\]"),
        ((X, None), "argument 1 .* not a NoneType"),
        ((X, {"w": X}), "argument 1 .* not a dict"),
    ],
)
def test_wrong_arguments(args, message):
    with pytest.raises(zy.Error, match=f"{message}.*\n.*test_module.py"):
        zy.Module.parse(PRODUCT)(*args)


def test_parse_points_a_path_to_load(tmp_path):
    path = tmp_path / "product.mlir"
    path.write_text(PRODUCT)
    for given in (path, str(path)):
        with pytest.raises(TypeError, match=r"Module\.load"):
            zy.Module.parse(given)
    assert repr(zy.Module.load(path)) == "<Module (float64[3], float64[3]) -> (float64[3])>"


def test_transforms_nest_on_a_parsed_module():
    module = zy.Module.parse(main(SQUARE))
    assert zy.grad(zy.grad(lambda x: module(module(x))))(2.0) == 48
    assert zy.Module.parse(str(zy.jit(zy.grad(module)).lower(np.float64(1))))(3.0) == 6
    np.testing.assert_array_equal(zy.vmap(zy.grad(module))(X), 2 * X)
    assert copy.deepcopy({"m": module})["m"](3) == 9


def test_another_module_in_the_same_place_takes_effect():
    held = [zy.Module.parse(main(SQUARE))]
    compiled = zy.jit(lambda x: held[0](x))
    assert compiled(3.0) == 9
    held[0] = zy.Module.parse(main("%y = stablehlo.negate %x : tensor<f64>"))
    assert compiled(3.0) == -3


def test_a_module_at_the_nesting_limit_differentiates():
    assert zy.grad(zy.Module.parse(nested_cases(MAX_NESTING - 1)))(3.0) == 6
    chain = [function(f"f{i}", call(f"f{i + 1}")) for i in range(MAX_NESTING - 2)]
    text = main(call("f0")) + "".join(chain) + function(f"f{len(chain)}", SQUARE)
    assert zy.grad(zy.Module.parse(text))(3.0) == 6


def test_an_unknown_custom_call_stops_only_a_derivative_that_reaches_it():
    a = np.array([[2.0, 1.0], [1.0, 3.0]])
    packed, taus = np.linalg.qr(a, "raw")
    module = zy.Module.parse(
        one_op("stablehlo.custom_call", [a], [a, taus], 'call_target_name = "Qr"')
    )
    np.testing.assert_allclose(module(a)[0], packed.T)
    np.testing.assert_allclose(zy.grad(lambda w: (w * module(a)[0]).sum())(a), packed.T)
    with pytest.raises(zy.UnsupportedError, match=r"@Qr.*\n.*<module>:2"):
        zy.grad(lambda w: module(w)[0].sum())(a)


def test_communication_runs_only_without_a_partner():
    def permute(pairs):
        attribute = f"source_target_pairs = dense<{pairs}> : tensor<1x2xi64>"
        return zy.Module.parse(one_op("stablehlo.collective_permute", [X], [X], attribute))

    np.testing.assert_array_equal(permute([[0, 0]])(X), X)
    infeed = main(
        "%t = stablehlo.after_all : !stablehlo.token",
        '%y, %u = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<f64>, !stablehlo.token)',
    )
    for module, argument in ((permute([[0, 1]]), X), (zy.Module.parse(infeed), 1.0)):
        with pytest.raises(zy.UnsupportedError, match="runs alone"):
            module(argument)


@pytest.mark.parametrize("form", ROUND_TRIPS)
def test_derivative_rules_survive(form):
    erf = zy.Module.parse(one_op("chlo.erf", [X], [X]))

    def f(x):
        far_out = erf(x + 7)  # The polynomial that stands for erf is flat here, and erf is not.
        return np.sum(far_out) + np.sum(zy.stop_gradient(x) ** 2)

    module = ROUND_TRIPS[form](zy.jit(f).lower(X))
    np.testing.assert_allclose(module(X), 3 + X @ X)
    np.testing.assert_allclose(zy.grad(module)(X), 2 / np.sqrt(np.pi) * np.exp(-((X + 7) ** 2)))


@pytest.mark.parametrize("form", ROUND_TRIPS)
def test_custom_rules_survive(form):
    steep, clipped = zy.custom_jvp(lambda x: x), zy.custom_vjp(lambda x: x)
    steep.defjvp(lambda primals, tangents: (steep(*primals), 5 * tangents[0]))
    clipped.defvjp(lambda x: (x, x), lambda x, ct: (ct * np.minimum(x, 1),))
    module = zy.jit(lambda x: np.sum(zy.checkpoint(steep)(x) + clipped(x))).lower(X)
    for _ in range(2):
        module = ROUND_TRIPS[form](module)
    np.testing.assert_array_equal(zy.grad(module)(X), [5.5, 4, 6])


def test_save_replaces_a_file_whole_or_not_at_all(tmp_path, monkeypatch):
    path = tmp_path / "m.mlirbc"
    zy.Module.parse(main(SQUARE)).save(path)
    assert path.read_bytes().startswith(b"ML\xefR\rStableHLO_v1.15.0")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*m\.mlirbc"):
        zy.Module.parse(PRODUCT).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert zy.Module.load(path)(3.0) == 9


def test_a_callback_runs_but_cannot_be_saved(tmp_path):
    module = zy.jit(lambda x: zy.callback(np.sort, x, x)).lower(X)
    np.testing.assert_array_equal(module(X), np.sort(X))
    with pytest.raises(zy.ModuleError, match="cannot be saved"):
        module.save(tmp_path / "m.mlirbc")
    assert not list(tmp_path.iterdir())
