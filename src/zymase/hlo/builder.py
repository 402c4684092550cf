"""Builds functions op by op. The tracer and every pass emit through here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from zymase.errors import SourceLine
from zymase.hlo.attributes import encode
from zymase.hlo.context import Context, current_context
from zymase.hlo.graph import Block, Function, Op, Value
from zymase.hlo.scopes import scoped
from zymase.hlo.types import TensorType

Body = Callable[..., Sequence[Value]]
_NO_ATTRS: Mapping[str, Any] = {}
_MAY_NAME_FUNCTIONS = frozenset({"composite", "custom_call", "func.call"})
PRODUCTS = ("dot_general", "convolution")
_precision: ContextVar[str | None] = ContextVar("zymase.hlo.precision", default=None)


class Region(NamedTuple):
    """A region to build: `body` gets its arguments and returns its results."""

    arg_types: Sequence[TensorType]
    body: Body


class _Symbols:
    """A module under construction, and the functions already copied into it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.module = context.new_module()
        self._names: dict[Function, str] = {}
        self._uses: dict[str, int] = {"main": 1}

    def name_of(self, function: Function) -> str:
        if function not in self._names:
            stem = function.name.partition("#")[0]
            count = self._uses.get(stem, 0)
            self._uses[stem] = count + 1
            name = self._names[function] = f"{stem}#{count}" if count else stem
            with Builder(name, self, private=True) as builder:
                builder.finish(function(*map(builder.argument, function.arg_types)))
        return self._names[function]


class Builder:
    """A function under construction. Inside `with`, ops go into it.

    A closure may use values of other functions. Each becomes one more argument, and is listed
    in the function's `captures`.
    """

    def __init__(
        self,
        name: str = "main",
        symbols: _Symbols | None = None,
        *,
        closure: bool = False,
        private: bool = False,
    ) -> None:
        self.symbols = symbols or _Symbols(current_context())
        self.context = context = self.symbols.context
        self.function = Function(name, self.symbols.module)
        outer = _active.get()
        self.line: SourceLine | None = outer.line if outer else None
        self._closure = closure
        self._captured: dict[Value, Value] = {}
        # A function that stands alone is its module's entry point, whatever callers name it.
        attributes = {"sym_name": ir.StringAttr.get(name if private else "main", context.ir)}
        if private:
            attributes["sym_visibility"] = ir.StringAttr.get("private", context.ir)
        self._operation = ir.Operation.create(
            "func.func",
            attributes=attributes,
            regions=1,
            loc=context.unknown_location,
            ip=ir.InsertionPoint(self.symbols.module.body),
        )
        self.block = self.function.body = Block(
            self._operation.regions[0].blocks.append(), self.function
        )
        self._point = ir.InsertionPoint(self.block.mlir)

    def __enter__(self) -> Builder:
        self._token = _active.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reset(self._token)

    def argument(self, tensor: TensorType) -> Value:
        """Add an argument. A closure gets all its own before it captures any."""
        return self._add_argument(self.function.body, tensor)

    def _add_argument(self, block: Block, tensor: TensorType) -> Value:
        mlir = block.mlir.add_argument(self.context.type(tensor), self.context.unknown_location)
        block.args.append(Value(mlir, tensor, block, None))
        return block.args[-1]

    def local(self, value: Value) -> Value:
        """`value` as this function sees it."""
        if value.block.function is self.function:
            return value
        if value not in self._captured:
            if not self._closure:
                raise AssertionError(f"{value!r} belongs to another function")
            self._captured[value] = self.argument(value.type)
            self.function.captures.append(value)
        return self._captured[value]

    def emit(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        host: Any,
        encoded: dict[str, ir.Attribute] | None = None,
    ) -> Op:
        context, block, line = self.context, self.block, self.line
        operands = [self.local(value) for value in operands]
        if name in PRODUCTS and (level := _precision.get()) and _has_no_precision(attrs):
            attrs, encoded = {**attrs, "precision_config": [level] * 2}, None
        if encoded is None:
            symbol = self.symbols.name_of
            encoded = {key: encode(key, item, context, symbol) for key, item in attrs.items()}
        operation = ir.Operation.create(
            name if "." in name else f"stablehlo.{name}",
            [context.type(tensor) for tensor in types],
            [value.mlir for value in operands],
            encoded,
            None,
            len(regions),
            context.location(line),
            self._point,
        )
        blocks = [self._fill(operation.regions[i], region) for i, region in enumerate(regions)]
        op = Op(name, operands, dict(attrs), encoded, blocks, line, host)
        results = operation.results
        op.results = [Value(results[i], tensor, block, op) for i, tensor in enumerate(types)]
        block.ops.append(op)
        return op

    def _fill(self, mlir_region: ir.Region, region: Region) -> Block:
        outer = self.block, self._point, self.line
        block = self.block = Block(mlir_region.blocks.append(), self.function)
        self._point = ir.InsertionPoint(block.mlir)
        try:
            args = [self._add_argument(block, tensor) for tensor in region.arg_types]
            self._terminate("stablehlo.return", region.body(*args))
        finally:
            self.block, self._point, self.line = outer
        return block

    def _terminate(self, name: str, results: Sequence[Value]) -> None:
        self.block.results = [self.local(value) for value in results]
        operands = [value.mlir for value in self.block.results]
        location = self.context.location(self.line)
        ir.Operation.create(name, operands=operands, loc=location, ip=self._point)

    def finish(
        self,
        results: Sequence[Value],
        arg_attrs: Sequence[Mapping[str, Any]] = (),
        res_attrs: Sequence[Mapping[str, Any]] = (),
    ) -> Function:
        self._terminate("func.return", results)
        context, function = self.context, self.function
        signature = ir.FunctionType.get(
            [context.type(tensor) for tensor in function.arg_types],
            [context.type(tensor) for tensor in function.result_types],
            context.ir,
        )
        self._operation.attributes["function_type"] = ir.TypeAttr.get(signature, context.ir)
        for name, each in (("arg_attrs", arg_attrs), ("res_attrs", res_attrs)):
            if any(each):
                self._operation.attributes[name] = encode(
                    "", [dict(attrs) for attrs in each], context, self.symbols.name_of
                )
        return function


