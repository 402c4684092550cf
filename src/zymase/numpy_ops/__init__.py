"""NumPy's functions on traced values, by family. Importing a family registers it."""

from zymase.numpy_ops import (
    creation,
    elementwise,
    fft,
    from_source,
    polynomials,
    random_generators,
    sets,
    signals,
    sorting,
    variable_sizes,
)
from zymase.numpy_ops.indexing import choices, subscripts, take_put
from zymase.numpy_ops.linalg import einsum, norms, products, solves, spectra
from zymase.numpy_ops.manipulation import (
    applying,
    conversion,
    diagonals,
    inquiries,
    iteration,
    joining,
    padding,
    repeating,
    reshaping,
)
from zymase.numpy_ops.reductions import basic, histograms, quantiles, skipping_nan, statistics
from zymase.numpy_ops.ufuncs import arithmetic, comparisons, floats, methods, transcendental
