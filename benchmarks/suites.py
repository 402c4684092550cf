"""The suites of training steps."""

from collections.abc import Iterator, Sequence

from benchmarks import tables
from benchmarks.race import Options, Workload, check_agreement, median_seconds, peak_bytes
from benchmarks.workloads import CONVNETS, HELD_OUT, TRAINING, WARM_UP


def training(options: Options) -> None:
    steps = _report("Training step", TRAINING, options)
    if options.plots:
        tables.plot(steps, options.plots / "training.svg")


def convnets(options: Options) -> None:
    """Only the steps: after `training`, a first call would find its executable in memory."""
    _report("Convolutional step", CONVNETS, options, only_steps=True)


def held_out(options: Options) -> None:
    _report("Held-out step", HELD_OUT, options)


def _report(
    title: str, workloads: Sequence[Workload], options: Options, only_steps: bool = False
) -> list[tables.Row]:
    """Print the time of a step, then the first call and the memory of the sides that compile."""
    first_calls, peaks = [], []
    check_agreement(WARM_UP.sides(options.device))  # A library pays for its start only once.

    def steps() -> Iterator[tables.Row]:
        for name, make_sides in options.chosen(workloads):
            sides = make_sides(options.device)
            first = check_agreement(sides)
            compiled = [side for side in sides if side.memory]
            first_calls.append((name, {side.name: first[side.name] for side in compiled}))
            yield name, median_seconds(sides, options.seconds)
            peaks.append((name, {side.name: peak_bytes(side) for side in compiled}))

    rows = tables.print_table(title, steps())
    if not only_steps:
        tables.print_table("First call", first_calls, "s")
        tables.print_table("Peak memory", peaks, "MB")
    return rows
