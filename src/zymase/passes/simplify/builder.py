"""A builder that simplifies each op as it is emitted, those that patterns emit too."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import Block, Op, TensorType, Value

_MAX_NESTING = 24
"""How deep patterns may set off patterns. It bounds the work on one op."""
_NEVER_MERGED = ("rng", "optimization_barrier")


class Draft(NamedTuple):
    """An op of one result and no regions, about to be emitted. Its operands are simplified."""

    kind: str
    operands: Sequence[Value]
    type: TensorType
    attrs: Mapping[str, Any]


Pattern = Callable[[Draft], Value | None]
_PATTERNS: defaultdict[str, list[Pattern]] = defaultdict(list)


def is_used(x: Value) -> bool:
    """Whether an op that has been emitted so far takes `x`, or a later one is known to."""
    builder = hlo.current_builder()
    assert isinstance(builder, SimplifyingBuilder)
    return x in builder.used


def mark_used(x: Value) -> None:
    if isinstance(builder := hlo.current_builder(), SimplifyingBuilder):
        builder.used.add(x)


def pattern(*kinds: str) -> Callable[[Pattern], Pattern]:
    """Register a function that emits a replacement for a draft, or returns None."""

    def register(function: Pattern) -> Pattern:
        for kind in kinds:
            _PATTERNS[kind].append(function)
        return function

    return register


class SimplifyingBuilder(hlo.Builder):
    def __init__(self) -> None:
        super().__init__()
        self._emitted: dict[Hashable, Op] = {}
        self._nesting = 0
        self.used: set[Value] = set()

    def emit(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        regions: Sequence[hlo.Region],
        host: Any,
        encoded: Any = None,
    ) -> Op:
        if regions:
            self.used.update(operands)
            return self._merged(super().emit(name, operands, types, attrs, regions, host, encoded))
        draft = Op(name, operands, dict(attrs), {}, (), self.line, host)
        if draft.kind == hlo.CHECK:
            # Of two checks on one condition, the first always wins.
            key: Hashable = (self.block, hlo.CHECK, operands[0])
            if operands[0].size == 0 or operands[0].splat == 0:
                return draft
        elif _is_unique(draft):
            return super().emit(name, operands, types, attrs, regions, host, encoded)
        else:
            key = (self.block, *operands, _signature(draft, types))
        if key not in self._emitted:
            value = None
            if len(types) == 1:
                value = self._replacement(Draft(draft.kind, operands, types[0], attrs))
            if value is None:
                self.used.update(operands)
                draft = super().emit(name, operands, types, attrs, regions, host, encoded)
            else:
                assert value.type == types[0], f"a pattern for {draft.kind} gave {value.type}"
                draft.results = [value]
            self._emitted[key] = draft
        return self._emitted[key]

    def _replacement(self, draft: Draft) -> Value | None:
        if draft.type.size == 0 and draft.kind != "constant":
            return hlo.zeros_like(draft.type)
        if self._nesting == _MAX_NESTING or draft.type.opaque:
            return None
        if any(map(hlo.dims.is_variable, (draft.type.shape, *(x.shape for x in draft.operands)))):
            return None  # The patterns get it once it is padded.
        self._nesting += 1
        replacements = (function(draft) for function in _PATTERNS.get(draft.kind, ()))
        try:
            return next(filter(None, replacements), None)
        except hlo.NeedsExactSize:
            return None
        finally:
            self._nesting -= 1

    def _merged(self, op: Op) -> Op:
        """An earlier op that equals `op`, which is then dead; or else `op`."""
        if _is_unique(op):
            return op
        key = (self.block, *op.inputs, _signature(op, op.result_types))
        return self._emitted.setdefault(key, op)


def _is_unique(op: Op) -> bool:
    return op.has_effect or op.name in _NEVER_MERGED


def _signature(op: Op, types: Sequence[TensorType]) -> Hashable:
    """Equal for ops that compute the same from their inputs."""
    regions = tuple(_region_signature(op, region) for region in op.regions)
    return op.name, tuple(types), _hashable(op.attrs), op.kind == hlo.SIZE or id(op.host), regions


def _region_signature(parent: Op, region: Block) -> Hashable:
    if _region_signature not in region.memo:
        values = [*parent.inputs, *region.args, *(x for op in region.ops for x in op.results)]
        numbers = {value: number for number, value in enumerate(values)}
        steps: list[Hashable] = []
        for op in region.ops:
            what = op if _is_unique(op) else _signature(op, op.result_types)
            steps.append((what, *(numbers[value] for value in op.inputs)))
        region.memo[_region_signature] = (*steps, *(numbers[value] for value in region.results))
    signature: Hashable = region.memo[_region_signature]
    return signature


def _hashable(attribute: Any) -> Hashable:
    """Equal only for attributes of the same type and bits: 0.0 is not -0.0, nor 1 True."""
    if isinstance(attribute, dict):
        return tuple((name, _hashable(item)) for name, item in attribute.items())
    if isinstance(attribute, list):
        return tuple(map(_hashable, attribute))
    if isinstance(attribute, np.ndarray | np.generic | float):
        array = np.asarray(attribute)
        stored = array.flat[:1] if hlo.is_broadcast_scalar(array) else array
        return array.shape, array.dtype, stored.tobytes()
    return type(attribute).__name__, attribute
