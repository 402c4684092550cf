"""Finds the values that XLA would work out while it compiles."""

from zymase.hlo import Block, Value, once_per_block


@once_per_block
def constant_values(body: Block) -> set[Value]:
    """The results, also inside regions, of the ops that depend on constants alone."""
    return _collect(body, set())


def _collect(block: Block, found: set[Value]) -> set[Value]:
    for op in block.ops:
        for region in op.regions:
            _collect(region, found)
        if found.issuperset(op.inputs) and not op.has_effect:
            found.update(op.results)
    return found
