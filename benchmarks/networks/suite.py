"""Races the models, and sets each one's speed beside the processor's peak."""

import os
import tempfile
from collections.abc import Iterator
from unittest import mock

import numpy as np

from benchmarks import tables
from benchmarks.networks import attention, flops, in_jax, in_zymase
from benchmarks.networks.models import NETWORKS, WARM_UP, Network, Task
from benchmarks.race import HAS_TORCH, Options, Side, check_agreement, median_seconds

JAX, EAGER, COMPILED = in_jax.NAME, "PyTorch eager", "torch.compile"


def suite(options: Options) -> None:
    chosen = options.chosen([*NETWORKS, *attention.FORMS])
    if networks := [row for row in chosen if row in NETWORKS]:
        with (
            tempfile.TemporaryDirectory() as cache,  # So that torch.compile compiles afresh too.
            mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        ):
            _report(networks, options)
    if forms := [row for row in chosen if row in attention.FORMS]:
        attention.report(forms, options)


def _report(networks: list[Network], options: Options) -> None:
    peers = _started_peers(options)
    first_calls, counts, peaks = [], [], []

    def rows() -> Iterator[tables.Row]:
        for network in networks:
            task, made = sides(network, peers, options.device)
            first_calls.append((network.name, check(network, task, made)))
            yield network.name, median_seconds(made, options.seconds)
            counts.append(flops.count(network.work, task))
            if options.device == "cpu":
                peaks.append(flops.peak())

    columns = {peer: [peer] for peer in peers}
    fastest = {"PyTorch's fastest": [EAGER, COMPILED]} if COMPILED in peers else {}
    groups = {"Training steps": [network.name for network in networks if network.work == "train"]}
    seen = tables.print_ratios("Model", rows(), columns | fastest, groups=groups)
    if peaks:
        _print_shares(seen, counts, max(peaks))
    tables.print_ratios("First call", first_calls, {x: [x] for x in peers if x != EAGER}, "s")
    if options.plots and peers:
        tables.plot(seen, options.plots / "networks.svg")


def _print_shares(rows: list[tables.Row], counts: list[int], peak: float) -> None:
    title = f"Share of the FMA peak, {peak / 1e9:.0f} GFLOP/s"
    tables.print_header(title, "GFLOP", *rows[0][1])
    for (name, seconds), count in zip(rows, counts, strict=True):
        shares = (f"{count / figure / peak:.0%}" for figure in seconds.values())
        tables.print_row(name, f"{count / 1e9:.2f}", *shares)


def _started_peers(options: Options) -> list[str]:
    """Has each library pay for its start, and says why if `torch.compile` is left out."""
    wanted = {JAX: options.wants("jax"), EAGER: HAS_TORCH and options.wants("torch")}
    peers = [peer for peer, is_wanted in wanted.items() if is_wanted]
    check_agreement(sides(WARM_UP, peers, options.device)[1])
    if EAGER not in peers or not options.wants(COMPILED):
        print(f"\n`{COMPILED}` was not measured.")
        return peers
    side = sides(WARM_UP, [COMPILED], options.device)[1][-1]
    try:
        side.run()
    except Exception as error:  # Without a C++ compiler or Python's headers, for example.
        print(f"\n`{COMPILED}` was not measured, since it fails here: {type(error).__name__}.")
        return peers
    return [*peers, COMPILED]


def sides(network: Network, peers: list[str], device: str) -> tuple[Task, list[Side]]:
    """Ours comes first."""
    task, work = network.make(np.random.default_rng(0)), network.work
    made = [getattr(in_zymase, work)(task, device)]
    if JAX in peers:
        made.append(getattr(in_jax, work)(task, device))
    if EAGER in peers or COMPILED in peers:
        from benchmarks.networks import in_torch

        made += in_torch.eager(EAGER, work, task, device) if EAGER in peers else []
        made += [in_torch.compiled(COMPILED, work, task, device)] if COMPILED in peers else []
    return task, [_compared_by_update(side, task) for side in made] if work == "train" else made


def check(network: Network, task: Task, made: list[Side]) -> dict[str, float]:
    """Among a million ReLUs a near tie flips, and moves one channel's gradient by some percent."""
    if network.work == "train" and task.inputs[0].ndim == 4:
        return check_agreement(made, 2e-2, by_norm=True)
    return check_agreement(made)


def _compared_by_update(side: Side, task: Task) -> Side:
    """A layer's parameters count as one array, since a bias before a BatchNorm has no gradient."""
    before = in_zymase.arrays(task.model)

    def updates():
        found = []
        for new, old in zip(side.outcome(), before, strict=True):
            moved = {name: (new[name] - x).ravel() for name, x in old.items()}
            found += [moved.pop(name) for name in old if "running" in name]
            found.append(np.concatenate(list(moved.values())))
        return found

    return side._replace(outcome=updates)
