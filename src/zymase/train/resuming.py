"""The checkpoint of a fit.

A setting such as the rate has three values on a resume: the one that the fit was given last time,
the one that it had reached when it saved, and the one that it is given now. If the user has changed
what it is given, that holds. Otherwise the fit goes on with what it had reached, which a callback
may have set.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from zymase.nn.checkpoints import state, tensor_files
from zymase.nn.checkpoints.state import Match, Parts
from zymase.nn.checkpoints.tensor_files import Contents, FilePath, below
from zymase.nn.naming import name_of
from zymase.objects import Graph, Kind
from zymase.optim.optimizer import Optimizer
from zymase.train.data import Data, batch_sizes, random_states, set_random_states
from zymase.train.record import Record

_ANEW = (
    "To start anew, use another path. To carry the weights over, first call "
    'nn.load(model, path, prefix="model")'
)
_CHOICES = ("lr", "scale", "clip_norm", "frozen", "no_decay")
"""The settings of an optimiser that need not be Python numbers."""


def _choices(opt: Optimizer) -> list[Any]:
    lr = None if opt.schedule is not None else opt.lr
    clip_norm = None if opt.clip_norm is None else float(opt.clip_norm)
    return [lr, opt.scale.item(), clip_norm, sorted(opt.frozen), sorted(opt.no_decay)]


def _choose(opt: Optimizer, choices: dict[str, Any]) -> None:
    if choices["lr"] is not None:
        opt.lr = choices["lr"]
    opt.scale[...], opt.clip_norm = choices["scale"], choices["clip_norm"]
    vars(opt).update({name: frozenset(choices[name]) for name in ("frozen", "no_decay")})
    opt._allocate_if_known()


def _same(a: object, b: object) -> bool:
    return a == b or json.dumps(a) == json.dumps(b)  # The second is for NaN.


class Checkpoint:
    """The file at `path`, for a fit of these objects on this data."""

    def __init__(
        self, path: FilePath, model: object, opt: object, data: Data, fixed: dict[str, Any]
    ) -> None:
        """`fixed` are the arguments of the fit that a resume cannot change."""
        self._path, self._data = path, data
        self._objects = {"model": model, "optimizer": opt}
        self._fixed = {**data.settings, **fixed, "fingerprint": data.fingerprint()}
        nodes = Graph(self._objects, Kind.ANY_ARRAY).nodes
        self._optimizers = {name_of(n): n.obj for n in nodes if isinstance(n.obj, Optimizer)}
        self._given = self._settings()
        self.mark_epoch()

    def mark_epoch(self) -> None:
        """A resume replays the epoch's batches from here, to skip those that are done."""
        self._random_states = random_states(self._data)

    def _settings(self) -> dict[str, Any]:
        found = {k: x for k, x in Parts(self._objects).values().items() if not isinstance(x, dict)}
        for name, opt in self._optimizers.items():
            found |= {f"{name}.{k}": x for k, x in zip(_CHOICES, _choices(opt), strict=True)}
        return found

    def save(self, record: Record) -> None:
        contents = Parts(self._objects).contents()
        for part in ("steps", "counts", "validation"):
            columns = getattr(record, part).items()
            contents.tensors.update({f"fit.{part}.{k}": np.array(x, float) for k, x in columns})
        contents.tensors["fit.ends"] = np.array(record.ends, np.int64)
        contents.tensors.update({f"fit.torch.{i}": x for i, x in enumerate(self._random_states)})
        values = {"seed": record.seed, "reported": record.reported, **self._fixed}
        values |= {"given": self._given, "reached": self._settings()}
        contents.values.update({f"fit.{name}": x for name, x in values.items()})
        state.write(contents, self._path)

    def resume(self, record: Record) -> bool:
        """Whether there was a file to resume from."""
        if not Path(self._path).exists():
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            return False
        contents = tensor_files.read(self._path)
        saved = contents.below("fit")
        if "steps.loss" not in saved.tensors or "seed" not in saved.values:
            problem = "it is not the checkpoint of a fit. Use another path, and nn.load for this"
            raise tensor_files.failure(self._path, f"{problem} file")
        has_begun = len(saved.tensors["steps.loss"]) > 0
        if has_begun:
            self._require_same_fit(saved, record)
        for table in (contents.tensors, contents.values):
            for name in below("fit", table):
                del table[f"fit.{name}"]
        settings, given = self._merged_settings(saved.values)
        numbers = Parts(self._objects).values()
        for name, x in settings.items():
            contents.values.pop(name, None)
            if name in numbers:
                contents.values[name] = numbers[name] if x is None else x
        match = Match(self._objects, contents)
        match.require_whole(self._path, _ANEW)
        match.fill()
        for name, opt in self._optimizers.items():
            _choose(opt, below(name, settings))
        self._given = given
        if has_begun:
            self._restore(saved, record)
        return True

    def _require_same_fit(self, saved: Contents, record: Record) -> None:
        before = {"accumulate": 1, "fingerprint": self._fixed["fingerprint"]} | saved.values
        problems = [
            "other data" if name == "fingerprint" else f"{name}={before.get(name)}, not {now}"
            for name, now in self._fixed.items()
            if before.get(name) != now
        ]
        for part, what in (("steps", "the measures"), ("validation", "a validation of")):
            names, now = sorted(below(part, saved.tensors)), sorted(getattr(record, part))
            problems += [f"{what} {names}, not {now}"] * (names != now)
        if problems:
            raise tensor_files.failure(self._path, f"it is of a fit with {problems[0]}. {_ANEW}")

    def _merged_settings(self, saved: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings that the file's own must give way to, and what to store as given."""
        before, reached = saved.get("given", {}), saved.get("reached", {})
        merged, given = {}, {}
        for name, now in self._given.items():
            is_ours = name.startswith(tuple(f"{owner}." for owner in self._optimizers))
            old = before.get(name, reached.get(name, now))
            is_changed = name not in reached or not _same(now, old)
            if is_ours:
                merged[name] = now if is_changed else reached[name]
            # Any other number that moved during the fit is state, as a counter is.
            elif is_changed and "given" in saved and _same(reached.get(name, old), old):
                merged[name] = now
            is_news = name in merged and is_changed and not _same(now, reached.get(name))
            given[name] = now if is_news else old
        for name, opt in self._optimizers.items():
            if merged[f"{name}.lr"] is None and opt.schedule is None:
                problem = "the fit had changed to a schedule, which is code and is not saved"
                raise tensor_files.failure(self._path, f"{problem}. Assign it to opt.lr first")
        return merged, given

    def _restore(self, saved: Contents, record: Record) -> None:
        tensors, values = saved.tensors, saved.values
        if "ends" not in tensors:  # Format 1 has only arrays in batches of known sizes.
            sizes = batch_sizes(values["examples"], values["batch_size"], values["drop_last"])
            done = len(tensors["steps.loss"])
            tensors["ends"] = np.arange(len(sizes), done + 1, len(sizes))
            tensors |= {f"counts.{name}": np.resize(sizes, done) for name in record.steps}
        for part in ("steps", "counts", "validation"):
            columns = getattr(record, part)
            columns |= {name: tensors[f"{part}.{name}"].tolist() for name in columns}
        record.seed, record.ends = values["seed"], tensors["ends"].tolist()
        record.reported = values.get("reported", len(record.ends))
        set_random_states(self._data, list(below("torch", tensors).values()))
        self.mark_epoch()
