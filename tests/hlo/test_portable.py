import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager
from support.ir.modules import build

from zymase import hlo
from zymase.hlo import ELEMENTWISE
from zymase.hlo.context import Context
from zymase.passes.normalize import normalize

X = np.ones(3)


def after_symbol_dce(function):
    context = Context().ir
    module = stablehlo.deserialize_portable_artifact(context, hlo.artifact(function))
    PassManager.parse("builtin.module(symbol-dce)", context).run(module.operation)
    return str(module)


def every_chlo_op(x):
    arities = {"next_after": 2, "polygamma": 2, "zeta": 2}
    unlike = ("_asin_acos_kernel", "mulhi", "is_inf", "is_neg_inf", "is_pos_inf")
    names = sorted(name[5:] for name in ELEMENTWISE if name.startswith("chlo."))
    same_type = [hlo.chlo(n, *[x] * arities.get(n, 1)) for n in names if n not in unlike]
    largest = [hlo.TensorType((2,), x.dtype), hlo.TensorType((2,), np.dtype("int32"))]
    return [
        *same_type,
        *hlo.emit("chlo.top_k", [x], largest, {"k": 2}).results,
        *hlo.emit("chlo.is_inf", [x], [hlo.TensorType(x.shape, hlo.BOOL)]).results,
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_chlo_ops_survive_an_artifact(dtype):
    function = build(every_chlo_op, X.astype(dtype))
    before = str(function)
    loaded = normalize(hlo.parse(hlo.artifact(function)))
    assert [op.kind for op in loaded.body.ops] == [op.kind for op in function.body.ops]
    assert str(function) == before


@pytest.mark.parametrize("write", [hlo.text, hlo.artifact, after_symbol_dce])
def test_a_composite_keeps_its_attributes(write):
    plain = {"axes": (0, 2), "none": (), "on": True, "count": 3, "ratio": 0.1, "label": 'rule"\n'}
    rule = hlo.build(lambda x: [hlo.cosine(x)], [hlo.TensorType((3,), X.dtype)], "rule")
    function = build(
        lambda x: hlo.composite("@zymase.test", [x], lambda y: [y], rule=rule, **plain), X
    )
    for _ in range(2):
        function = normalize(hlo.parse(write(function)))
    attributes = dict(function.body.ops[0].attrs["composite_attributes"])
    assert [op.kind for op in attributes.pop("rule").body.ops] == ["cosine"]
    assert attributes == plain
