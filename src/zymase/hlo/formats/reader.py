"""Reads a module that anyone wrote, and refuses what no pass could safely be given."""

import math
import re
from typing import Any

from jaxlib.mlir import ir

from zymase.errors import ModuleError
from zymase.hlo.attributes import decode, entries_of, window_defaults
from zymase.hlo.context import current_context, read_type
from zymase.hlo.dims import symbols_in
from zymase.hlo.formats import portable
from zymase.hlo.formats.source import UNNAMED, Source, read_limited
from zymase.hlo.graph import Block, Function, Op, Value, symbols_of
from zymase.hlo.ops.control import CALLBACK, CHECK
from zymase.hlo.types import ELEMENT_NAMES, TensorType

MAX_NESTING = 40
"""Of regions and calls together. Passes recurse, by up to 20 Python frames a level."""
MAX_OPS = 1_000_000
"""Once every call is inlined."""
MAX_RANK = 64
MAX_TENSOR_BYTES = 2**40

_WINDOW_OPS = ("convolution", "reduce_window", "select_and_scatter")
_KNOWN_OP = re.compile(
    r"(stablehlo|chlo)\..*|func\.call|arith\.constant"
    r"|sdy\.(constant|sharding_constraint|reshard|propagation_barrier|sharding_group)"
)
_SHARDING_ATTRIBUTES = ("sdy.", "mhlo.sharding")
_TOKEN = "!stablehlo.token"


def parse(source: str | bytes, name: str = UNNAMED) -> Function:
    """The entry point of a module in text, bytecode or a portable artifact.

    Its handles have tuples flattened and shardings dropped, while its text stays as it was given.
    """
    reader = _Reader(Source(source, name))
    try:
        return reader.entry_point()
    except RecursionError:
        raise ModuleError(f"{name} nests its attributes or types too deeply") from None
    except (RuntimeError, UnicodeDecodeError) as error:  # The bindings hand over only UTF-8.
        raise ModuleError(f"{name} has a name that is not UTF-8. Rename it.") from error


