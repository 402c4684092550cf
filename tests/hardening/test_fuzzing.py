"""A short run of each fuzzer. tools/fuzz.py makes long ones."""

import pytest
from support.fuzzing import campaign


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "count"), [("modules", 150), ("checkpoints", 400), ("functions", 60), ("sizes", 80)]
)
def test_no_input_crashes_hangs_or_is_misread(target, count):
    assert list(campaign(target, range(count))) == []
