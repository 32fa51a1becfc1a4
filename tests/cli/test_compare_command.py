import csv
import json

import pytest
from helpers import run_command
from scipy import stats
from tuning_cases import write_recipe

import kerasreg as kr
from kerasreg.recipes import comparison


def run_comparison(output_directory):
    options = ["--techniques", "none", "--techniques", "L1(0.1)", "--seeds", 2, "--out", output_directory]
    assert run_command("compare", output_directory.parent / "linear.toml", *options) == 0


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = write_recipe(tmp_path_factory.mktemp("compare")).parent / "comparison"
    run_comparison(directory)
    return directory


@pytest.mark.slow
def test_compare_reports_a_paired_confidence_interval(output_directory):
    def read_test_rmses(pattern):
        return [json.loads(path.read_text())["test"]["rmse"] for path in sorted(output_directory.glob(pattern))]

    t_test = stats.ttest_rel(read_test_rmses("2-*/*/metrics.json"), read_test_rmses("1-*/*/metrics.json"))
    low, high = t_test.confidence_interval()
    row = list(csv.DictReader((output_directory / "comparison.csv").read_text().splitlines()))[1]
    assert float(row["test_minus_first"]) == pytest.approx((high + low) / 2, rel=1e-4)
    assert float(row["test_minus_first_margin"]) == pytest.approx((high - low) / 2, rel=1e-4)


@pytest.mark.slow
def test_compare_does_not_repeat_finished_runs(output_directory):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in output_directory.glob("*/*/model.keras")}

    expected_times = get_modification_times()
    run_comparison(output_directory)
    assert len(expected_times) == 4
    assert get_modification_times() == expected_times


def test_compare_rejects_recipes_with_different_data(tmp_path):
    assert "differ in data.source" in run_command("compare", write_recipe(tmp_path), "convnet.fashion_sample.default")


def test_parse_techniques_reads_constructor_calls():
    expected = [{"type": "Dropout", "rate": 0.3, "where": ["a"]}, {"type": "Augment"}]
    assert comparison.parse_techniques("kr.Dropout(0.3, where=['a']), Augment") == expected


@pytest.mark.parametrize("text", ["L2(print(1))", "L2(1) + L1(2)", "exit()"])
def test_parse_techniques_rejects_other_expressions(text):
    with pytest.raises(kr.KerasregError):
        comparison.parse_techniques(text)