def load(path: str) -> Function:
    with open(path, "rb") as file:
        return parse(read_limited(file), path)


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._context = current_context()
        self._module = source.parse(self._context)
        self._definitions = {
            op.attributes["sym_name"].value_bytes.decode(errors="replace"): op.operation
            for op in self._module.body.operations
            if op.operation.name == "func.func"
        }
        self._functions: dict[str, Function] = {}
        self._open_functions: set[str] = set()
        self._open_blocks = 0
        self._extents: dict[Block, tuple[int, int]] = {}
        """For each block, how deeply it nests and how many ops it inlines to."""
        self._values: dict[ir.Value, list[Value]] = {}

    def _error(self, message: str, operation: ir.Operation) -> ModuleError:
        return self._source.error(message, operation.location)

    def entry_point(self) -> Function:
        module = self._module.operation
        if not portable.has_known_format(module):
            raise self._error("a newer zymase wrote this module. Upgrade zymase.", module)
        public = [
            name
            for name, definition in self._definitions.items()
            if portable.is_public(definition) and not portable.names_a_rule(name)
        ]
        if "main" not in self._definitions and len(public) != 1:
            raise self._error(
                "the module has no entry point: it needs a function @main, or else exactly one "
                f"public function, and has {len(public)}",
                module,
            )
        name = "main" if "main" in self._definitions else public[0]
        entry = self._function(name, module)
        if symbols_of(entry.body) and not symbols_in([x.shape for x in entry.body.args]):
            message = "it has a dynamic shape, but no argument does. Export it for fixed shapes."
            raise self._error(message, self._definitions[name])
        self._name_axes(entry, self._definitions[name])
        for tensor in entry.arg_types + entry.result_types:
            if tensor.dtype not in ELEMENT_NAMES:
                message = (
                    "the entry point passes tokens. Export it without ordered effects."
                    if tensor.opaque
                    else f"the entry point passes {tensor.dtype}. Convert it inside the module."
                )
                raise self._error(message, self._definitions[name])
        return entry

    def _name_axes(self, entry: Function, definition: ir.Operation) -> None:
        """The names that `portable.axis_names` has written. Axes of one name have one length."""
        if "arg_attrs" not in definition.attributes:
            return
        given = definition.attributes["arg_attrs"]
        for arg, attributes in zip(entry.body.args, given, strict=False):
            text = next((x.attr for x in attributes if x.name == portable.AXES), None)
            names = text.value.split(",") if isinstance(text, ir.StringAttr) else []
            for name, length in zip(names, arg.shape, strict=False):
                for symbol in symbols_in(length) if name.isidentifier() else ():
                    symbol.name, symbol.is_named = name, True

    def _function(self, name: str, user: ir.Operation) -> Function:
        if name in self._open_functions:
            raise self._error(f"@{name} is recursive. Write the recursion as a loop.", user)
        if name not in self._functions:
            definition = self._definitions.get(name)
            if definition is None or not len(definition.regions[0].blocks):
                raise self._error(
                    f"@{name} has no body. Include its definition.", definition or user
                )
            self._open_functions.add(name)
            function = Function(name, self._module)
            function.body = self._block(definition.regions[0], function, definition)
            self._open_functions.remove(name)
            self._functions[name] = function
        return self._functions[name]

    def _block(self, region: ir.Region, function: Function, owner: ir.Operation) -> Block:
        if len(region.blocks) != 1:
            message = f"a body must be one block, not {len(region.blocks)}"
            raise self._error(f"{message}. Branch with stablehlo.case or stablehlo.while.", owner)
        self._open_blocks += 1
        self._check_extent(self._open_blocks, 0, owner)
        block = Block(region.blocks[0], function)
        block.args = self._define(block.mlir.arguments, block, None, owner)
        *operations, terminator = (operation.operation for operation in block.mlir.operations)
        block.ops = [op for operation in operations if (op := self._op(operation, block))]
        if terminator.name not in ("func.return", "stablehlo.return"):
            raise self._error(f"a body must end in a return, not in {terminator.name}", terminator)
        block.results = self._uses(terminator)
        self._open_blocks -= 1
        inner = [self._extents[part] for op in block.ops for part in _blocks_of(op)]
        depth = 1 + max((nesting for nesting, _ in inner), default=0)
        self._extents[block] = depth, len(block.ops) + sum(count for _, count in inner)
        self._check_extent(*self._extents[block], owner)
        return block

    def _check_extent(self, depth: int, count: int, owner: ir.Operation) -> None:
        if depth > MAX_NESTING:
            message = f"regions and calls nest deeper than the limit of {MAX_NESTING}"
            raise self._error(message, owner)
        if count > MAX_OPS:
            message = f"with its calls inlined, this is over the size limit of {MAX_OPS:,} ops"
            raise self._error(message, owner)

    def _uses(self, operation: ir.Operation) -> list[Value]:
        return [value for operand in operation.operands for value in self._values[operand]]

    def _define(
        self, defined: Any, block: Block, op: Op | None, owner: ir.Operation
    ) -> list[Value]:
        values = []
        for mlir in defined:
            leaves = self._leaves(mlir.type, owner)
            self._values[mlir] = [Value(mlir, tensor, block, op) for tensor in leaves]
            values += self._values[mlir]
        return values

    def _leaves(self, mlir: ir.Type, owner: ir.Operation) -> list[TensorType]:
        if isinstance(mlir, ir.TupleType):
            parts = (mlir.get_type(index) for index in range(mlir.num_types))
            return [leaf for part in parts for leaf in self._leaves(part, owner)]
        tensor = read_type(mlir)
        fixed = [n for n in tensor.shape if type(n) is int and n]
        if tensor.opaque and tensor.opaque != _TOKEN:
            problem = "is not supported. Use tensors of bools, integers, floats or complex numbers."
        elif tensor.dtype.itemsize * math.prod(fixed) > MAX_TENSOR_BYTES:
            problem = f"is over the size limit of {MAX_TENSOR_BYTES:,} bytes a tensor"
        elif len(tensor.shape) > MAX_RANK:
            problem = f"is over the limit of {MAX_RANK} axes"
        else:
            return [tensor]
        raise self._error(f"{mlir} {problem}", owner)

    def _op(self, operation: ir.Operation, block: Block) -> Op | None:
        """The op's handle. One that only packs or unpacks a tuple needs none."""
        if not _KNOWN_OP.fullmatch(operation.name):
            raise self._error(f"{operation.name} is not a StableHLO or CHLO op", operation)
        name, operands = operation.name.removeprefix("stablehlo."), self._uses(operation)
        if name in ("tuple", "get_tuple_element"):
            whole = name == "tuple"
            self._values[operation.result] = operands if whole else self._element(operation)
            return None
        entries = entries_of(operation.attributes, self._context)
        encoded = {key: item for key, item in entries.items() if not _is_annotation(name, key)}
        attrs = self._attrs(name, encoded, operation)
        if name in _WINDOW_OPS:
            attrs = window_defaults(name, attrs, operands[0].ndim)
        # A composite's own regions only annotate it: the decomposition says what it does.
        bodies = () if name == "composite" else operation.regions
        regions = [self._block(region, block.function, operation) for region in bodies]
        op = Op(name, operands, attrs, encoded, regions, self._source.line_of(operation.location))
        op.results = self._define(operation.results, block, op, operation)
        if op.kind in (CHECK, CALLBACK) or (name == "custom_call" and op.is_marker):
            message = f"{op.kind} calls Python code of the process that wrote the module"
            raise self._error(f"{message}. Export it without callbacks.", operation)
        if name.endswith("constant") and isinstance(attrs["value"], ir.Attribute):
            message = "the constant's contents are missing. Export it as dense<...>, in full."
            raise self._error(message, operation)
        return op

    def _element(self, operation: ir.Operation) -> list[Value]:
        whole, index = operation.operands[0], operation.attributes["index"].value
        sizes = [len(self._leaves(whole.type.get_type(i), operation)) for i in range(index + 1)]
        return self._values[whole][sum(sizes[:-1]) : sum(sizes)]

    def _attrs(
        self, name: str, encoded: dict[str, ir.Attribute], operation: ir.Operation
    ) -> dict[str, Any]:
        def function(symbol: str) -> Function:
            return self._function(symbol, operation)

        attrs = {key: decode(key, item, function) for key, item in encoded.items()}
        given = attrs.get("composite_attributes") if name == "composite" else None
        if given and str(attrs["name"]).startswith("zymase."):
            attrs["composite_attributes"] = portable.restored(given, function)
        return attrs


def _is_annotation(op_name: str, key: str) -> bool:
    """Whether an attribute is another dialect's note. Only a custom call's can affect values."""
    return key.startswith(_SHARDING_ATTRIBUTES) if op_name == "custom_call" else "." in key


def _blocks_of(op: Op) -> list[Block]:
    return [*op.regions, *(function.body for function in _functions_in(op.attrs))]


def _functions_in(attribute: Any) -> list[Function]:
    """The functions that an attribute names, at any depth."""
    if isinstance(attribute, dict | list):
        items = attribute.values() if isinstance(attribute, dict) else attribute
        return [function for item in items for function in _functions_in(item)]
    return [attribute] if isinstance(attribute, Function) else []
