import pytest
from helpers import run_command
from tuning_cases import write_recipe


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("diagnose")
    assert run_command("train", write_recipe(directory), "--out", directory / "run") == 0
    return directory / "run"


def test_train_writes_the_verdict_to_the_report(run_directory):
    assert "Verdict: overfitting" in (run_directory / "report.html").read_text("utf-8")


def test_diagnose_prints_and_writes_the_verdict(run_directory, tmp_path, capsys):
    assert run_command("diagnose", run_directory, "--out", tmp_path / "page.html") == 0
    assert capsys.readouterr().out.startswith("Verdict: overfitting")
    assert "Verdict: overfitting" in (tmp_path / "page.html").read_text("utf-8")
