"""Backward compatibility with stored files. The fixtures are never regenerated."""

import csv
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import optuna
import pytest
from cli_helpers import read_json
from fixtures.format1 import programs
from helpers import assert_same_weights, make_images, run_command

import kerasreg as kr
from kerasreg.recipes import builders
from kerasreg.utils.random import get_seed_states
from kerasreg_base import recipe_files

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
X, Y = make_images()


def list_stored_variables(model):
    return [*model.weights, *get_seed_states(model), *model.optimizer.variables]


@pytest.mark.filterwarnings("error:Skipping")
def test_regularized_model_restores_all_state_and_continues_training():
    expected, model = read_json(FIXTURES / "expected.json"), keras.saving.load_model(FIXTURES / "regularized.keras")
    assert [type(technique).__name__ for technique in model.techniques] == expected["techniques"]
    assert model.placements() == expected["placements"]
    assert model.penalties() == pytest.approx(expected["penalties"], rel=1e-4)
    sums = [np.abs(variable.numpy().astype("float64")).sum() for variable in list_stored_variables(model)]
    assert sums == pytest.approx(expected["sums"], rel=1e-9)
    for network in (model, kr.compression.load(FIXTURES / "network.krz")):
        np.testing.assert_allclose(network(X), expected["outputs"], atol=1e-5)
    assert np.isfinite(model.train_on_batch(X, Y))


def test_recipe_resolves_to_the_stored_recipe_of_its_run():
    resolved_recipe, stored_recipe = (
        builders.resolve_defaults(recipe_files.read_recipe(directory / "recipe.toml"))
        for directory in (FIXTURES, FIXTURES / "run")
    )
    assert resolved_recipe == stored_recipe


def test_run_evaluates_to_the_stored_scores(capsys):
    assert run_command("evaluate", FIXTURES / "run") == 0
    assert json.loads(capsys.readouterr().out) == pytest.approx(
        read_json(FIXTURES / "run" / "metrics.json")["test"], abs=1e-5
    )


def test_unfinished_run_resumes_to_the_stored_weights(tmp_path, capsys):
    directory = shutil.copytree(FIXTURES, tmp_path / "copy")
    assert run_command("train", directory / "unfinished") == 0
    assert "epoch 2/3" not in capsys.readouterr().out
    assert_same_weights(kr.load_pretrained(directory / "unfinished"), kr.load_pretrained(directory / "run"), atol=1e-5)


@pytest.fixture
def run_with_replaced_start(tmp_path):
    """A finished run whose `model.start` now names a checkpoint with another architecture."""
    run_directory = shutil.copytree(FIXTURES / "run", tmp_path / "run")
    shutil.copy(FIXTURES / "data.npz", tmp_path)
    path = run_directory / "recipe.toml"
    path.write_text(path.read_text().replace("[model]", '[model]\nstart = "convnet.fashion_mnist.best"'))
    assert "Remove all keys but `start`" in run_command("train", run_directory, "--out", tmp_path / "new")
    return run_directory


def test_run_with_a_replaced_start_checkpoint_evaluates(run_with_replaced_start, capsys):
    capsys.readouterr()
    assert run_command("evaluate", run_with_replaced_start) == 0
    expected = read_json(FIXTURES / "run" / "metrics.json")["test"]
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "command", ["predict run data.npz", "diagnose run", pytest.param("export run", marks=pytest.mark.slow)]
)
def test_run_with_a_replaced_start_checkpoint_supports_the_command(run_with_replaced_start, command, monkeypatch):
    monkeypatch.chdir(run_with_replaced_start.parent)
    assert run_command(*command.split()) == 0


def parse_predictions(text, convert_number=float):
    """Return the cells of CSV text as a flat list."""

    def parse_cell(cell):
        try:
            return convert_number(float(cell))
        except ValueError:
            return cell

    return [parse_cell(cell) for row in csv.reader(io.StringIO(text)) for cell in row]


@pytest.mark.parametrize(("name", "input_file"), [("table", "new.csv"), ("tagger", "new.txt")])
def test_run_with_preprocessing_predicts_the_stored_values_from_raw_inputs(name, input_file, monkeypatch, capsys):
    monkeypatch.chdir(FIXTURES / name)
    assert run_command("predict", "run", input_file) == 0
    expected = parse_predictions(Path("predictions.csv").read_text(), lambda value: pytest.approx(value, rel=1e-3))
    assert parse_predictions(capsys.readouterr().out) == expected


