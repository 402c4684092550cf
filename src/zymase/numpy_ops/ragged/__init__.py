"""Arrays whose length is traced, such as `x[x > 0]` and `x[:i]`.

XLA has only fixed shapes. Such an array is therefore kept at its full extent, with a mask for each
traced axis that says which elements count. A function first lines up its operands' elements, then
fills the others with a harmless value (0 in a product, the lowest in a maximum), and runs on the
full arrays. What the others hold never reaches a result or a derivative.
"""

from zymase.numpy_ops.ragged import creation, derived, functions, indexing, matrices, reductions
