import random

import numpy as np
import pytest
from support.ir.modules import run
from support.ir.texts import SQUARE, call, function, main, nested_cases

from zymase import hlo
from zymase.errors import ModuleError
from zymase.hlo.formats import reader, source
from zymase.passes.normalize import normalize

PLAIN = "// caf\u00e9 <<(\n" + main(SQUARE)


def at_three(given):
    return run(normalize(hlo.parse(given)), 3.0)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    parsed = hlo.parse(PLAIN.replace("\n", newline).encode(encoding))
    assert [(op.kind, op.line.line) for op in parsed.body.ops] == [("multiply", 3)]


@pytest.mark.parametrize("write", [hlo.bytecode, hlo.artifact, lambda f: f"\ufeff{hlo.text(f)}"])
def test_every_form_is_read(write):
    assert at_three(write(hlo.parse(PLAIN))) == [9]


def test_the_only_public_function_is_the_entry_point():
    assert at_three(function("f", SQUARE) + function("g", call("f"), visibility="public")) == [9]


def test_tuples_are_flattened():
    pair, nest = (
        "tuple<tensor<f64>, tensor<f64>>",
        "tuple<tuple<tensor<f64>, tensor<f64>>, tensor<f64>>",
    )
    text = f"""func.func @main(%x: tensor<f64>) -> {pair} {{
      {SQUARE}
      %pair = stablehlo.tuple %x, %y : {pair}
      %nest = stablehlo.tuple %pair, %x : {nest}
      %swapped = func.call @swap(%nest) : ({nest}) -> {pair}
      return %swapped : {pair} }}
    func.func private @swap(%nest: {nest}) -> {pair} {{
      %pair = stablehlo.get_tuple_element %nest[0] : ({nest}) -> {pair}
      %y = stablehlo.get_tuple_element %pair[1] : ({pair}) -> tensor<f64>
      %x = stablehlo.get_tuple_element %nest[1] : ({nest}) -> tensor<f64>
      %swapped = stablehlo.tuple %y, %x : {pair}
      return %swapped : {pair} }}"""
    assert at_three(text) == [9, 3]


def test_constants_kept_as_resources_are_read():
    blob = np.float64(2.5).tobytes().hex()
    text = main("%y = stablehlo.constant dense_resource<weight_1> : tensor<f64>")
    resources = f'{{-# dialect_resources: {{ builtin: {{ weight_1: "0x08000000{blob}" }} }} #-}}'
    assert at_three(text + resources) == [2.5]


def doubling_calls(depth):
    levels = [
        function(f"f{i}", call(f"f{i + 1}", "%x", "%t"), call(f"f{i + 1}", "%t"))
        for i in range(depth)
    ]
    return main(call("f0")) + "".join(levels) + function(f"f{depth}", SQUARE)


def aliases(count, pattern):
    chain = [f"#a{i + 1} = {pattern.format(f'#a{i}')}\n" for i in range(count)]
    use = f"%y = stablehlo.sine %x {{note = #a{count}}} : tensor<f64>"
    return "#a0 = 1\n" + "".join(chain) + main(use)


def identity(tensor):
    return main(f"%y = stablehlo.optimization_barrier %x : {tensor}", tensor=tensor)


def marker(name):
    use = f'%y = stablehlo.composite "{name}" %x {{decomposition = @f}}'
    return main(use, ": (tensor<f64>) -> tensor<f64>") + function("f", SQUARE)


REFUSED = {
    "empty": ("", "1:1: .*no entry point"),
    "prose": ("hello world", "1:1: "),
    "binary": (bytes(range(128, 256)), "1:1: "),
    "syntax": (main("  %y = stablehlo.add %x %x"), "2:24: expected ','"),
    "types": (
        main(
            '  %y = stablehlo.convert %x : (tensor<f64>) -> tensor<2xf64> loc("a.py":9:9)'
        ).replace("return %y", "return %x"),
        "2:8: ",
    ),
    "two entry points": ("".join(function(n, SQUARE, visibility="public") for n in "fg"), "has 2"),
    "declaration": (
        main(call("f")) + "func.func private @f(tensor<f64>) -> tensor<f64>",
        "5:1: @f has no body",
    ),
    "blocks": (main("return %x : tensor<f64>", "^bb1:", SQUARE), "1:1: .*one block, not 2"),
    "recursion": (main(call("f")) + function("f", call("main")), "6:8: @main is recursive"),
    "unranked": (
        main("%y = func.call @main(%x) : (tensor<*xf64>) -> tensor<*xf64>", tensor="tensor<*xf64>"),
        "xf64> is not supported",
    ),
    "elements": (identity("tensor<4294967296x4294967296xf64>"), "size limit"),
    "empty but vast": (identity("tensor<0x4294967296x4294967296xf64>"), "size limit"),
    "rank": (identity(f"tensor<{'1x' * 65}f64>"), "64 axes"),
    "element type": (identity("tensor<2xf6E2M3FN>"), "not supported"),
    "packed argument": (identity("tensor<2xi4>"), "passes int4. Convert it inside"),
    "quantised": (identity("tensor<2x!quant.uniform<i8:f32, 0.5>>"), "explicit scales"),
    "dialect": (main("  %y = arith.addf %x, %x : tensor<f64>"), "2:8: arith.addf is not"),
    "elided": (main("%y = stablehlo.constant dense_resource<__elided__> : tensor<f64>"), "missing"),
    "brackets": ("module {" * 100_000, "1:2056: brackets nest deeper"),
    "regions": (nested_cases(reader.MAX_NESTING), "nest deeper"),
    "call chain": (doubling_calls(500), "nest deeper"),
    "inlined size": (doubling_calls(30), "1,000,000 ops"),
    "deep aliases": (aliases(2000, "[{0}]"), "too deeply"),
    "wide aliases": (aliases(20, "[{0}, {0}]"), "aliases expand"),
    "bytes in a name": (main(call(r'"\FF"')) + function(r'"\FF"', SQUARE), "not UTF-8"),
    "forged check": (marker("zymase.check"), "2:6: .*calls Python code"),
    "forged marker": (
        main("%y = stablehlo.custom_call @zymase.scale(%x) : (tensor<f64>) -> tensor<f64>"),
        "calls Python code",
    ),
    "newer format": (f"module attributes {{zymase.format = 2}} {{ {PLAIN} }}", "newer zymase"),
    "no operands": (
        main('%y = "stablehlo.concatenate"() {dimension = 0} : () -> tensor<f64>'),
        "<module>",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    given, message = REFUSED[name]
    with pytest.raises(ModuleError, match=message):
        hlo.parse(given)


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(source, "MAX_SOURCE_BYTES", len(PLAIN) - 1)
    with pytest.raises(ModuleError, match="size limit"):
        hlo.parse(PLAIN)


@pytest.mark.parametrize("count", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_damaged_bytecode_is_read_or_refused(count):
    intact, rng, refused = hlo.artifact(hlo.parse(nested_cases(2))), random.Random(0), 0
    for _ in range(count):
        damaged = bytearray(intact)
        damaged[rng.randrange(len(intact))] = rng.randrange(256)
        try:
            hlo.parse(bytes(damaged))
        except ModuleError:
            refused += 1
    assert refused > count // 2
    assert at_three(intact) == [9]


def test_an_artifact_of_a_later_stablehlo_says_so():
    intact = hlo.artifact(hlo.parse(PLAIN))
    with pytest.raises(ModuleError, match=r"cannot be read.*9\.15\.0"):
        hlo.parse(intact.replace(b"_v1.", b"_v9.").replace(b"multiply_v1", b"multiply_v9"))
