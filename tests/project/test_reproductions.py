"""The recipes in reproductions/, the experiments that need no download, and scripts/reproduce.py."""

import importlib
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import kerasreg as kr
from kerasreg import techniques
from kerasreg.recipes import builders
from kerasreg_base import recipe_files

ROOT = Path(__file__).parents[2]


@pytest.fixture
def import_experiment(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"reproductions.{name}")


@pytest.fixture
def reproduction_directory(import_experiment, monkeypatch, tmp_path):
    """Run scripts/reproduce.py on a stub experiment, and return the parent of its output directories."""
    experiment = import_experiment("experiment")
    row = {"sample_count": 1, "test_error_percent": experiment.summarize_values([1, 3])}
    result = experiment.ExperimentResult([row], experiment.create_figure())
    monkeypatch.setattr(import_experiment("averaging"), "run_experiment", lambda: result)
    options = ["--out", str(tmp_path / "report"), "--output", str(tmp_path / "results")]
    monkeypatch.setattr(sys, "argv", ["reproduce.py", "averaging", *options])
    runpy.run_path(str(ROOT / "scripts" / "reproduce.py"), run_name="__main__")
    return tmp_path


@pytest.mark.parametrize("path", sorted((ROOT / "reproductions").glob("*.toml")), ids=lambda path: path.stem)
def test_recipe_is_valid(path):
    assert builders.resolve_defaults(recipe_files.read_recipe(path)).description


def test_lecture_l2_trajectory_converges_to_ridge_solution(import_experiment):
    lecture, hessian = import_experiment("lecture"), np.array([[0.7, 0.6], [0.6, 1.5]])
    x, y = lecture.create_regression_data(hessian)
    expected = np.linalg.solve(x.T @ x / 2 + 0.3 * np.eye(2), x.T @ y / 2)
    np.testing.assert_allclose(lecture.compute_trajectory(hessian, kr.L2(0.3))[-1], expected.ravel(), atol=1e-4)


def test_reproduce_writes_markdown_table(reproduction_directory):
    expected = "| Inference | Test error, % |\n|---|---|\n| Monte Carlo, n = 1 | 2.00 \u00b1 1.41 |\n"
    assert (reproduction_directory / "report" / "averaging.md").read_text("utf-8") == expected


def test_reproduce_writes_plot(reproduction_directory):
    assert (reproduction_directory / "report" / "averaging.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_writes_json_results(reproduction_directory):
    results = json.loads((reproduction_directory / "results" / "averaging.json").read_text("utf-8"))
    assert results["rows"] == [{"sample_count": 1, "test_error_percent": {"mean": 2, "std": pytest.approx(2**0.5)}}]


def test_leaderboard_covers_every_supervised_technique(import_experiment):
    names = {template.partition("(")[0] for template in import_experiment("leaderboard").SEARCH_GRID}
    excluded = {"NeighborEmbedding", "TemporalCoherence", "VAT", "Consistency", "WordRanking", "MultiTask"}
    assert names == set(techniques.__all__) - excluded | {"none"}


def test_leaderboard_searches_three_values_per_technique(import_experiment):
    grid = import_experiment("leaderboard").SEARCH_GRID
    assert {len(values) for template, values in grid.items() if template != "none"} == {3}
