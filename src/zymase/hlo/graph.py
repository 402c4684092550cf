"""Handles on the values, ops, blocks and functions of an MLIR module.

Each handle keeps its module alive, since a value of a freed op crashes the process. A finished
function never changes: a pass reads one and builds another.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar, TypeVarTuple

from jaxlib.mlir import ir

from zymase.errors import SourceLine
from zymase.hlo.attributes import is_broadcast_scalar
from zymase.hlo.dims import Symbol, symbols_in
from zymase.hlo.types import Array, DType, Shape, TensorType

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")
Operand: TypeAlias = "Value | complex"
_Binary: TypeAlias = "Callable[[Value, Operand], Value]"


class Value:
    """An SSA value. Operators emit ops; `==` is identity, so compare with `hlo.eq`."""

    _opaque_to_walks = True
    __slots__ = ("block", "dtype", "mlir", "op", "shape", "type")
    __array_ufunc__ = None  # A NumPy scalar on the left defers to our operators.

    # These emit ops, so `ops/elementwise.py` defines them.
    __neg__: ClassVar[Callable[[Value], Value]]
    __invert__: ClassVar[Callable[[Value], Value]]
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]

    def __init__(self, mlir: ir.Value, tensor: TensorType, block: Block, op: Op | None) -> None:
        self.mlir = mlir
        self.type = tensor
        self.shape: Shape = tensor.shape
        self.dtype: DType = tensor.dtype
        self.block = block
        self.op = op
        """The op that defines this value, or None for an argument."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    def made_by(self, *kinds: str) -> Op | None:
        """The defining op, if it is of one of these kinds."""
        return self.op if self.op is not None and self.op.kind in kinds else None

    def before(self, *kinds: str) -> Value:
        """What a chain of ops of these kinds made this value from, or else the value itself."""
        value = self
        while op := value.made_by(*kinds):
            value = op.operands[0]
        return value

    @property
    def constant(self) -> Array | None:
        """The contents, if this is a `constant`."""
        op = self.made_by("constant")
        value = op.attrs["value"] if op else None
        return None if isinstance(value, ir.Attribute) else value

    @property
    def splat(self) -> Any:
        """The one NumPy scalar that fills this value, or None if that is not evident."""
        contents = self.before("broadcast_in_dim", "reshape", "transpose").constant
        return contents.flat[0] if contents is not None and is_broadcast_scalar(contents) else None

    def __repr__(self) -> str:
        return f"<Value {self.type} of {self.op.kind if self.op else 'an argument'}>"


_EFFECTFUL = frozenset({"infeed", "outfeed", "send", "recv"})


class Op:
    """An op. `name` drops the "stablehlo." prefix and keeps any other ("chlo.erf")."""

    __slots__ = (
        "attrs",
        "encoded",
        "has_effect",
        "host",
        "inputs",
        "kind",
        "line",
        "name",
        "operands",
        "regions",
        "results",
    )

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        encoded: dict[str, ir.Attribute],
        regions: Sequence[Block],
        line: SourceLine | None,
        host: Any = None,
    ) -> None:
        self.name = name
        self.operands = operands
        self.attrs = attrs
        self.encoded = encoded
        self.regions = regions
        self.line = line
        self.host = host
        """The Python object behind a check or a callback. Copies carry it along."""
        self.results: list[Value] = []
        self.kind = name
        """The name; for a composite or a custom call, "@" and its own name or target."""
        self.has_effect: bool = name in _EFFECTFUL
        if name == "composite":
            self.kind = f"@{attrs['name']}"
        elif name == "custom_call":
            self.kind = f"@{attrs['call_target_name']}"
            self.has_effect = attrs.get("has_side_effect", False)
        if (callee := self.callee) is not None:
            self.has_effect = callee.body.has_effect
        self.inputs = operands
        """The operands, then the outer values that the regions use."""
        if regions:
            self.inputs = [*operands, *dict.fromkeys(v for r in regions for v in r.captures)]
            self.has_effect |= any(region.has_effect for region in regions)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def result_types(self) -> list[TensorType]:
        return [result.type for result in self.results]

    @property
    def callee(self) -> Function | None:
        """The function that a call or a composite stands for."""
        if self.name == "composite":
            return self.attrs["decomposition"]  # type: ignore[no-any-return]
        return self.attrs["callee"] if self.name == "func.call" else None

    @property
    def callee_body(self) -> Block:
        assert self.callee is not None
        return self.callee.body

    @property
    def params(self) -> dict[str, Any]:
        """A composite's own attributes."""
        return dict(self.attrs.get("composite_attributes", {}))

    @property
    def is_marker(self) -> bool:
        """Whether this is one of our own composites or custom calls."""
        return self.kind.startswith("@zymase.")

    def walk(self) -> list[Op]:
        """This op, and all those of its regions and its callee."""
        blocks = [*self.regions, self.callee.body] if self.callee else self.regions
        return [self, *(inner for block in blocks for inner in block.walk())]

    def captured_by(self, region: Block, per_input: Sequence[_T]) -> list[_T]:
        """From a list that parallels `inputs`, the entries for what `region` captures."""
        count = len(self.operands)
        entries = dict(zip(self.inputs[count:], per_input[count:], strict=True))
        return [entries[value] for value in region.captures]

    def __repr__(self) -> str:
        return f"<Op {self.kind}>"


