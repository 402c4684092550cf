"""Writes modules for other processes and other tools: as text, or as a portable artifact.

A portable artifact holds neither CHLO ops, nor dense arrays or symbols inside a composite's
attributes. CHLO ops travel as composites of their own name, which is also XLA's convention, and
`restored` undoes what happens to the attributes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from zymase.errors import ModuleError, located
from zymase.hlo.context import private_module
from zymase.hlo.dims import symbols_in
from zymase.hlo.formats.writer import bytecode, stage
from zymase.hlo.graph import Function
from zymase.hlo.ops.control import CALLBACK
from zymase.hlo.types import INDEX, Shape

FORMAT = 1
"""The version of what our composites mean. Raise it when an old reader would misread them."""
STABLEHLO_VERSION = "1.15.0"
"""Every supported jaxlib reads and writes this version."""
_FORMAT_ATTRIBUTE = "zymase.format"
AXES = "zymase.axes"
"""An attribute of an argument: for each axis its name, or nothing, with commas between them."""
_RULE_PREFIX = "zymase.rule."
_LEGALIZE = "builtin.module(func.func(chlo-legalize-to-stablehlo,canonicalize),strip-debuginfo)"
_LEGALIZE_SHAPES = "builtin.module(func.func(shape-legalize-to-stablehlo,canonicalize))"
"""For the ops on shapes that CHLO's decompositions use where an axis is dynamic."""

stablehlo.register_stablehlo_passes()


def text(function: Function) -> str:
    return str(_exported(function))


def artifact(function: Function) -> bytes:
    with stage("serialisation", function):
        module = _exported(function)
        for call in _operations(module, "stablehlo.custom_call"):
            if call.attributes["call_target_name"].value == CALLBACK[1:]:
                message = (
                    "a module with callbacks or host randomness cannot be saved, since they are "
                    "Python code. Remove them, and pass random numbers as arguments."
                )
                raise located(ModuleError(message))
        with module.context, ir.Location.unknown():
            for number, operation in enumerate(_operations(module, "chlo.")):
                _wrap_in_composite(operation, f"{operation.name}.impl.{number}", module)
            PassManager.parse(_LEGALIZE).run(module.operation)
            if _operations(module, "shape."):
                PassManager.parse(_LEGALIZE_SHAPES).run(module.operation)
        return stablehlo.serialize_portable_artifact(module, STABLEHLO_VERSION)  # type: ignore[no-any-return]


def axis_names(shape: Shape) -> list[str]:
    """For each axis its name or "". Empty if none has a name."""
    names = ["".join(x.name for x in symbols_in(n) if x.is_named) for n in shape]
    return names if any(names) else []


def has_known_format(module: ir.Operation) -> bool:
    if _FORMAT_ATTRIBUTE not in module.attributes:
        return True
    version = module.attributes[_FORMAT_ATTRIBUTE]
    return isinstance(version, ir.IntegerAttr) and version.value <= FORMAT


def is_public(definition: ir.Operation) -> bool:
    attributes = definition.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def names_a_rule(symbol: str) -> bool:
    return symbol.startswith(_RULE_PREFIX)


def restored(attribute: Any, function: Callable[[str], Function]) -> Any:
    """A composite's decoded attribute as it was before it went through a portable artifact."""
    if isinstance(attribute, dict):
        return {key: restored(item, function) for key, item in attribute.items()}
    if isinstance(attribute, list):
        return [restored(item, function) for item in attribute]
    if isinstance(attribute, str) and names_a_rule(attribute):
        return function(attribute)
    if isinstance(attribute, np.ndarray) and attribute.ndim == 1 and attribute.dtype == INDEX:
        return tuple(attribute.tolist())
    return attribute


def _exported(function: Function) -> ir.Module:
    """A copy to change at will, in which the functions that composites' attributes name are public.

    Once their symbols have become strings, nothing else keeps them from symbol DCE.
    """
    module = private_module(bytecode(function))
    with module.context:
        if any(names := [axis_names(x.shape) for x in function.body.args]):
            each = [{AXES: ir.StringAttr.get(",".join(x))} if x else {} for x in names]
            entry = next(op for op in module.body.operations if is_public(op))
            entry.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(ir.DictAttr.get, each)])
        composites = _operations(module, "stablehlo.composite")
        symbols = [
            symbol
            for operation in composites
            if operation.attributes["name"].value_bytes.startswith(b"zymase.")
            and "composite_attributes" in operation.attributes
            for symbol in _symbols(operation.attributes["composite_attributes"])
        ]
        table = ir.SymbolTable(module.operation)
        for number, symbol in enumerate(dict.fromkeys(symbols)):
            definition, name = table[symbol], f"{_RULE_PREFIX}{number}"
            ir.SymbolTable.replace_all_symbol_uses(symbol, name, module.operation)
            ir.SymbolTable.set_symbol_name(definition, name)
            ir.SymbolTable.set_visibility(definition, "public")
        if composites:
            version = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), FORMAT)
            module.operation.attributes[_FORMAT_ATTRIBUTE] = version
    return module


def _symbols(attribute: ir.Attribute) -> list[str]:
    if isinstance(attribute, ir.DictAttr):
        return [symbol for entry in attribute for symbol in _symbols(attribute[entry.name])]
    if isinstance(attribute, ir.ArrayAttr):
        return [symbol for item in attribute for symbol in _symbols(item)]
    return [attribute.value] if isinstance(attribute, ir.FlatSymbolRefAttr) else []


def _operations(module: ir.Module, prefix: str) -> list[ir.Operation]:
    found = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name.startswith(prefix):
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _wrap_in_composite(operation: ir.Operation, symbol: str, module: ir.Module) -> None:
    """Move the op into a function of its own, and put a composite of that in its place."""
    operands, results = list(operation.operands), list(operation.results)
    arg_types, result_types = [x.type for x in operands], [y.type for y in results]
    attributes = {
        "name": ir.StringAttr.get(operation.name),
        "decomposition": ir.FlatSymbolRefAttr.get(symbol),
        "composite_attributes": ir.DictAttr.get(
            {name: operation.attributes[name] for name in operation.attributes}
        ),
        "version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 1),
    }
    point = ir.InsertionPoint(operation)
    composite = ir.Operation.create(
        "stablehlo.composite", result_types, operands, attributes, ip=point
    )
    for old, new in zip(results, composite.results, strict=True):
        old.replace_all_uses_with(new)
    signature = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(arg_types, result_types)),
    }
    point = ir.InsertionPoint(module.body)
    definition = ir.Operation.create("func.func", attributes=signature, regions=1, ip=point)
    block = definition.regions[0].blocks.append(*arg_types)
    block.append(operation)
    for index, argument in enumerate(block.arguments):
        operation.operands[index] = argument
    ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(block))
