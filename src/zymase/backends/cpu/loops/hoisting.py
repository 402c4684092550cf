"""Takes matrix products out of a loop, and does those of many steps as one.

Two kinds can leave: a product of a fixed matrix with something that only the counter decides, as
for a recurrent layer's inputs, and a product that is only added up, as for its weight gradient.
The first kind is hoisted: batched over the steps, with each step reading its row. The second is
sunk: the steps stack its operands, and one product sums over them. The loop is strip-mined into
stretches, which bounds the memory of those stacks.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.costs import contracted_size, is_cheap
from zymase.analysis.loops import computed_from
from zymase.backends.target import FORMS, Target
from zymase.hlo import DotDims, Op, Value
from zymase.hlo.rewrite import needed_ops
from zymase.passes.batching.driver import batch_block
from zymase.passes.batching.lanes import expand_all, shifted
from zymase.passes.derivatives.loops.loop import Loop
from zymase.passes.derivatives.replay import play, replay
from zymase.passes.simplify import simplify

_MIN_MATRIX = 2**10  # Elements. A smaller one costs a step less than the copies that replace it.
_FULL_ROWS = 1024  # With so many, a product has its full speed.
_MIN_STEPS = 4
_MAX_BYTES = 32 << 20


class _Sum(NamedTuple):
    """A product or a sum that is added to a carry. `term` is its result, perhaps rearranged."""

    carry: int
    term: Value
    product: Op


@FORMS.on("while", platform="cpu")
def _lower_loop(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if op.regions[0].has_effect or not any(map(_is_candidate, op.regions[1].ops)):
        return None
    loop = Loop(op, inputs)
    if loop.bound is None or loop.may_stop_early:
        return None
    stretches = _Stretches(loop, loop.bound)
    if stretches.length < _MIN_STEPS:
        return None
    # As a call, so that what it holds is lowered in turn.
    closure = hlo.build(stretches.emit, [], closure=True)
    attrs = {"callee": simplify(closure)}
    return hlo.emit("func.call", closure.captures, closure.result_types, attrs).results


def _is_candidate(op: Op) -> bool:
    values = (*op.operands, *op.results)
    return (
        op.kind == "dot_general"
        and {x.dtype.name for x in values} in ({"float32"}, {"float64"})
        and max(x.size for x in values) >= _MIN_MATRIX
        and min(x.size for x in values) > 0
    )


def _is_plain(op: Op) -> bool:
    return is_cheap(op) or op.kind in ("dot_general", "reduce")


class _Stretches:
    def __init__(self, loop: Loop, bound: int) -> None:
        self._loop, self._body = loop, loop.step.body
        args = self._body.args
        invariants = {*args} - {*compress(args, loop.variant)}
        self._invariant = computed_from(self._body, invariants, _is_plain)
        counters = (args[i] for i in loop.strides)
        self._inductive = computed_from(self._body, [*self._invariant, *counters], _is_plain)

        hoisted = dict(self._hoisted_products())
        self._hoisted = [product.result for product in hoisted]
        added = [each for each in self._added_terms() if each.product not in hoisted]
        self._sums = [each for each in added if self._is_worth_sinking(each.product)]
        factors = (x for each in self._sums for x in each.product.operands)
        self._stacked = list(dict.fromkeys(factors))
        self._plain_sums = [each for each in added if self._sums_a_factor(each.product)]
        """Those that need no stack of their own, as for the gradient of a bias."""

        ahead = [y for op in needed_ops(self._body, self._hoisted) for y in op.results]
        held = [x for x in ahead if x not in self._invariant and not x.made_by("reshape")]
        step_bytes = sum(x.nbytes for x in held + self._stacked)
        depths = (contracted_size(each.product) for each in self._sums)
        rows = min([*hoisted.values(), *depths], default=_FULL_ROWS)
        longest = max(min(_FULL_ROWS // rows, _MAX_BYTES // max(step_bytes, 1)), 1)
        fewest = max(-(-bound // longest), 1)
        even = (
            n for n in range(fewest, 2 * fewest)[:16] if bound % n == 0 and bound >= n * _MIN_STEPS
        )
        self._count = next(even, fewest)
        self.length = -(-bound // self._count)
        """The steps in a stretch. The last may stop short."""

    def _hoisted_products(self) -> Iterator[tuple[Op, int]]:
        """The products that can be done ahead, and the rows that a step gives each."""
        for op in filter(_is_candidate, self._body.ops):
            matrices = [x for x in op.operands if x in self._invariant]
            if op.result in self._inductive and len(matrices) == 1:
                rows = -(-op.result.size * contracted_size(op) // matrices[0].size)
                is_matrix = matrices[0].size >= max(_MIN_MATRIX, contracted_size(op) + 1)
                if is_matrix and rows * _MIN_STEPS <= _FULL_ROWS:
                    yield op, rows

    def _added_terms(self) -> Iterator[_Sum]:
        body, condition, uses = self._body, self._loop.condition.body, self._body.uses
        reader = {x: op for op in body.ops for x in op.inputs if uses[x] == 1}
        for carry, total in enumerate(body.args):
            terms = []
            while (addition := reader.get(total)) and addition.kind == "add":
                terms += [x for x in addition.operands if x is not total]
                total = addition.result
            is_only_added_to = total is body.results[carry] and uses[total] == 1
            if not is_only_added_to or condition.args[carry] in condition.uses:
                continue
            for term in terms:
                source = term
                while uses[source] == 1 and (move := source.made_by("reshape", "transpose")):
                    source = move.operands[0]
                product = source.made_by("dot_general", "reduce")
                if product and uses[source] == 1:
                    yield _Sum(carry, term, product)

    def _sums_a_factor(self, op: Op) -> bool:
        if op.kind != "reduce" or hlo.combiner_of(op.regions[0]) != "add":
            return False
        x, start = op.operands
        return x in self._stacked and x.dtype == op.result.dtype and start.splat == 0

    def _is_worth_sinking(self, product: Op) -> bool:
        return (
            _is_candidate(product)
            and self._invariant.isdisjoint(product.operands)
            and product.result.size >= max(_MIN_MATRIX, *(x.size // 4 for x in product.operands))
            and contracted_size(product) * _MIN_STEPS <= _FULL_ROWS
        )

    def emit(self) -> list[Value]:
        loop = self._loop
        carries = list(compress(loop.start, loop.variant))
        if self._count == 1:
            carries = self._stretch(*carries)
        elif loop.exact_count is not None:
            carries = hlo.repeat(self._count, lambda _, *xs: self._stretch(*xs), carries)
        else:
            carries = hlo.while_(self._goes_on, self._stretch, carries)
        return self._state(carries)[: len(loop.op.results)]

    def _state(self, carries: Sequence[Value]) -> list[Value]:
        return self._loop.state_with(self._loop.variant, carries)

    def _goes_on(self, *carries: Value) -> Value:
        return self._loop.condition(*self._state(carries))[0]

    def _stretch(self, *start: Value) -> list[Value]:
        body, size = self._body, len(start)
        hoisted = self._ahead(self._state(start))
        is_full = self._loop.exact_count == self._count * self.length

        def goes_on(number: Value, *carries: Value) -> Value:
            within = number < self.length
            return within if is_full else within & self._goes_on(*carries[:size])

        def step(number: Value, *carries: Value) -> list[Value]:
            known = body.bind(self._state(carries[:size]))
            known.update({x: hlo.dynamic_index(stack, number) for x, stack in hoisted.items()})
            # Adding -0.0 changes nothing, and simplification drops it.
            terms = (each.term for each in (*self._sums, *self._plain_sums))
            known.update({term: hlo.full_like(term, -0.0) for term in terms})
            found = play(body, known, [*compress(body.results, self._loop.variant), *self._stacked])
            return [number + 1, *found[:size], *hlo.with_rows(carries[size:], number, found[size:])]

        # The rows that a short stretch leaves blank add nothing to the sums.
        blanks = [hlo.blank_stack(x, self.length) for x in self._stacked]
        _, *final = hlo.while_(goes_on, step, [hlo.constant(0, hlo.INDEX), *start, *blanks])
        state = self._state(final[:size])
        stacks = dict(zip(self._stacked, final[size:], strict=True))
        for each in (*self._sums, *self._plain_sums):
            total = _summed_over_steps(each.product, stacks)
            state[each.carry] += replay(body, {each.product.result: total}, [each.term])[0]
        return list(compress(state, self._loop.variant))

    def _ahead(self, state: Sequence[Value]) -> dict[Value, Value]:
        """The hoisted products of the next steps, along a new first axis."""
        body, state = self._body, list(state)

        def products(*args: Value) -> list[Value]:
            return replay(body, body.bind(args), self._hoisted)

        one_step = hlo.build(products, [arg.type for arg in body.args])
        for index, stride in self._loop.strides.items():
            travel = hlo.convert(hlo.iota((self.length,), 0) * stride, state[index].dtype)
            state[index] = hlo.broadcast_to(state[index], travel.shape) + travel
        found = batch_block(one_step.body, state, self.length)
        return dict(zip(self._hoisted, expand_all(found, self._hoisted, self.length), strict=True))


def _summed_over_steps(product: Op, stacks: Mapping[Value, Value]) -> Value:
    if product.kind == "reduce":
        axes = (axis + 1 for axis in product.attrs["dimensions"])
        return hlo.reduce_sum(stacks[product.operands[0]], [0, *axes])
    x, y = (stacks[operand] for operand in product.operands)
    later = list(map(shifted, product.attrs["dot_dimension_numbers"]))
    dims = DotDims(later[0], later[1], (0, *later[2]), (0, *later[3]))
    return hlo.copy(product, [x, y], dot_dimension_numbers=dims).result
