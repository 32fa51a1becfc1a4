"""`kerasreg train`: results, overwriting and invalid recipes."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import keras
import numpy as np
import pytest
from cli_helpers import ROOT, read_files, read_history, read_json
from helpers import assert_same_weights, run_command

import kerasreg as kr


def test_metrics_are_those_of_the_saved_model(project):
    run_directory = project / "run"
    metrics = read_json(run_directory / "metrics.json")
    assert list(metrics) == ["train", "validation", "test"]
    model = keras.saving.load_model(run_directory / "model.keras")
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    scores = model.evaluate(*kr.data.load(project / "data.npz").test, verbose=0, return_dict=True)
    assert metrics["test"] == pytest.approx(scores, abs=1e-5)
    assert scores["accuracy"] == 1


def test_history_has_a_row_for_every_epoch(project):
    run_directory, metrics = project / "run", read_json(project / "run" / "metrics.json")
    rows = read_history(run_directory)
    assert [row["epoch"] for row in rows] == ["1", "2", "3", "4"]
    assert float(rows[-1]["val_loss"]) == pytest.approx(metrics["validation"]["loss"], rel=1e-3)


def test_report_has_the_plots_and_the_test_loss(project):
    run_directory, metrics = project / "run", read_json(project / "run" / "metrics.json")
    html = (run_directory / "report.html").read_text()
    assert html.count("data:image/png") == 4
    assert f"{metrics['test']['loss']:.4f}" in html


@pytest.mark.slow
def test_completed_recipe_reproduces_the_weights(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "run").mkdir(parents=True)
    (tmp_path / "runs" / "run" / "notes.txt").touch()
    assert run_command("train", project / "run" / "recipe.toml") == 0
    assert_same_weights(kr.load_pretrained("runs/run-2"), kr.load_pretrained(project / "run"), atol=0)
    output = capsys.readouterr().out
    assert "58 train, 6 validation, 16 test; inputs (4, 4, 1); 2 classes" in output
    assert "epoch 4/4" in output


@pytest.fixture
def finished_run(project, tmp_path):
    run_directory = shutil.copytree(project / "run", tmp_path / "run")
    (run_directory / "notes.txt").write_text("user file")
    return run_directory


def test_finished_run_is_unchanged_without_overwrite(run_train, finished_run):
    expected = read_files(finished_run)
    assert "contains a finished run. Choose another --out, or pass --overwrite." in run_train()
    assert read_files(finished_run) == expected


def test_overwrite_keeps_a_finished_run_if_training_cannot_start(run_train, finished_run):
    expected = read_files(finished_run)
    assert "matches none" in run_train("techniques.0.where=nothing", options=["--overwrite"])
    assert read_files(finished_run) == expected


@pytest.mark.slow
def test_overwrite_replaces_only_the_files_of_the_run(run_train, finished_run):
    assert run_train("techniques.dropout.rate=0.2", options=["--overwrite"]) == 0
    assert len(read_history(finished_run)) == 2
    assert (finished_run / "notes.txt").read_text() == "user file"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoks=3", "unknown key 'training.epoks'. Did you mean 'epochs'"),
        ("epochs=3", "Did you mean 'training.epochs'"),
        ("training.epochs=many", "training.epochs: Input should be a valid integer"),
        ("techniques.0.rat=0.1", "Did you mean 'rate'"),
        ("techniques.0.rate=1", "below 1. Received: 1"),
        ("techniques=[{type='L2', strength=-1}]", "at least 0. Received: -1"),
        ("techniques=[{type='L1', exact_zeros='false'}]", "true or false"),
        ("techniques.0.type=Dropuot", "Did you mean 'Dropout'"),
        ("techniques.7.rate=0.1", "0 (Dropout), 1 (Augment)"),
        ("techniques.1.layers=[{type='Lambda'}]", "unknown name 'Lambda'"),
        ("techniques=[{type='Dropout', kind='block', where='dense1'}]", "requires feature maps"),
        ("model.hiden=[3]", "Did you mean 'hidden'"),
        ("model.factory=convent", "Did you mean 'convnet'"),
        ("early_stopping.patiense=3", "Did you mean 'patience'"),
        ("early_stopping.monitor=val_los", "val_loss"),
        ("data.source=fashion_mnsit", "Did you mean 'fashion_mnist'"),
        ("format=2", "newer kerasreg"),
        ("nonsense", "KEY=VALUE"),
    ],
)
def test_invalid_recipe_prints_one_line_and_creates_no_directory(run_train, tmp_path, override, message):
    output = run_train(override)
    assert message in output
    assert "\n" not in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("content", "message"), [(b"", "is empty"), (b"seed = .1", "line 1"), (b"PK\xdc", "--data")])
def test_unreadable_recipe_file_is_reported(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    assert message in run_command("train", tmp_path / "bad.toml")


@pytest.mark.slow
def test_regression_reports_rmse(run_train, tmp_path):
    assert run_train(options=["--target", "brightness"]) == 0
    assert set(read_json(tmp_path / "run" / "metrics.json")["test"]) == {"loss", "rmse"}


@pytest.mark.slow
def test_autoencoder_reports_the_reconstruction_rmse(run_train, tmp_path, project, capsys):
    assert run_train("model.factory=autoencoder") == 0
    x, y = kr.data.load(project / "data.npz").test
    expected = pytest.approx(np.sqrt(np.mean((kr.load_pretrained(tmp_path / "run")(x) - x) ** 2)), rel=1e-4)
    assert read_json(tmp_path / "run" / "metrics.json")["test"]["rmse"] == expected
    np.savez(tmp_path / "other.npz", x=x, y=y)
    capsys.readouterr()
    assert run_command("evaluate", tmp_path / "run", "--data", tmp_path / "other.npz") == 0
    assert json.loads(capsys.readouterr().out)["rmse"] == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The validation loss did not fall")
@pytest.mark.parametrize("phase", ["retrain", "keep_training"])
def test_refit_phase_keeps_the_holdout_score(run_train, tmp_path, phase):
    assert run_train(f"early_stopping={{then='{phase}', max_epochs=1}}", "training.schedule=cosine") == 0
    rows = read_history(tmp_path / "run")
    assert [row["phase"] for row in rows] == ["fit", "fit", *[phase] * (2 if phase == "retrain" else 1)]
    holdout_loss = read_json(tmp_path / "run" / "metrics.json")["validation"]["loss"]
    assert holdout_loss == pytest.approx(min(float(row["val_loss"]) for row in rows[:2]), rel=1e-3)


@pytest.mark.slow
def test_soft_weight_sharing_writes_the_compressed_model(run_train, tmp_path):
    assert run_train("techniques=[{type='SoftWeightSharing', components=5}]") == 0
    network = kr.compression.load(tmp_path / "run" / "model.krz")
    assert_same_weights(network, kr.load_pretrained(tmp_path / "run"), atol=0)
    assert len(np.unique(network.get_layer("dense1").kernel)) <= 5


def test_non_finite_loss_stops_the_run_and_saves_the_last_finite_model(run_train, tmp_path):
    schedule = "{type='PiecewiseConstantDecay', boundaries=[9], values=[0.0, 1e38]}"
    assert "l2 became inf in batch 3 of epoch 2" in run_train(f"techniques=[{{type='L2', strength={schedule}}}]")
    assert all(np.isfinite(weight).all() for weight in kr.load_pretrained(tmp_path / "run").get_weights())
    assert len((tmp_path / "run" / "history.csv").read_text().splitlines()) == 2


@pytest.mark.slow
def test_train_script_prints_no_startup_logs_or_traceback(project, tmp_path):
    def run_script(*arguments):
        command = [sys.executable, ROOT / "scripts" / "train.py", project / "recipe.toml", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env={"PATH": os.defpath, "HOME": str(tmp_path)}
        )

    successful_process = run_script("--set", "training.epochs=1")
    assert (successful_process.returncode, successful_process.stderr) == (0, "")
    assert "test " in successful_process.stdout
    failed_process = run_script("--set", "training.epoch=1")
    assert (failed_process.returncode, failed_process.stderr.count("\n")) == (1, 1)


@pytest.mark.slow
def test_warm_start_copies_all_weights_for_the_same_classes(project, run_train, tmp_path):
    assert run_train(f"model.start={project / 'run'}", "training.learning_rate=1e-12") == 0
    assert_same_weights(kr.load_pretrained(tmp_path / "run"), kr.load_pretrained(project / "run"))


@pytest.mark.slow
def test_warm_start_copies_the_hidden_layers_for_another_task(project, run_train, tmp_path):
    assert run_train(f"model.start={project / 'run'}", "training.learning_rate=1e-12", "data.target=brightness") == 0
    assert_same_weights(*(kr.load_pretrained(parent / "run").get_layer("dense1") for parent in (tmp_path, project)))


def test_warm_start_rejects_another_architecture(project, run_train):
    assert "shaped [(16, 9), (9,)]" in run_train(f"model.start={project / 'run'}", "model.hidden=[9]")


def test_warm_start_without_a_recipe_stores_the_architecture_of_the_checkpoint(project, tmp_path):
    options = ["--set", f"model.start={project / 'run'}", "--set", "training.epochs=1", "--out", tmp_path / "run"]
    assert run_command("train", "--data", project / "data.npz", *options) == 0
    model = tomllib.loads((tmp_path / "run" / "recipe.toml").read_text())["model"]
    checkpoint_model = tomllib.loads((project / "run" / "recipe.toml").read_text())["model"]
    assert model == checkpoint_model | {"start": str(project / "run")}
