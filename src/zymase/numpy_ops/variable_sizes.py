"""The functions whose implementations take axes of variable length as they are.

To them `x.shape` holds `hlo.Dim`s, which equal no int. So each must be right where such a length
turns out to be 0 or 1, or equal to another. Every elementwise ufunc is, and needs no entry. Any
other function gets exact lengths, which costs a trace for each.
"""

import operator

import numpy as np

from zymase.numpy_ops import from_source
from zymase.tracing import register

NAMES = """
    all allclose amax amin any append arange argmax argmin argpartition argsort argwhere around
    array array_equal array_split asanyarray asarray asarray_chkfinite ascontiguousarray
    asfortranarray average bincount block broadcast_arrays broadcast_to can_cast choose clip
    column_stack common_type compress concatenate conj conjugate copy copyto corrcoef
    count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag diagflat
    diagonal digitize dot einsum empty_like expand_dims extract fill fill_diagonal fix flatnonzero
    flatten full full_like histogram histogram_bin_edges hstack i0 imag inner insert interp
    intersect1d isclose iscomplex iscomplexobj isfortran isin isneginf isposinf isrealobj isscalar
    item iterable ix_ kron lexsort linspace matmul matvec max mean median min minmax moveaxis
    nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
    nanpercentile nanprod nanquantile nanstd nansum nanvar ndim nonzero ones_like partition
    percentile piecewise prod ptp put_along_axis quantile ravel real repeat require reshape
    result_type roll round searchsorted select setdiff1d setflags setxor1d shape sinc size sort
    split squeeze stack std sum swapaxes take take_along_axis tensordot tile trace transpose tril
    trim_zeros triu union1d unique unique_all unique_counts unique_inverse unique_values
    unravel_index var vdot vecdot vecmat vstack where zeros_like
""".split()  # noqa: SIM905
LINALG = "cholesky det inv lstsq norm slogdet solve tensordot vector_norm".split()  # noqa: SIM905

register(
    *(getattr(owner, name) for owner in (np, np.ndarray) for name in NAMES if hasattr(owner, name)),
    *(getattr(np.linalg, name) for name in LINALG),
    *(np.ufunc.reduce, np.ufunc.accumulate, np.ufunc.outer, np.ufunc.at, np.ndarray.astype),
    *(operator.getitem, operator.setitem, type(np.r_).__getitem__),
    *{dtype.type for dtype in map(np.dtype, np.typecodes["AllInteger"] + "?efdFD")},
    *from_source.FUNCTIONS,  # Their source sees lengths as the user's code does.
    takes_variable_sizes=True,
)
