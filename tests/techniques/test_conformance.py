"""Checks that apply to every exported technique and layer. Each must have a case in tests/cases.py."""

import itertools
import json
import sys
from operator import itemgetter
from pathlib import Path

import keras
import numpy as np
import pytest
from cases import (
    LAYERS,
    SEMI_SUPERVISED_TECHNIQUES,
    TECHNIQUES,
    make_layer,
    make_technique,
    parametrize_layers,
    parametrize_techniques,
)
from helpers import (
    assert_same_weights,
    build_small_resnet,
    compile_regularized,
    compute_max_difference,
    create_sparse_loss,
    make_images,
    save_and_reload,
)

import kerasreg as kr
from kerasreg import techniques as technique_package
from kerasreg.core.mixed_inputs import LABELED
from kerasreg.recipes import builders
from kerasreg_base.recipe_schema import Recipe

X, Y = make_images()
# Arguments under which a technique has weights to save.
STATEFUL_ARGUMENTS = {"MultiTask": {"learned": True}, "NeighborEmbedding": {"layer": "conv", "head": 4}}
pytestmark = pytest.mark.filterwarnings("ignore:No technique learns")


def parametrize_techniques_as_slow(*fast_names):
    """Parametrize a test by technique name, and mark the cases other than `quick_names` as slow."""
    cases = [name if name in fast_names else pytest.param(name, marks=pytest.mark.slow) for name in TECHNIQUES]
    return pytest.mark.parametrize("name", cases)


def get_exported_subclasses(module, base):
    return {name for name, value in vars(module).items() if isinstance(value, type) and issubclass(value, base)}


class TrainingSetup:
    """A network, losses and data that are valid for all of the named techniques."""

    def __init__(self, *names):
        self.has_two_tasks = "MultiTask" in names
        self.network = build_small_resnet(has_two_tasks=self.has_two_tasks)
        self.loss = [create_sparse_loss(), "mse"] if self.has_two_tasks else create_sparse_loss()
        y = (Y, X.mean(axis=(1, 2))) if self.has_two_tasks else Y
        self.plain_batches = [keras.tree.map_structure(itemgetter(rows), (X, y)) for rows in (slice(4), slice(4, 8))]
        self.batches, self.data = self.plain_batches, {"x": X, "y": y, "batch_size": 4}
        if SEMI_SUPERVISED_TECHNIQUES.intersection(names):
            dataset = kr.data.mix(X, y, 1 - X, neighbors=2, clips=[X[:3], X[3:]], batch_size=4, steps_per_epoch=2)
            pairs = zip(dataset, self.plain_batches, strict=True)
            self.batches, self.data = [(groups | {LABELED: x}, y) for (groups, _), (x, y) in pairs], {"x": dataset}

    def compile_model(self, techniques, optimizer=None, **options):
        return compile_regularized(self.network, techniques, optimizer, self.loss, **options)

    def train_two_steps(self, model):
        if isinstance(model.techniques[0], kr.WeightAveraging):
            # The average is assigned to the network when `fit` ends.
            return model.fit(**self.data, shuffle=False, verbose=0).history["loss"]
        return [model.train_on_batch(*batch) for batch in self.batches]

    def train_baseline(self):
        """Return the initial weights and the trainable weights after two Keras steps, and restore the former."""
        initial_weights = self.network.get_weights()
        self.network.compile(keras.optimizers.SGD(0.1), self.loss, run_eagerly=True)
        for batch in self.plain_batches:
            self.network.train_on_batch(*batch)
        final_weights = get_trainable_values(self.network)
        self.network.set_weights(initial_weights)
        return initial_weights, final_weights


def get_trainable_values(network):
    return [weight.numpy() for weight in network.trainable_weights]


def test_every_exported_technique_has_a_case():
    names = get_exported_subclasses(kr, kr.Technique) - {"Technique", "KernelTechnique"}
    assert names == set(TECHNIQUES) == set(technique_package.__all__)


def test_every_exported_layer_has_a_case():
    assert get_exported_subclasses(kr.layers, keras.Layer) == set(LAYERS)


