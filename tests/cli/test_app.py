"""`evaluate`, `predict`, `list`, and the errors that are reported before Keras is imported."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cli_helpers import CLASS_NAMES, ROOT, read_json
from helpers import run_command
from PIL import Image


def test_evaluate_reproduces_the_test_scores_of_the_run(project, capsys):
    assert run_command("evaluate", project / "run") == 0
    assert json.loads(capsys.readouterr().out) == read_json(project / "run" / "metrics.json")["test"]


def evaluate_with_labels(project, directory, labels, *options):
    x = np.array([20, 220, 220, 220], "uint8")[:, None, None] * np.ones((9, 9), "uint8")
    np.savez(directory / "other.npz", x=x, y=labels)
    return run_command("evaluate", project / "run", "--data", directory / "other.npz", *options)


def test_evaluate_matches_labels_by_name(project, tmp_path, capsys):
    assert evaluate_with_labels(project, tmp_path, np.array(CLASS_NAMES)[[0, 1, 1, 0]]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "has the classes cat"),
        (["--split", "test"], "no split 'test'"),
        (["--target", "a", "--target", "b"], "`target` (--target) must name 1 column"),
    ],
)
def test_evaluate_rejects_unknown_classes_splits_and_targets(project, tmp_path, options, message):
    assert message in evaluate_with_labels(project, tmp_path, ["cat"] * 4, *options)


@pytest.mark.parametrize(
    ("x", "message"), [(np.full((2, 4, 4), -0.4), "without normalizing"), (np.zeros((0, 4, 4)), "")]
)
def test_commands_reject_normalized_or_empty_images(project, run_train, tmp_path, x, message):
    path = tmp_path / "bad.npz"
    np.savez(path, x=np.tile(x, (20, 1, 1)), y=np.arange(20 * len(x)) % 2)
    run_directory = project / "run"
    for output in (
        run_train(options=["--data", path]),
        run_command("evaluate", run_directory, "--data", path),
        run_command("predict", run_directory, path),
    ):
        assert message in output
        assert "bad.npz" in output


def test_predict_converts_images_and_escapes_formulas(project, tmp_path, capsys):
    Image.new("RGB", (30, 20), (220, 220, 220)).save(tmp_path / "a.JPG")
    Image.new("RGBA", (5, 5), (255, 255, 255, 0)).save(tmp_path / "b.png")
    Image.fromarray(np.full((4, 4), 20 * 257, "uint16")).save(tmp_path / "c.png")
    Image.fromarray(np.full((4, 4), 0.9, "float32")).save(tmp_path / "d.tif")
    (tmp_path / "._a.JPG").write_text("AppleDouble metadata")
    np.save(tmp_path / "arrays.npy", np.stack([np.full((4, 4), 0.05), np.full((4, 4), 0.9)]))
    assert run_command("predict", project / "run", tmp_path, tmp_path / "arrays.npy") == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    class_names = ["'=dark()", CLASS_NAMES[1]]
    assert [row["prediction"] for row in rows] == [class_names[label] for label in (1, 0, 0, 1, 0, 1)]
    assert all(0.5 < float(row["probability"]) <= 1 for row in rows)


def test_predict_prints_no_rows_if_a_file_is_unreadable(project, tmp_path, capsys):
    np.save(tmp_path / "arrays.npy", np.zeros((2, 4, 4)))
    (tmp_path / "broken.png").write_text("no image")
    assert "broken.png" in run_command("predict", project / "run", tmp_path / "arrays.npy", tmp_path)
    assert not capsys.readouterr().out


def run_without_keras(*arguments):
    """Run the CLI in a new process, assert that it imports no numerical library, and return the process."""
    command = [sys.executable, "-X", "importtime", "-m", "kerasreg_cli", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "kerasreg_base" in modules
    assert not modules & {"kerasreg", "keras", "tensorflow", "numpy"}
    return process


@pytest.mark.parametrize(("argument", "expected"), [("--help", "predict"), ("list", "convnet.fashion_mnist.best")])
def test_help_and_list_do_not_import_keras(argument, expected):
    process = run_without_keras(argument)
    assert process.returncode == 0
    assert expected in process.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "evaluate {name}",
        "predict {name} image.png",
        "diagnose {name}",
        "export {name}",
        "train {name}",
        "train --set model.start={name}",
    ],
)
def test_unknown_name_is_reported_without_importing_keras(arguments):
    process = run_without_keras(*arguments.format(name="convnet.fashion_mnist.bset").split())
    assert process.returncode == 1
    assert "Did you mean 'convnet.fashion_mnist.best'" in process.stderr


@pytest.mark.parametrize("command", ["train", "tune", "compare"])
def test_invalid_recipe_is_reported_without_importing_keras(command):
    assert "error: convnet" in run_without_keras(command, "--set", "training.epoch=1").stderr


@pytest.mark.parametrize(
    ("file_name", "message"), [("model.keras", "corrupt: the SHA-256"), ("card.json", "card.json is corrupt")]
)
def test_corrupt_checkpoint_is_reported_without_importing_keras(tmp_path, file_name, message):
    run_directory = shutil.copytree(ROOT / "tests" / "fixtures" / "format1" / "run", tmp_path / "run")
    (run_directory / file_name).write_bytes((run_directory / file_name).read_bytes()[:-2])
    assert message in run_without_keras("evaluate", run_directory).stderr