class Block:
    """The body of a function or of a region."""

    def __init__(self, mlir: ir.Block, function: Function) -> None:
        self.mlir = mlir
        self.function = function
        self.args: list[Value] = []
        self.ops: list[Op] = []
        self.results: list[Value] = []
        self.memo: dict[Hashable, Any] = {}
        """What passes have worked out about the finished block."""

    @functools.cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is an input of one of the ops, or a result."""
        return Counter([*(value for op in self.ops for value in op.inputs), *self.results])

    @functools.cached_property
    def captures(self) -> list[Value]:
        """The values of enclosing blocks that this one uses."""
        return [value for value in self.uses if value.block is not self]

    def bind(self, values: Sequence[Value]) -> dict[Value, Value]:
        """For each argument, the one of `values` that stands for it."""
        return dict(zip(self.args, values, strict=True))

    @property
    def inputs(self) -> list[Value]:
        """The arguments, then the captures. Given values for these, a block is a function."""
        return self.args + self.captures

    @functools.cached_property
    def has_effect(self) -> bool:
        return any(op.has_effect for op in self.ops)

    def walk(self) -> Iterator[Op]:
        """Every op, with those of regions and callees."""
        pending, seen = [self], {self}
        while pending:
            for op in pending.pop().ops:
                yield op
                inner = [*op.regions, op.callee.body] if op.callee else op.regions
                pending += [block for block in inner if block not in seen]
                seen.update(inner)


def once_per_block(analysis: Callable[[Block, *_Ts], _T]) -> Callable[[Block, *_Ts], _T]:
    """Keeps what `analysis` finds for a finished block and hashable arguments in its memo."""

    @functools.wraps(analysis)
    def remembered(block: Block, *args: *_Ts) -> _T:
        if (key := (analysis, *args)) not in block.memo:
            block.memo[key] = analysis(block, *args)
        found: _T = block.memo[key]
        return found

    return remembered


def symbols_of(x: Op | Block) -> frozenset[Symbol]:
    """Those in the variable lengths that an op or a block holds, at any depth."""
    if isinstance(x, Block):
        if symbols_of not in x.memo:
            own = symbols_in([arg.shape for arg in x.args])
            x.memo[symbols_of] = own.union(*map(symbols_of, x.ops))
        found: frozenset[Symbol] = x.memo[symbols_of]
        return found
    functions = [f for f in (x.callee, *x.params.values()) if isinstance(f, Function)]
    inner = map(symbols_of, [*x.regions, *(f.body for f in functions)])
    lengths = [value.shape for value in (*x.inputs, *x.results)]
    return symbols_in([*lengths, x.attrs, x.host]).union(*inner)


class Function:
    """A `func.func`, in a module that also holds all that it calls."""

    _opaque_to_walks = True
    body: Block
    __call__: ClassVar[Callable[[Function, *tuple[Value, ...]], list[Value]]]
    """Copies the body into the function being built. Takes all arguments, captures too."""

    def __init__(self, name: str, module: ir.Module) -> None:
        self.name = name
        self.module = module
        self.captures: list[Value] = []
        """For a closure, the values of other functions that its last arguments stand for."""
        self.source: Callable[..., Sequence[Value]] | None = None
        """For a decomposition, what builds it for operands of any shape."""

    @property
    def arg_types(self) -> list[TensorType]:
        return [value.type for value in self.body.args]

    @property
    def result_types(self) -> list[TensorType]:
        return [value.type for value in self.body.results]

    def __str__(self) -> str:
        return str(self.module)
