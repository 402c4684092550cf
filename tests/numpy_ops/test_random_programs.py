"""Random programs of views, writes and arithmetic. `tools/check_array_programs.py` runs more."""

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.programs.arrays import check_effects, check_gradients, check_together, write_program

# A failure names the one program at fault, so there is nothing to shrink.
batches = settings(phases=[Phase.generate], max_examples=2)


def programs(count):
    randoms = st.randoms(use_true_random=True)
    return randoms.map(lambda random: [write_program(random) for _ in range(count)])


@batches
@given(programs(20))
def test_results_arguments_and_aliasing_are_numpys(batch):
    check_together(check_effects, batch)


@batches
@given(programs(10))
def test_gradients_agree_with_differences(batch):
    check_together(check_gradients, batch)


@batches
@given(programs(4))
def test_device_arrays_behave_alike(batch):
    check_together(check_effects, batch, on_device=True)
