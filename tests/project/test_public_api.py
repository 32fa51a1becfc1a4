"""The interface that the user docs of commit d35ee54 show. It may grow, but no part of it may change.

In `public_api.json`, `_` is a positional parameter whose name the docs do not give, and null is a name without a
documented signature.
"""

import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import keras
import pytest
from fixtures.format1 import programs
from helpers import run_command

import kerasreg as kr

FIXTURES = Path(__file__).parents[1] / "fixtures"
SNAPSHOT = json.loads((FIXTURES / "public_api.json").read_text())
SIGNATURES = {name: signature for name, signature in SNAPSHOT["signatures"].items() if signature}
# Each strength or rate can be read and assigned as an attribute.
HYPERPARAMETERS = {
    "Adversarial": "epsilon strength",
    "Augment": "translate rotate scale erase",
    "Consistency": "strength",
    "DropConnect": "rate",
    "Dropout": "rate",
    "GroupLasso": "strength",
    "L1": "strength",
    "L1L2": "l1 l2",
    "L2": "strength",
    "LabelSmoothing": "strength",
    "MaxNorm": "limit",
    "Mixup": "alpha",
    "NeighborEmbedding": "strength",
    "Noise": "stddev",
    "SAM": "rho",
    "SoftWeightSharing": "strength",
    "SparseActivations": "strength",
    "StochasticDepth": "rate",
    "TemporalCoherence": "strength",
    "VAT": "epsilon strength",
    "WeightDecay": "strength",
    "WordRanking": "strength",
    "constraints.MaxNorm": "limit",
    "layers.DropBlock": "rate",
    "layers.DropConnect": "rate",
    "layers.RandomAffine": "translate rotate scale",
    "layers.StochasticDepth": "rate",
    "layers.WeightNoise": "stddev",
    "regularizers.GroupLasso": "strength",
    "regularizers.L1L2": "l1 l2",
}


def find_missing_attributes(instance, paths):
    missing_paths = []
    for path in paths.split():
        try:
            attrgetter(path)(instance)
        except AttributeError:
            missing_paths.append(path)
    return missing_paths


def test_documented_names_exist():
    assert find_missing_attributes(kr, " ".join(SNAPSHOT["signatures"])) == []


def test_documented_classes_keep_their_base_classes():
    assert issubclass(kr.KerasregError, ValueError)
    assert issubclass(kr.Regularized, keras.Model)


@pytest.mark.parametrize("name", SIGNATURES)
def test_documented_parameters_keep_their_names_and_positions(name):
    positional_names, _, keyword_names = (re.findall(r"\w+", part) for part in SIGNATURES[name].partition("*"))
    signature = inspect.signature(attrgetter(name)(kr))
    # Each argument's value is its expected name. `bind` also fails if a new parameter is required.
    bound_arguments = signature.bind(*positional_names, **{keyword: keyword for keyword in keyword_names}).arguments
    expected = [parameter for parameter in positional_names + keyword_names if parameter != "_"]
    assert [bound_arguments.get(parameter) for parameter in expected] == expected
    assert inspect.Parameter.POSITIONAL_ONLY not in {signature.parameters[parameter].kind for parameter in expected}


@pytest.mark.parametrize("name", HYPERPARAMETERS)
def test_hyperparameters_are_attributes(name):
    arguments = dict.fromkeys(HYPERPARAMETERS[name].split(), 0.25)
    wrapped_layers = [keras.layers.Dense(1)] if SIGNATURES[name].startswith("layer,") else []
    instance = attrgetter(name)(kr)(*wrapped_layers, **arguments)
    assert {attribute: getattr(instance, attribute) for attribute in arguments} == arguments


def make_tuning_result():
    options = {"epochs": 1, "finalists": 1, "reruns": 1, "workers": 1, "storage": None, "verbose": False}
    space = [{"type": "L2", "strength": 0.1}]
    return kr.tune(programs.build_regressor, *programs.make_regression_data(), trials=1, space=space, **options)


def test_documented_attributes_of_a_tuning_result_exist():
    result = make_tuning_result()
    assert find_missing_attributes(result, "model.network techniques baseline.score baseline.model trials") == []
    assert find_missing_attributes(result.finalists[0], "score model") == []
    assert next(iter(inspect.signature(result.plot).parameters)) == "path"


def test_documented_attributes_of_a_diagnosis_exist():
    diagnosis = kr.diagnose(programs.build_regressor(), *programs.make_regression_data())
    assert find_missing_attributes(diagnosis, "verdict evidence suggestions traps save") == []
    assert find_missing_attributes(diagnosis.findings[""], "scores") == []


@pytest.mark.parametrize(
    ("make_instance", "paths"),
    [
        (lambda: kr.regularize(programs.build_regressor(), []), "network techniques placements penalties fast"),
        (kr.callbacks.EarlyStopping, "best best_epoch best_step"),
        (kr.MultiTask, "current_weights"),
        (kr.SoftWeightSharing, "mixture"),
        (
            lambda: kr.data.load(FIXTURES / "format1" / "table" / "homes.csv", "price"),
            "train validation test class_names input_shape num_outputs unlabeled clips preprocessing.dropped",
        ),
        (lambda: kr.load_preprocessing(FIXTURES / "format1" / "tagger" / "run"), "sizes windows"),
    ],
    ids=["Regularized", "EarlyStopping", "MultiTask", "SoftWeightSharing", "dataset", "vocabulary"],
)
def test_documented_attributes_exist(make_instance, paths):
    assert find_missing_attributes(make_instance(), paths) == []


@pytest.mark.parametrize("name", SNAPSHOT["commands"])
def test_documented_command_options_exist(name, capsys):
    assert run_command(name, "--help") == 0
    options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert set(SNAPSHOT["commands"][name].split()) <= set(options)


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [("evaluate", "--split", "train validation test"), ("export", "--format", "savedmodel litert both")],
)
def test_documented_option_values_are_accepted(name, option, values, capsys):
    assert run_command(name, "any_run", option, "invalid") == 2
    assert set(values.split()) <= set(re.findall(r"'(\w+)'", capsys.readouterr().err))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Limiting", "ignore:Your input ran out", "ignore:The validation loss did not")
@pytest.mark.parametrize("path", sorted((FIXTURES / "released_examples").iterdir()), ids=attrgetter("name"))
def test_a_released_example_runs_unchanged(path, limited_training):
    """Fails on any exception, including those of the example's own assertions."""
    exec(compile(path.read_text(encoding="utf-8"), path.name, "exec"), {"__name__": "page"})
