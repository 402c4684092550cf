"""Writes small StableHLO modules as text, as another producer would."""

from zymase import hlo


def spelled(array):
    element = hlo.ELEMENT_NAMES[array.dtype]
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element}>"


def one_op(name, operands, results, attributes="", constants=(), region=""):
    """A module that applies an op to its arguments and then to `constants`, all given as arrays."""
    args = ", ".join(f"%x{i}: {spelled(x)}" for i, x in enumerate(operands))
    lines = [
        f"%x{i} = stablehlo.constant dense<{x.tolist()}> : {spelled(x)}"
        for i, x in enumerate(constants, len(operands))
    ]
    inputs = [*operands, *constants]
    uses = ", ".join(f"%x{i}" for i in range(len(inputs)))
    given, made = (", ".join(map(spelled, arrays)) for arrays in (inputs, results))
    lines += [
        f'%y:{len(results)} = "{name}"({uses}) {region} {{{attributes}}} : ({given}) -> ({made})',
        f"return {', '.join(f'%y#{i}' for i in range(len(results)))} : {made}",
    ]
    return f"func.func @main({args}) -> ({made}) {{\n" + "\n".join(lines) + "\n}\n"


def function(name, *lines, visibility="private", tensor="tensor<f64>"):
    """A function from %x to %y."""
    header = f"func.func {visibility} @{name}(%x: {tensor}) -> {tensor} {{"
    return "\n".join([header, *lines, f"  return %y : {tensor}", "}\n"])


def main(*lines, tensor="tensor<f64>"):
    return function("main", *lines, visibility="public", tensor=tensor)


def call(callee, argument="%x", result="%y"):
    return f"  {result} = func.call @{callee}({argument}) : (tensor<f64>) -> tensor<f64>"


SQUARE = "  %y = stablehlo.multiply %x, %x : tensor<f64>"


def nested_cases(depth):
    """The square of x, `depth` regions deep."""
    opening = '%y = "stablehlo.case"(%i) ({\n'
    closing = "\nstablehlo.return %y : tensor<f64> }) : (tensor<i32>) -> tensor<f64>"
    index = "%i = stablehlo.convert %x : (tensor<f64>) -> tensor<i32>"
    return main(index, opening * depth + SQUARE + closing * depth)