_active: ContextVar[Builder | None] = ContextVar("zymase.hlo.builder", default=None)


def current_builder() -> Builder:
    builder = _active.get()
    if builder is None:
        raise AssertionError("no function is being built")
    return builder


def build(
    body: Body, arg_types: Sequence[TensorType], name: str = "main", *, closure: bool = False
) -> Function:
    """Build `body` as the entry point of a new module. `name` is its symbol as a callee."""
    with Builder(name, closure=closure) as builder:
        return builder.finish(body(*[builder.argument(tensor) for tensor in arg_types]))


@contextlib.contextmanager
def at_line(line: SourceLine | None) -> Iterator[None]:
    """Give the ops emitted inside this source line."""
    builder = current_builder()
    previous, builder.line = builder.line, line or builder.line
    try:
        yield
    finally:
        builder.line = previous


def precision(level: str | None) -> contextlib.AbstractContextManager[None]:
    """Give this precision to the products emitted inside that have none. None changes nothing."""
    return scoped(_precision, level or _precision.get())


def _has_no_precision(attrs: Mapping[str, Any]) -> bool:
    return "algorithm" not in attrs and set(attrs.get("precision_config", ())) <= {"DEFAULT"}


def emit(
    name: str,
    operands: Sequence[Value],
    types: Sequence[TensorType],
    attrs: Mapping[str, Any] = _NO_ATTRS,
    regions: Sequence[Region] = (),
    host: Any = None,
) -> Op:
    """Append any op. The functions of `hlo` that are named after ops work out the types."""
    return current_builder().emit(name, operands, types, attrs, regions, host)


Inliner = Callable[[Block, Sequence[Value]], Sequence[Value]]


def copy(
    op: Op,
    inputs: Sequence[Value],
    types: Sequence[TensorType] | None = None,
    inliner: Inliner | None = None,
    **changed_attrs: Any,
) -> Op:
    """Emit `op` on new inputs. `inliner` writes each region, by default as it is."""
    builder = current_builder()

    def region(block: Block) -> Region:
        captured = op.captured_by(block, inputs)
        write = inliner or inline
        return Region([arg.type for arg in block.args], lambda *xs: write(block, [*xs, *captured]))

    reusable = (
        not changed_attrs
        and op.name not in _MAY_NAME_FUNCTIONS
        and all(item.context is builder.context.ir for item in op.encoded.values())
    )
    return builder.emit(
        op.name,
        inputs[: len(op.operands)],
        op.result_types if types is None else types,
        {**op.attrs, **changed_attrs},
        [region(block) for block in op.regions],
        op.host,
        op.encoded if reusable else None,
    )


Visit = Callable[[Op, list[Value]], Sequence[Value]]


def interpret(
    block: Block, inputs: Sequence[Value], visit: Visit, ops: Sequence[Op] | None = None
) -> list[Value]:
    """Call `visit(op, new_inputs)` on each op (or each of `ops`), at that op's source line."""
    builder = current_builder()
    outer_line = builder.line
    values = dict(zip(block.inputs, inputs, strict=True))
    for op in block.ops if ops is None else ops:
        builder.line = op.line or outer_line
        results = visit(op, [values[value] for value in op.inputs])
        values.update(zip(op.results, results, strict=True))
    builder.line = outer_line
    return [values[value] for value in block.results]


def inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
    """Copy the block's ops into the function being built, given values for `block.inputs`."""
    return interpret(block, inputs, lambda op, new_inputs: copy(op, new_inputs).results)


Function.__call__ = lambda function, *args: inline(function.body, args)
