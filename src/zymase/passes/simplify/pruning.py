"""Copies a function without its calls, its dead code, and branches that cannot be taken."""

from collections.abc import Iterable, Sequence
from itertools import compress

from zymase import hlo
from zymase.analysis.liveness import Liveness, Mask
from zymase.hlo import BRANCHES, Block, Function, Op, Value
from zymase.hlo.rewrite import readers_among, rebuilt
from zymase.passes.simplify.builder import mark_used


def pruned(function: Function, builder: hlo.Builder) -> Function:
    return rebuilt(function, _Copier(function, builder).whole, builder)


_readers = hlo.once_per_block(lambda block: readers_among(block.ops))


def _is_read_elsewhere(write: Op) -> bool:
    """Whether some op reads the written array, other than by the place of the write."""
    place, readers = write.operands[2:], _readers(write.result.block)[write.result]
    return any(op.kind == "dynamic_slice" and op.operands[1:] != place for op in readers)


class _Copier:
    def __init__(self, function: Function, builder: hlo.Builder) -> None:
        self._builder = builder
        self._liveness = Liveness(function)
        self._copies: dict[Value, Value] = {}

    def whole(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        given = zip(block.args, inputs, strict=False)  # The captures have their copies already.
        return self._block(block, given, (True,) * len(block.results))

    def _block(
        self, block: Block, args: Iterable[tuple[Value, Value]], wanted: Mask
    ) -> list[Value]:
        """Emit the block, given the copies of the arguments that it needs, for some results."""
        self._copies.update(args)
        live, outer_line = self._liveness.of(block, wanted), self._builder.line
        for op in live.ops:
            self._builder.line = op.line or outer_line
            if op.kind in ("while", "func.call", *BRANCHES):
                self._control(op, live.mask(op.results))
            elif op.kind == hlo.CALLBACK and not any(live.mask(op.results)):
                # Without results, a recomputation can simply leave it out.
                hlo.callback(op.host, self._copies_of(op.inputs), [])
            else:
                copy = hlo.copy(op, self._copies_of(op.inputs), inliner=self.whole)
                self._copies.update(zip(op.results, copy.results, strict=True))
                if op.kind == "dynamic_update_slice" and _is_read_elsewhere(op):
                    mark_used(copy.result)
        self._builder.line = outer_line
        return self._copies_of(compress(block.results, wanted))

    def _copies_of(self, values: Iterable[Value]) -> list[Value]:
        return [self._local(self._copies[self._liveness.origin(value)]) for value in values]

    def _local(self, value: Value) -> Value:
        """A region gets its own splats, so that it stays evident what they hold."""
        is_outer_constant = value.block is not self._builder.block and value.made_by("constant")
        if is_outer_constant and value.splat is not None:
            return hlo.full_like(value, value.splat)
        return value

    def _control(self, op: Op, wanted: Mask) -> None:
        if op.kind == "while":
            wanted = self._liveness.carries(op, wanted)
            results = self._loop(op, wanted)
        elif op.kind in BRANCHES:
            results = self._branches(op, wanted)
        else:
            body = op.callee_body
            used = self._liveness.of(body, wanted).mask(body.args)
            args = self._copies_of(compress(op.operands, used))
            results = self._block(body, zip(compress(body.args, used), args, strict=True), wanted)
        self._copies.update(zip(compress(op.results, wanted), results, strict=True))

    def _loop(self, op: Op, kept: Mask) -> list[Value]:
        start = self._copies_of(compress(op.operands, kept))
        types = [value.type for value in start]
        regions = [
            self._region(op.regions[0], kept, (True,)),
            self._region(op.regions[1], kept, kept),
        ]
        return hlo.emit("while", start, types, op.attrs, regions).results

    def _branches(self, op: Op, wanted: Mask) -> list[Value]:
        (index,) = self._copies_of(op.operands)
        if index.splat is not None:
            taken = int(not index.splat) if op.kind == "if" else int(index.splat)
            branch = op.regions[taken if 0 <= taken < len(op.regions) else -1]
            return self._block(branch, (), wanted)
        types = [result.type for result in compress(op.results, wanted)]
        regions = [self._region(branch, (), wanted) for branch in op.regions]
        return hlo.emit(op.name, [index], types, op.attrs, regions).results

    def _region(self, block: Block, kept_args: Mask, wanted: Mask) -> hlo.Region:
        args = list(compress(block.args, kept_args))
        return hlo.Region(
            [arg.type for arg in args],
            lambda *copies: self._block(block, zip(args, copies, strict=True), wanted),
        )
