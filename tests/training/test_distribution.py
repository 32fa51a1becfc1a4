"""Two replicas on logical CPUs, and two workers on this machine."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tomli_w
from cases import SEMI_SUPERVISED_TECHNIQUES, TECHNIQUES, make_layer, make_technique, parametrize_layers
from helpers import (
    assert_same_weights,
    build_linear_model,
    compile_regularized,
    create_sparse_loss,
    make_images,
    run_command,
)
from keras import layers

import kerasreg as kr

STOCHASTIC_NAMES = {"Augment", "DropConnect", "Dropout", "Mixup", "Noise", "StochasticDepth"}
# These techniques require unlabeled data or several outputs, and have separate tests.
CUSTOM_DATA_NAMES = {*SEMI_SUPERVISED_TECHNIQUES, "MultiTask"}
X, Y = make_images(image_count=10)
# A batch of 5 is sharded into 3 and 2 rows. Missing labels also make the target counts of the replicas differ.
Y[[0, 1, 7]] = -1


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


class AuxiliaryLossLayer(layers.Layer):
    def call(self, x):
        self.add_loss(keras.ops.mean(x**2))
        return x


def build_network():
    """Return a network without batch normalization, whose statistics are per replica."""
    inputs = keras.Input(X.shape[1:])
    x = layers.Conv2D(2, 3, activation="relu", kernel_regularizer="l2", name="conv")(inputs)
    x = layers.Flatten()(x + layers.Conv2D(2, 1, activity_regularizer="l1")(x))
    return keras.Model(inputs, AuxiliaryLossLayer()(layers.Dense(3)(x)))


def fit_model(make_techniques, scope):
    keras.utils.set_random_seed(0)
    with scope:
        options = {"loss": create_sparse_loss(), "run_eagerly": False, "metrics": ["accuracy"]}
        model = compile_regularized(build_network(), make_techniques(), keras.optimizers.SGD(0.1, 0.5), **options)
    return model, model.fit(X, Y, batch_size=5, epochs=2, validation_data=(X, Y), verbose=0).history


def make_deterministic_techniques():
    """Return all deterministic techniques, so that one model covers each."""
    variants = [kr.SparseActivations(0.1, kind="kl"), kr.L2(0.1, toward="start")]
    return [make_technique(name) for name in TECHNIQUES if name not in STOCHASTIC_NAMES | CUSTOM_DATA_NAMES] + variants


@pytest.mark.slow
def test_d4_deterministic_techniques_match_one_device(strategy):
    reference_model, expected_history = fit_model(make_deterministic_techniques, tf.distribute.get_strategy().scope())
    mirrored_model, history = fit_model(make_deterministic_techniques, strategy.scope())
    assert_same_weights(reference_model, mirrored_model, atol=1e-5)
    assert list(history) == list(expected_history)
    np.testing.assert_allclose(list(history.values()), list(expected_history.values()), atol=1e-5)
    for variable in mirrored_model.weights:
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable.value))


def test_a_summed_loss_matches_one_device(strategy):
    with strategy.scope():
        model = compile_regularized(
            build_linear_model([0.0]), [], loss=keras.losses.MeanSquaredError(reduction="sum"), run_eagerly=False
        )
    assert model.fit(np.ones((3, 1)), np.ones(3), verbose=0).history["loss"] == [3]
    assert model.get_weights()[0].item() == pytest.approx(0.6)


def test_loss_of_each_head_is_a_mean_over_all_replicas(strategy):
    with strategy.scope():
        inputs = keras.Input((1,))
        heads = [layers.Dense(1, kernel_initializer="zeros", name=name)(inputs) for name in "ab"]
        model = compile_regularized(
            keras.Model(inputs, heads), [], keras.optimizers.SGD(0.0), ["mse", "mse"], run_eagerly=False
        )
    targets = [np.array([1.0, 1, 1, 3]), np.array([2, np.nan, np.nan, np.nan])]
    assert model.fit(np.ones((4, 1)), targets, verbose=0).history == {"a_loss": [3], "b_loss": [4], "loss": [7]}


@pytest.mark.slow
def test_learned_task_weights_match_one_device(strategy):
    def fit_in_scope(scope):
        keras.utils.set_random_seed(0)
        with scope:
            network = kr.models.multitask(X.shape[1:], {"kind": 3, "size": 1}, filters=(), hidden=(4,))
            model = compile_regularized(
                network, [kr.MultiTask()], loss={"kind": create_sparse_loss(), "size": "mse"}, run_eagerly=False
            )
        model.fit(X, {"kind": Y, "size": np.where(Y < 0, 2.0, np.nan)}, batch_size=5, epochs=2, verbose=0)
        return model

    assert_same_weights(fit_in_scope(tf.distribute.get_strategy().scope()), fit_in_scope(strategy.scope()), atol=1e-5)


@pytest.mark.slow
def test_unlabeled_techniques_keep_replicas_synchronized_and_similar_pairs_match_one_device(strategy):
    batches = kr.data.mix(X, Y, 1 - X, neighbors=2, clips=[X], batch_size=5, unlabeled_batch_size=7)

    def fit_in_scope(scope, make_techniques):
        keras.utils.set_random_seed(0)
        with scope:
            model = compile_regularized(
                build_network(), make_techniques(), loss=create_sparse_loss(), run_eagerly=False
            )
        model.fit(batches, verbose=0)
        return model

    def make_pair_techniques():
        # The margin is 0, since each replica repels only the pairs of its own shard.
        return [kr.NeighborEmbedding(margin=0), kr.TemporalCoherence(margin=0)]

    assert_same_weights(
        fit_in_scope(tf.distribute.get_strategy().scope(), make_pair_techniques),
        fit_in_scope(strategy.scope(), make_pair_techniques),
        atol=1e-5,
    )
    model = fit_in_scope(strategy.scope(), lambda: [*make_pair_techniques(), kr.VAT(), kr.Consistency()])
    for variable in model.weights:
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable.value))


NOISE_SOURCES = {name: lambda name=name: ([], [make_technique(name)]) for name in sorted(STOCHASTIC_NAMES)} | {
    "weight noise": lambda: ([], [kr.Noise(0.3, on="weights")]),
    "Keras Dropout": lambda: ([layers.Dropout(0.5)], []),
    "Keras layer in Augment": lambda: ([], [kr.Augment(layers=[layers.GaussianNoise(1.0)])]),
}


@pytest.mark.parametrize("name", NOISE_SOURCES)
def test_r2_replicas_sample_independently(strategy, name):
    """Both replicas receive the same examples."""
    outputs_by_replica = {}

    class RecordingLayer(layers.Layer):
        def call(self, x):
            outputs_by_replica[int(tf.distribute.get_replica_context().replica_id_in_sync_group)] = x
            return x

        def compute_output_shape(self, input_shape):
            return input_shape

    with strategy.scope():
        random_layers, techniques = NOISE_SOURCES[name]()
        model = compile_regularized(
            keras.Sequential([keras.Input(X.shape[1:]), *random_layers, build_network(), RecordingLayer()]),
            techniques,
            loss=create_sparse_loss(),
        )
    strategy.run(model.train_step, args=((tf.constant(X), tf.constant(Y)),))
    assert np.abs(outputs_by_replica[0] - outputs_by_replica[1]).max() > 1e-3
    for variable in model.variables:
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable.value))


@parametrize_layers
def test_r2_plain_layers_sample_independently_on_each_replica(strategy, name):
    with strategy.scope():
        layer = make_layer(name)
        layer.build(X.shape)
    first_output, second_output = strategy.experimental_local_results(strategy.run(lambda: layer(X, training=True)))
    assert np.abs(first_output - second_output).max() > 1e-3


def run_two_workers(command, directory):
    """Run the command twice as a cluster on the loopback address, and return each worker's output."""
    with socket.socket() as first_socket, socket.socket() as second_socket:
        for listener in (first_socket, second_socket):
            listener.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first_socket, second_socket)]
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})
        options = {"env": environment | {"TF_CONFIG": config}, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        workers.append(subprocess.Popen([sys.executable, *map(str, command)], cwd=directory, text=True, **options))
    try:
        outputs = [worker.communicate(timeout=240) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], [errors[-3000:] for _, errors in outputs]
    return [output for output, _ in outputs]


@pytest.mark.slow
def test_d5_recipe_on_two_workers_matches_one_worker_and_only_the_chief_writes(tmp_path):
    x, y = make_images(image_count=32)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_val=x[:16], y_val=y[:16], x_test=x, y_test=y)
    techniques = [
        {"type": name} | TECHNIQUES[name].enabled_arguments
        for name in TECHNIQUES
        if name not in STOCHASTIC_NAMES | CUSTOM_DATA_NAMES | {"SoftWeightSharing"}
    ]
    recipe = {
        "data": {"source": "data.npz"},
        "model": {"factory": "mlp", "hidden": [4]},
        "training": {"epochs": 2, "batch_size": 16, "optimizer": "sgd", "learning_rate": 0.01},
        "early_stopping": {"patience": 1},
        "techniques": techniques,
    }
    (tmp_path / "recipe.toml").write_text(tomli_w.dumps(recipe))
    script = Path(__file__).parents[2] / "scripts" / "train.py"
    chief_output, worker_output = run_two_workers([script, "recipe.toml", "--out", "cluster"], tmp_path)
    assert ("epoch 2/2" in chief_output, worker_output) == (True, "")
    assert run_command("train", tmp_path / "recipe.toml", "--out", tmp_path / "single") == 0
    assert_same_weights(kr.load_pretrained(tmp_path / "cluster"), kr.load_pretrained(tmp_path / "single"), atol=1e-5)


