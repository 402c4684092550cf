"""A seeded sample of `tools/sweep.py`: values and two orders of derivatives, against mpmath."""

import numpy as np
import pytest
from support import accuracy

SAMPLE = [
    *[(name, np.float32) for name in ("tanh", "log1p", "arcsinh", "cbrt", "expm1", "erfc")],
    *[(name, np.float64) for name in ("tanh", "arctan2", "arccos", "logaddexp", "gammaln")],
]


@pytest.mark.parametrize(("name", "dtype"), SAMPLE)
def test_within_the_limit(name, dtype):
    worst = accuracy.worst_errors(name, dtype, 24)
    assert {len(order) for order in worst} == {0, 1, 2}
    assert not {order: case for order, case in worst.items() if case[0] > accuracy.LIMIT}
