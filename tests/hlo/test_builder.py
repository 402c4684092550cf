import numpy as np
import pytest
from support.ir.modules import build, run

from zymase import hlo
from zymase.errors import ModuleError
from zymase.hlo import context


@pytest.mark.parametrize("dtype", hlo.ELEMENT_NAMES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (2, 70)])
@pytest.mark.parametrize("uniform", [False, True])
def test_constants_survive_text(dtype, shape, uniform):
    contents = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape) % 3
    contents = np.asarray(np.ones_like(contents) if uniform else contents)
    contents = np.asarray(contents * (1 + 2j) if dtype.kind == "c" else contents).astype(dtype)
    parsed = hlo.parse(str(build(lambda: hlo.constant(contents))))
    found = parsed.body.results[0].constant
    assert (found.dtype, found.shape) == (dtype, shape)
    assert found.tobytes() == contents.tobytes()


def test_constants_reach_the_device():
    arrays = [np.array([[1, 0, 2]]).astype(dtype) for dtype in hlo.ELEMENT_NAMES]
    results = run(build(lambda: [hlo.constant(a) for a in arrays]))
    assert [(r.dtype, r.tobytes()) for r in results] == [(a.dtype, a.tobytes()) for a in arrays]


def test_a_constant_is_a_copy():
    contents = np.arange(3.0)
    function = build(lambda: hlo.constant(contents))
    contents[:] = 7
    np.testing.assert_array_equal(function.body.results[0].constant, [0, 1, 2])


def _varied_ops(x, w):
    conv = hlo.convolution(x, w, hlo.ConvDims.channels_last(1), padding=((1, 0),))
    doubled = hlo.while_(
        lambda i, y: i < 3, lambda i, y: [i + 1, y + conv], [hlo.constant(0), conv]
    )
    return hlo.reduce_sum(hlo.stop_gradient(doubled[1]), [1])


def test_a_parsed_module_copies_to_the_same_text_in_a_new_context(monkeypatch):
    x, w = np.ones((2, 5, 3)), np.ones((2, 3, 4))
    original = build(_varied_ops, x, w)
    parsed = hlo.parse(str(original))
    monkeypatch.setattr(context, "_current", None)
    copied = build(parsed, x, w)
    assert str(copied) == str(original)
    np.testing.assert_array_equal(run(copied, x, w)[0], np.full((2, 4), 4 * 27.0))


def test_a_closure_takes_outer_values_as_arguments():
    def outer(x):
        closure = hlo.build(lambda y: [x * y], [x.type], closure=True)
        assert closure.captures == [x]
        return closure(x + 1, *closure.captures)

    assert run(build(outer, 3.0), 3.0) == [12.0]


def test_invalid_ir_names_the_stage_and_a_file():
    with pytest.raises(ModuleError, match="the test failed") as caught:
        build(lambda x: hlo.emit("add", [x], [x.type]).result, 1.0)
    path = str(caught.value).split("The module is in ")[1].split(".mlir")[0] + ".mlir"
    with open(path) as file:
        assert "stablehlo.add" in file.read()
