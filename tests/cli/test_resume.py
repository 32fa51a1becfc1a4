"""`kerasreg train`: interrupting and resuming runs."""

import errno
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cli_helpers import ROOT, read_files, read_json
from helpers import assert_same_weights, run_command

import kerasreg as kr
from kerasreg_cli.progress import ProgressDisplay


def interrupt_in_epoch(monkeypatch, epoch):
    def on_train_batch_end(self, batch, logs=None):
        if (self._epoch + 1, batch) == (epoch, 1):
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressDisplay, "on_train_batch_end", on_train_batch_end)


@pytest.fixture
def unfinished_run(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "format1" / "unfinished", tmp_path / "run")


@pytest.mark.slow
def test_interrupted_run_saves_a_model_and_resumes_to_the_same_result(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments, run_directory = ("train", project / "recipe.toml", "--seed", 3), tmp_path / "runs" / project.name
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert run_command(*arguments) == 130
    assert kr.load_pretrained(run_directory).output_shape == (None, 2)
    assert run_command(*arguments) == 0
    assert_same_weights(kr.load_pretrained(run_directory), kr.load_pretrained(project / "run"), atol=0)
    assert (run_directory / "history.csv").read_text() == (project / "run" / "history.csv").read_text()
    assert read_json(run_directory / "run.json") == {"format": 1, "finished": True}
    assert not (run_directory / ".resume").exists()


def test_unfinished_run_of_another_recipe_is_rejected_with_the_command_that_resumes_it(unfinished_run):
    message = run_command("train", unfinished_run, "--seed", 9)
    assert "another recipe, which differs in seed. Choose another --out, or pass --overwrite." in message
    assert f"`kerasreg train {unfinished_run}`" in message


@pytest.mark.slow
def test_resume_rejects_changed_data(project, run_train, tmp_path, monkeypatch):
    arrays = dict(np.load(project / "data.npz"))
    np.savez(tmp_path / "data.npz", **arrays)
    interrupt_in_epoch(monkeypatch, 2)
    assert run_train(options=["--data", tmp_path / "data.npz"]) == 130
    np.savez(tmp_path / "data.npz", **arrays | {"x": 255 - arrays["x"]})
    assert "differs in its inputs" in run_command("train", tmp_path / "run")


@pytest.mark.slow
def test_run_killed_with_sigkill_resumes_to_the_same_weights():
    command = [sys.executable, ROOT / "scripts" / "kill_and_resume.py", "--kills", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "weights and history equal" in process.stdout


@pytest.mark.parametrize("failure", ["unreadable data", "invalid technique", "interrupt", "full disk"])
def test_overwrite_deletes_nothing_before_an_epoch_is_saved(run_train, unfinished_run, tmp_path, monkeypatch, failure):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "full")

    expected_files, overrides = read_files(unfinished_run), []
    if failure == "unreadable data":
        (tmp_path / "corrupt.npz").write_text("not an archive")
        overrides = [f"data.source={tmp_path / 'corrupt.npz'}"]
    elif failure == "invalid technique":
        overrides = ["techniques.0.where=nothing"]
    elif failure == "interrupt":
        interrupt_in_epoch(monkeypatch, 1)
    else:
        monkeypatch.setattr(np, "savez", raise_disk_full)
    assert run_train(*overrides, options=["--overwrite"]) != 0
    assert read_files(unfinished_run) == expected_files


@pytest.mark.slow
def test_run_that_overwrote_an_unfinished_one_resumes_from_the_new_state(project, unfinished_run, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert run_command("train", project / "recipe.toml", "--seed", 3, "--out", unfinished_run, "--overwrite") == 130
    assert f"`kerasreg train {unfinished_run}`" in capsys.readouterr().out
    assert len(list(unfinished_run.rglob("state.npz"))) == 1
    assert run_command("train", unfinished_run) == 0
    assert "epoch 2/4" not in capsys.readouterr().out
    assert_same_weights(kr.load_pretrained(unfinished_run), kr.load_pretrained(project / "run"), atol=0)
