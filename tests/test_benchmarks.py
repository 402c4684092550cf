import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from benchmarks import pages, tables, training
from benchmarks.adjoints import by_hand
from benchmarks.adjoints.problems import PROBLEMS
from benchmarks.networks import flops, models, suite
from benchmarks.race import HAS_TORCH, NoSuchRow, Options, Side, check_agreement
from benchmarks.workloads import CONVNETS, TRAINING

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("by_norm", [False, True])
@pytest.mark.parametrize("other", [[1.0, 2.1], [1.0, np.nan]])
def test_sides_that_disagree_are_refused(other, by_norm):
    def side(name, values):
        return Side(name, lambda: None, lambda: [np.array(values)])

    with pytest.raises(AssertionError, match="ours and theirs disagree"):
        check_agreement([side("ours", [1.0, 2.0]), side("theirs", other)], by_norm=by_norm)


@pytest.mark.parametrize("workload", CONVNETS, ids=lambda workload: workload.name)
def test_a_tuned_training_step_makes_the_update_that_jax_makes(workload):
    with mock.patch.object(training, "HAS_TORCH", False):
        check_agreement(workload.sides("cpu"))


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_an_adjoint_by_hand_matches_differences_of_its_loop(problem):
    x, *rest = problem.arguments(problem.small)
    value, gradient = getattr(by_hand, problem.name)(x, *rest)
    direction = np.random.default_rng(1).normal(size=x.shape)
    here, ahead, behind = (problem.function(x + h * direction, *rest) for h in (0, 1e-6, -1e-6))
    np.testing.assert_allclose(value, here, rtol=1e-12)
    np.testing.assert_allclose(np.vdot(gradient, direction), (ahead - behind) / 2e-6, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("network", models.SMALL, ids=lambda network: network.name)
def test_a_model_is_the_same_in_each_library(network):
    peers = [suite.JAX, suite.EAGER] if HAS_TORCH else [suite.JAX]
    suite.check(network, *suite.sides(network, peers, "cpu"))


def test_resnet_18_has_its_published_number_of_multiplications():
    (network,) = Options(only=["resnet-18"]).chosen(models.NETWORKS)
    count = flops.count(network.work, network.make(np.random.default_rng(0)))
    assert count / 2 == pytest.approx(1.81e9, rel=0.01)


def test_a_word_picks_the_row_of_that_name_or_else_all_that_contain_it():
    rows = ["Insertion sort", "Sort", "Jacobi 1", "Jacobi 2"]
    assert Options(only=["jacobi", "sort"]).chosen(rows, str) == rows[1:]
    with pytest.raises(NoSuchRow, match="no row is named heat"):
        Options(only=["heat"]).chosen(rows, str)


def test_a_ratio_is_to_the_fastest_of_the_peers_that_a_row_has(capsys):
    rows = [("one", {"zymase": 1, "a": 8, "b": 2}), ("two", {"zymase": 2, "a": 16})]
    tables.print_ratios("Row", rows, {"b": ["b"], "both": ["a", "b"]}, "s", {"Last": ["two"]})
    assert capsys.readouterr().out.replace(" ", "").split()[2:] == [
        "|one|1.00|2.00x|2.00x|",
        "|two|2.00||8.00x|",
        "|Geometricmean||2.00x|4.00x|",
        "|Minimum||2.00x|2.00x|",
        "|Last,geometricmean|||8.00x|",
    ]


def test_a_page_keeps_its_prose_when_its_figures_are_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- one -->\nstale\n<!-- /one -->\nAfter\n")
    for name, figure in ("one", 1), ("two", 2), ("two", 3):
        with pages.pasted(page, name, "Hardware"):
            print(f"| {figure:>8} |")
    words = [word for word in page.read_text().split() if word.isalnum()]
    assert " ".join(words) == "Before one Hardware 1 After Two two Hardware 3"


@pytest.mark.slow
def test_the_command_checks_and_reports_each_training_step(tmp_path):
    page = tmp_path / "page.md"
    command = [sys.executable, "-m", "benchmarks", "training", "--seconds=0", f"--write={page}"]
    subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    picture = (tmp_path / "plots/page/training.svg").read_text()
    for workload in TRAINING:
        assert page.read_text().count(workload.name) == 3
        assert workload.name in picture
