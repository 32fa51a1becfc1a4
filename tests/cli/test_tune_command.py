import csv
import tomllib

import pytest
from helpers import run_command
from tuning_cases import write_recipe

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tune")
    options = ["--trials", 2, "--workers", 1, "--storage", directory / "search.db", "--out", directory / "run"]
    assert run_command("tune", write_recipe(directory), *options) == 0
    return directory / "run"


def test_tune_writes_the_trials_and_a_run_of_the_best_recipe(run_directory):
    techniques = tomllib.loads((run_directory / "recipe.toml").read_text())["techniques"]
    trials = csv.DictReader((run_directory / "trials.csv").read_text().splitlines())
    assert [trial["techniques"] for trial in trials] == ["none", f"L1(strength={techniques[0]['strength']})"]


def test_tune_does_not_overwrite_a_finished_run(run_directory):
    assert "a finished run" in run_command("tune", run_directory.parent / "linear.toml", "--out", run_directory)