@parametrize_techniques
def test_technique_has_a_documentation_page(name):
    page = (Path(__file__).parents[2] / "docs" / "techniques" / f"{name}.md").read_text(encoding="utf-8")
    for heading in ("Formula", "Source", "When it helps", "Starting values", "Cost"):
        assert f"**{heading}" in page


@parametrize_techniques
def test_technique_config_round_trips(name):
    technique = make_technique(name)
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(technique)))
    assert repr(keras.saving.deserialize_keras_object(config)) == repr(technique)


@parametrize_techniques
def test_technique_is_built_from_a_recipe(name):
    recipe = builders.resolve_defaults(
        Recipe.model_validate({"techniques": [{"type": name} | TECHNIQUES[name].enabled_arguments]})
    )
    assert repr(builders.build_techniques(recipe)[0]) == repr(make_technique(name))


@parametrize_techniques_as_slow("Dropout")
def test_compiled_technique_takes_effect_and_is_disabled_without_retracing(name):
    setup, technique = TrainingSetup(name), make_technique(name)
    network, (initial_weights, baseline_weights) = setup.network, setup.train_baseline()
    model = setup.compile_model([technique], run_eagerly=False, jit_compile=True)
    traces, train_step = [], model.train_step
    model.train_step = lambda *arguments: traces.append(1) or train_step(*arguments)
    setup.train_two_steps(model)
    assert model.jit_compile
    assert compute_max_difference(get_trainable_values(network), baseline_weights) > 1e-3

    trace_count = len(traces)
    for attribute, value in TECHNIQUES[name].disabled_arguments.items():
        setattr(technique, attribute, value)
    network.set_weights(initial_weights)
    setup.train_two_steps(model)
    assert compute_max_difference(get_trainable_values(network), baseline_weights) < 1e-5
    assert len(traces) == trace_count


@parametrize_techniques_as_slow("L1", *STATEFUL_ARGUMENTS)
def test_technique_trains_identically_after_reloading(name, tmp_path):
    setup = TrainingSetup(name)
    model = setup.compile_model([make_technique(name, **STATEFUL_ARGUMENTS.get(name, {}))], keras.optimizers.Adam(0.01))
    network_config = model.network.to_json()
    model.fit(**setup.data, verbose=0)
    reloaded_model = save_and_reload(model, tmp_path)
    for trained_model in (model, reloaded_model):
        trained_model.fit(**setup.data, verbose=0)
    assert_same_weights(model, reloaded_model)
    assert model.network.to_json() == network_config
    assert not any("call" in vars(layer) for layer in model.network.layers)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        pytest.param(name, arguments, marks=pytest.mark.slow if arguments else ())
        for name, case in TECHNIQUES.items()
        for arguments in [{}, *case.variants]
    ],
    ids=str,
)
def test_technique_runs_in_bfloat16(name, arguments):
    keras.config.set_dtype_policy("mixed_bfloat16")
    # No other test compiles the variants.
    options = {"run_eagerly": False, "jit_compile": True} if arguments else {}
    setup = TrainingSetup(name)
    model = setup.compile_model([make_technique(name, **arguments)], keras.optimizers.Adam(), **options)
    initial_weights = get_trainable_values(model.network)
    assert np.isfinite(setup.train_two_steps(model)).all()
    assert 0 < compute_max_difference(get_trainable_values(model.network), initial_weights) < 2
    assert np.isfinite(np.asarray(keras.tree.flatten(model(X))[0], "float32")).all()


@parametrize_techniques
def test_technique_runs_in_float64(name):
    if keras.config.backend() == "jax":
        pytest.skip("JAX has no float64 by default")
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    setup = TrainingSetup(name)
    model = setup.compile_model([make_technique(name)], metrics=[["accuracy"], ["mae"]][: 1 + setup.has_two_tasks])
    initial_weights = get_trainable_values(model.network)
    assert np.isfinite(model.train_on_batch(*setup.batches[0])).all()
    assert initial_weights[0].dtype == "float64"
    assert compute_max_difference(get_trainable_values(model.network), initial_weights) > 0