WORKER_SCRIPT = """
import json, keras, numpy as np, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
import kerasreg as kr

row_ids = []
class RecordingLayer(keras.layers.Layer):
    def call(self, x):
        tf.numpy_function(lambda x: row_ids.extend(x[:, 0, 0, 0].tolist()), [x], [])
        return x
    def compute_output_shape(self, input_shape):
        return input_shape

x = np.arange(12.0)[:, None, None, None] * np.ones((4, 4, 1))
with strategy.scope():
    network = kr.models.resnet((4, 4, 1), 2, filters=(2,), depth=1)
    noisy_model = kr.regularize(network, [getattr(kr, name)() for name in %r])
    recording_model = kr.regularize(keras.Sequential([keras.Input((4, 4, 1)), RecordingLayer(), network]), [])
    for model in (noisy_model, recording_model):
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
for model in (noisy_model, recording_model):
    model.fit(x, np.arange(12) %% 2, batch_size=4, verbose=0)
print(json.dumps({"row_ids": row_ids, "kernel": network.get_layer("logits").kernel.numpy().tolist()}))
"""


@pytest.mark.slow
def test_d5_unseeded_workers_shard_the_data_and_stay_synchronized_under_random_techniques(tmp_path):
    script = WORKER_SCRIPT % [*sorted(STOCHASTIC_NAMES), "SoftWeightSharing"]
    first_result, second_result = map(json.loads, run_two_workers(["-c", script], tmp_path))
    assert sorted(first_result["row_ids"] + second_result["row_ids"]) == list(range(12))
    assert first_result["kernel"] == second_result["kernel"]
