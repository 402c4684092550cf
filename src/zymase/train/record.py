"""How far a fit has come, and what it has measured."""

from collections.abc import Sequence

import numpy as np

from zymase.hlo import Array

_SMOOTHED_STEPS = 20

Columns = dict[str, list[float]]


def weighted_mean(means: Sequence[float], counts: Sequence[float]) -> float:
    """NaN if nothing counts."""
    terms = [mean * count for mean, count in zip(means, counts, strict=True) if count]
    return sum(terms) / sum(counts) if terms else float("nan")


def merged(tables: Sequence[Array]) -> list[tuple[float, float]]:
    """Each measure's mean and count over several batches, from those of each batch."""
    columns = np.array([np.asarray(table) for table in tables]).transpose(1, 2, 0).tolist()
    return [(weighted_mean(means, counts), sum(counts)) for means, counts in columns]


class Record:
    """With the model and the optimiser, it is all that a resume needs."""

    def __init__(self, seed: int, names: Sequence[str], validates: bool) -> None:
        self.seed = seed
        self.steps: Columns = {name: [] for name in names}
        self.counts: Columns = {name: [] for name in names}
        """How many terms each mean in `steps` has."""
        self.validation: Columns = {name: [] for name in names if validates}
        self.ends: list[int] = []
        """The number of steps after each finished epoch."""
        self.reported = 0
        """The epochs for which the callback has returned."""

    @property
    def done(self) -> int:
        return len(self.steps["loss"])

    @property
    def done_in_epoch(self) -> int:
        return self.done - (self.ends[-1] if self.ends else 0)

    def add_step(self, row: Sequence[tuple[float, float]]) -> None:
        for name, (mean, count) in zip(self.steps, row, strict=True):
            self.steps[name].append(mean if count else 0.0)
            self.counts[name].append(count)

    def end_epoch(self, validation: dict[str, float]) -> None:
        self.ends.append(self.done)
        for name, mean in validation.items():
            self.validation[name].append(mean)

    def _mean(self, name: str, steps: slice) -> float:
        return weighted_mean(self.steps[name][steps], self.counts[name][steps])

    def summary(self) -> str:
        recent = {name: self._mean(name, slice(-_SMOOTHED_STEPS, None)) for name in self.steps}
        recent |= {f"val_{name}": x[-1] for name, x in self.validation.items() if x}
        return ", ".join(f"{name}={value:.3g}" for name, value in recent.items())

    def history(self) -> dict[str, Array]:
        epochs = list(map(slice, [0, *self.ends], self.ends))
        found = {name: np.array([self._mean(name, e) for e in epochs]) for name in self.steps}
        found |= {f"val_{name}": np.array(column) for name, column in self.validation.items()}
        return found | {"step_loss": np.array(self.steps["loss"])}
