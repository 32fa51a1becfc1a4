import numpy as np
import pytest
import tensorflow as tf
from helpers import run_command
from tuning_cases import X, write_recipe

import kerasreg as kr
from kerasreg._backend import backend

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Interpreter is deprecated")]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    assert run_command("train", write_recipe(directory), "--out", directory / "run") == 0
    return directory / "run"


@pytest.fixture(scope="module")
def export_directory(run_directory):
    assert run_command("export", run_directory, "--out", run_directory.parent / "exported") == 0
    return run_directory.parent / "exported"


def test_exported_files_predict_like_the_model(run_directory, export_directory):
    expected = kr.load_pretrained(run_directory)(X[:3])
    saved_model = tf.saved_model.load(str(export_directory / "saved_model"))
    interpreter = tf.lite.Interpreter(str(export_directory / "model.tflite"))
    np.testing.assert_allclose(saved_model.serve(X[:3]), expected, atol=1e-5)
    np.testing.assert_allclose(interpreter.get_signature_runner()(input=X[:3])["output_0"], expected, atol=1e-5)


def test_export_does_not_overwrite_exported_files(run_directory, export_directory):
    assert "already contains" in run_command("export", run_directory, "--out", export_directory)


def test_export_deletes_files_whose_predictions_differ(run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "run_exported_model", lambda path, x: {"output_0": np.full((len(x), 1), 99.0)})
    assert "differ" in run_command("export", run_directory, "--out", tmp_path / "exported", "--format", "savedmodel")
    assert list((tmp_path / "exported").iterdir()) == []