@pytest.mark.parametrize("name", ["table", "tagger"])
def test_run_with_preprocessing_evaluates_to_the_stored_scores(name, capsys):
    assert run_command("evaluate", FIXTURES / name / "run") == 0
    scores, expected = json.loads(capsys.readouterr().out), read_json(FIXTURES / name / "run" / "metrics.json")["test"]
    assert {metric: scores[metric] for metric in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_tuning_database_opens_and_keeps_its_trials(tmp_path):
    path = shutil.copy(FIXTURES / "tuning.db", tmp_path)
    (name,) = optuna.get_all_study_names(f"sqlite:///{path}")
    expected = optuna.load_study(study_name=name, storage=f"sqlite:///{path}").trials[:3]
    assert [trial.state.name for trial in expected] == ["COMPLETE"] * 3
    assert len(programs.run_search(path).trials) >= 3
    assert optuna.load_study(study_name=name, storage=f"sqlite:///{path}").trials[:3] == expected


def test_interrupted_fit_resumes_to_the_result_of_the_uninterrupted_one(tmp_path):
    expected, epochs = read_json(FIXTURES / "interrupted_fit" / "expected.json"), []
    assert expected["best"][1] < programs.INTERRUPTED_EPOCH - 1
    state_directory = shutil.copytree(FIXTURES / "interrupted_fit" / "state", tmp_path / "state")
    recorder = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    result = programs.run_fit(state_directory, recorder)
    assert epochs == list(range(programs.INTERRUPTED_EPOCH, len(expected["history"]["loss"])))
    assert result["best"] == pytest.approx(expected["best"], rel=1e-4)
    # The final weights are those of the best epoch, so only the history verifies the rest of the state.
    for name, values in expected["history"].items():
        assert result["history"][name] == pytest.approx(values, rel=1e-4), name
    for weight, expected_weight in zip(result["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(weight, expected_weight, atol=1e-5)


def assert_stored_state(model, x, name):
    state = programs.describe_state(model, x)
    for key, expected in read_json(FIXTURES / "models" / f"{name}.json").items():
        assert state[key] == pytest.approx(expected, rel=1e-4, abs=1e-5), key


@pytest.mark.filterwarnings("error:Skipping")
@pytest.mark.parametrize("name", programs.MODEL_BUILDERS)
def test_keras_file_restores_all_variables(name):
    _, x, _ = programs.MODEL_BUILDERS[name]()
    assert_stored_state(keras.saving.load_model(FIXTURES / "models" / f"{name}.keras"), x, name)


@pytest.mark.parametrize("name", programs.MODEL_BUILDERS)
def test_keras_file_continues_training(name):
    _, _, fit_arguments = programs.MODEL_BUILDERS[name]()
    model = keras.saving.load_model(FIXTURES / "models" / f"{name}.keras")
    assert np.isfinite(model.fit(**fit_arguments, verbose=0).history["loss"]).all()
    assert int(model.optimizer.iterations) > 2


@pytest.mark.parametrize("name", programs.MODEL_BUILDERS)
def test_keras_file_restores_the_constructor_arguments(name):
    def list_arguments(model):
        objects = [*getattr(model, "techniques", model.layers), *keras.tree.flatten(model.loss)]
        objects += [hook for weight in model.weights for hook in (weight.regularizer, weight.constraint) if hook]
        return [
            (type(item), {key: value for key, value in item.get_config().items() if isinstance(value, int | float)})
            for item in objects
        ]

    expected, _, _ = programs.MODEL_BUILDERS[name]()
    assert list_arguments(keras.saving.load_model(FIXTURES / "models" / f"{name}.keras")) == list_arguments(expected)


@pytest.mark.filterwarnings("error:Skipping")
@pytest.mark.parametrize("name", programs.MODEL_BUILDERS)
def test_weights_file_restores_all_variables(name):
    model, x, _ = programs.MODEL_BUILDERS[name]()
    model.optimizer.build(model.trainable_variables)
    model.load_weights(FIXTURES / "models" / f"{name}.weights.h5")
    assert_stored_state(model, x, name)


@pytest.mark.parametrize("kind", ["normalization", "bfloat16", "int8", "int4", "float8", "lora", "int8_lora"])
def test_compressed_file_predicts_the_stored_values(kind):
    _, x = programs.build_compressible_network(kind)
    network = kr.compression.load(FIXTURES / "compressed" / f"{kind}.krz")
    expected = read_json(FIXTURES / "compressed" / "expected.json")[kind]
    np.testing.assert_allclose(network(x), expected, rtol=1e-2 if kind == "bfloat16" else 1e-4)


def test_compressed_file_without_its_vocabulary_warns_and_keeps_its_weights():
    original_network, x = programs.build_compressible_network("lookup")
    with pytest.warns(UserWarning, match="lacks the vocabulary"):
        network = kr.compression.load(FIXTURES / "compressed" / "lookup.krz")
    network.layers[0].set_vocabulary(original_network.layers[0].get_vocabulary())
    np.testing.assert_allclose(network(x), read_json(FIXTURES / "compressed" / "expected.json")["lookup"], rtol=1e-4)