# MultiTask's schedules, one for each task, are tested in test_multi_task.py.
@pytest.mark.parametrize("name", [name for name in TECHNIQUES if name != "MultiTask"])
def test_technique_follows_schedules(name):
    """Each hyperparameter is a schedule that disables the technique for two steps and then enables it."""
    case, setup = TECHNIQUES[name], TrainingSetup(name)
    network, (_, baseline_weights) = setup.network, setup.train_baseline()
    schedules = {
        key: keras.optimizers.schedules.PiecewiseConstantDecay([1], [neutral_value, case.enabled_arguments[key]])
        for key, neutral_value in case.disabled_arguments.items()
    }
    technique = make_technique(name, **schedules)
    setup.train_two_steps(setup.compile_model([technique]))
    assert compute_max_difference(get_trainable_values(network), baseline_weights) < 1e-5
    for key in case.disabled_arguments:
        assert float(technique.get_hyperparameter(key, 2)) == pytest.approx(case.enabled_arguments[key])


@pytest.mark.slow
@parametrize_techniques
def test_technique_pairs_train_or_raise_an_error(name):
    setup = TrainingSetup(*TECHNIQUES)
    initial_weights, errors = setup.network.get_weights(), {}
    for other_name in itertools.dropwhile(name.__ne__, TECHNIQUES):
        setup.network.set_weights(initial_weights)
        try:
            model = setup.compile_model([make_technique(name), make_technique(other_name)])
        except kr.KerasregError as error:
            errors[other_name] = str(error)
            continue
        assert np.isfinite(model.train_on_batch(*setup.batches[0])).all()
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert set(errors) <= {name}
    assert all("once" in message or "twice" in message for message in errors.values())


@parametrize_layers
def test_layer_is_deterministic_in_inference(name):
    layer = make_layer(name)
    inference_outputs = layer(X)
    np.testing.assert_array_equal(inference_outputs, layer(X, training=False))
    np.testing.assert_allclose(inference_outputs, getattr(layer, "layer", lambda x: x)(X), atol=1e-6)
    assert layer.compute_output_shape(X.shape) == tuple(inference_outputs.shape)


@parametrize_layers
def test_compiled_layer_is_random_in_training_until_disabled(name):
    layer = make_layer(name)
    inference_outputs = layer(X)
    model = keras.Sequential([keras.Input(X.shape[1:]), layer])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=True)
    first_loss, second_loss = (model.train_on_batch(X, inference_outputs) for _ in range(2))
    assert model.jit_compile
    assert 0 < first_loss != second_loss > 0
    for attribute, value in LAYERS[name].disabled_arguments.items():
        setattr(layer, attribute, value)
    assert model.train_on_batch(X, inference_outputs) == pytest.approx(0, abs=1e-10)


@parametrize_layers
def test_layer_reloads_and_runs_in_bfloat16(name, tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input(X.shape[1:]), make_layer(name)])
    reloaded_model = save_and_reload(model, tmp_path)
    layer = reloaded_model.layers[0]
    assert all(getattr(layer, key) == value for key, value in LAYERS[name].enabled_arguments.items() if key != "layer")
    np.testing.assert_array_equal(reloaded_model(X), model(X))
    assert reloaded_model(X, training=True).dtype == "bfloat16"
    assert all(weight.trainable for weight in reloaded_model.weights)


@pytest.mark.skipif(keras.config.backend() != "jax", reason="run with KERAS_BACKEND=jax")
def test_callbacks_work_under_jax_without_tensorflow(tmp_path):
    def fit_model(directory_name, epochs):
        keras.utils.set_random_seed(0)
        techniques = [make_technique(name) for name in ("Dropout", "L1", "WeightAveraging")]
        model = compile_regularized(
            build_small_resnet(), techniques, keras.optimizers.Adam(0.01), create_sparse_loss(), run_eagerly=False
        )
        # The assignment happens mid-epoch, while the JAX trainer keeps the state outside the variables.
        disable_l1 = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: setattr(techniques[1], "strength", 0.0)
        )
        callbacks = [kr.callbacks.Resume(tmp_path / directory_name), kr.callbacks.EarlyStopping(), disable_l1]
        history = model.fit(X, Y, 4, epochs, 0, callbacks, validation_data=(X, Y)).history
        assert history["l1"][0] > 0 == history["l1"][-1]
        return model

    fit_model("resumed", 2)
    assert_same_weights(fit_model("resumed", 3), fit_model("uninterrupted", 3), atol=0)
    assert sys.modules["tensorflow"] is None
