"""Names, paths and messages of the user's stay text: in the IR, in generated code and in files."""

import importlib.util
import types

import numpy as np
import pytest
from support.ir.texts import SQUARE, main

import zymase as zy

X = np.array([1.0, 2.0])
TEXTS = ['a"b\\', "two\nlines\r", "') + 1 #{0}%s", 'x"} loc("y":1:1) //', "模型 نموذج 🙂", "\udcff"]


@pytest.mark.parametrize("text", [*TEXTS, "nul\0", ""], ids=ascii)
def test_names(text):
    def inner(x):
        return x**2

    inner.__name__ = inner.__qualname__ = text.replace("\udcff", "")
    ruled = zy.custom_jvp(inner)
    ruled.defjvp(lambda primals, tangents: (ruled(*primals), 3 * tangents[0]))

    def f(p):
        x = getattr(p[text], text)
        if x[0] < 0:
            raise ValueError(text)
        return np.sum(zy.checkpoint(inner)(x) + ruled(x))

    def holding(x):
        return {text: types.SimpleNamespace(**{text: x})}

    f.__name__ = inner.__name__
    np.testing.assert_array_equal(getattr(zy.grad(f)(holding(X))[text], text), 2 * X + 3)
    with pytest.raises(ValueError) as raised:
        zy.grad(f)(holding(-X))
    assert raised.value.args[0].startswith(text)
    module = zy.jit(f).lower(holding(X))
    for stored in (str(module), module.serialize()):
        np.testing.assert_array_equal(zy.grad(zy.Module.parse(stored))(X), 2 * X + 3)


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_paths(text, tmp_path):
    path = tmp_path / f"{text.replace('/', '')}.py"
    path.write_text("def größe(x, i):\n    return x[i] if i > 0 else -x[i]\n", encoding="utf-8")
    spec = importlib.util.spec_from_file_location("odd", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    compiled = zy.jit(module.größe)
    assert compiled(X, np.array(1)) == 2
    with pytest.raises(IndexError) as raised:
        compiled(X, np.array(2))
    assert f"{path}:2" in str(raised.value)
    compiled.lower(X, np.array(1)).save(path)
    assert zy.Module.load(path)(X, np.array(0)) == -1


def test_symbols_of_a_parsed_module():
    symbol = r'@"a\22b\0A#1 \E6\A8\A1"'
    callee = f"func.func private {symbol}(%x: tensor<f64>) -> tensor<f64> {{"
    callee += f"{SQUARE} return %y : tensor<f64> }}"
    use = rf'%y = stablehlo.composite "their.op" %x {{decomposition = {symbol}}}'
    module = zy.Module.parse(main(f"{use} : (tensor<f64>) -> tensor<f64>") + callee)
    for stored in (str(module), module.serialize()):
        assert zy.grad(zy.Module.parse(stored))(3.0) == 6
