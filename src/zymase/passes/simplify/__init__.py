"""Target-independent simplification. Its output is what users see and export.

It runs before and after differentiation, so it keeps derivatives as well as values.
"""

from zymase import hlo
from zymase.passes.simplify import algebra, folding, movement, sparse_sums, views
from zymase.passes.simplify.builder import SimplifyingBuilder
from zymase.passes.simplify.parts import with_products_narrowed
from zymase.passes.simplify.pruning import pruned


def simplify(function: hlo.Function) -> hlo.Function:
    """The function without calls, repeats, dead code, and ops that a pattern can do without."""
    with hlo.stage("simplification", function):
        function = pruned(function, SimplifyingBuilder())
        if function.body.has_effect or any(op.name == "while" for op in function.body.walk()):
            function = folding.with_comparisons_decided(function)
        function = pruned(function, hlo.Builder())  # Drops the ops that the patterns have bypassed.
        if hlo.symbols_of(function.body):
            return function
        narrowed = with_products_narrowed(function)
        return function if narrowed is function else simplify(narrowed)
