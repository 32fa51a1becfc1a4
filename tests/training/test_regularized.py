"""`Regularized` with Keras's `compile` and `fit`."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    assert_same_weights,
    build_linear_model,
    build_small_resnet,
    compile_regularized,
    compute_max_difference,
    create_sparse_loss,
    make_images,
    make_regression_data,
    save_and_reload,
)
from keras import layers, optimizers

import kerasreg as kr

X, Y = make_regression_data()


def test_fit_without_techniques_matches_keras():
    x, y = make_images(image_count=10)
    network, plain_model = build_small_resnet(), build_small_resnet()
    plain_model.set_weights(network.get_weights())
    model = kr.regularize(network, [])
    histories = []
    for candidate in (model, plain_model):
        candidate.compile("adam", create_sparse_loss(), metrics=["accuracy"], weighted_metrics=["accuracy"])
        arguments = {"class_weight": {0: 2.0, 1: 0.5, 2: 1.0}, "validation_split": 0.2, "shuffle": False}
        histories.append(candidate.fit(x, y, batch_size=3, epochs=2, verbose=0, **arguments).history)
    assert list(histories[0]) == list(histories[1])
    np.testing.assert_allclose(*(list(history.values()) for history in histories), rtol=1e-5)
    assert_same_weights(model, plain_model)
    assert model.network is network
    assert model.metrics_names == plain_model.metrics_names


class AuxiliaryLossLayer(layers.Layer):
    def call(self, x):
        self.add_loss(keras.ops.mean(x))
        return x


def test_network_penalties_are_optimized_and_logged_separately():
    def build_network():
        dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5))
        return keras.Sequential([keras.Input((5,)), dense, AuxiliaryLossLayer()])

    model, plain_model = compile_regularized(build_network(), [kr.L1(0.0)], metrics=["mae"]), build_network()
    plain_model.compile(optimizers.SGD(0.1), "mse", run_eagerly=True)
    total_loss, logs = plain_model.train_on_batch(X, Y), model.train_on_batch(X, Y, return_dict=True)
    assert_same_weights(model.network, plain_model)
    assert logs["loss"] == pytest.approx(np.mean((X.sum(axis=1) - Y.ravel()) ** 2), rel=1e-5)
    assert logs["network_regularizers"] == 2.5
    assert logs["network_losses"] == pytest.approx(total_loss - logs["loss"] - 2.5, abs=1e-5)
    assert len(model.evaluate(X, Y, verbose=0)) == 2


class TargetRecorder(keras.metrics.Sum):
    """Records the targets of each batch."""

    def __init__(self, batches):
        super().__init__()
        vars(self)["record"] = lambda targets: batches.append(np.ravel(targets).astype(int).tolist())

    def update_state(self, y_true, y_pred, sample_weight=None):
        tf.py_function(self.record, [y_true], [])


def record_epochs(seed, fit_count=1, **arguments):
    keras.utils.set_random_seed(seed)
    batches = []
    model = compile_regularized(
        build_linear_model([0.0]), [], optimizers.SGD(0.0), run_eagerly=False, metrics=[TargetRecorder(batches)]
    )
    for _ in range(fit_count):
        model.fit(np.zeros((12, 1)), np.arange(12), batch_size=4, verbose=0, **arguments)
    return [tuple(epoch) for epoch in np.reshape(batches, (-1, 12))]


@pytest.mark.parametrize("arguments", [{}, {"steps_per_epoch": 3}])
def test_r7_shuffle_order_differs_for_each_epoch_and_seed(arguments):
    orders = record_epochs(1, fit_count=2, epochs=3, **arguments)
    other_seed_orders = record_epochs(2, epochs=3, **arguments)
    assert len(set(orders + other_seed_orders)) == 9
    assert all(sorted(epoch) == list(range(12)) for epoch in orders)
    assert record_epochs(1, epochs=6, **arguments) == orders


def test_shuffle_false_preserves_row_order():
    assert record_epochs(1, epochs=2, shuffle=False) == [tuple(range(12))] * 2


def test_s6_validation_split_holds_out_the_last_rows_of_each_class():
    rows, labels = np.arange(60.0)[:, None], np.repeat([0, 1, 2], 20)
    held_out_rows = []
    for _ in range(2):
        batches = []
        recorder = layers.Lambda(
            lambda x, batches=batches: batches.append(np.ravel(x).astype(int)) or x, output_shape=(1,)
        )
        network = keras.Sequential([keras.Input((1,)), recorder, layers.Dense(3)])
        model = compile_regularized(network, [], loss=create_sparse_loss())
        model.fit(rows, labels, batch_size=60, validation_split=0.25, verbose=0)
        train_rows, validation_rows = batches
        assert sorted([*train_rows, *validation_rows]) == list(range(60))
        assert validation_rows.tolist() == [row for row in range(60) if row % 20 >= 15]
        held_out_rows.append(validation_rows.tolist())
    assert held_out_rows[0] == held_out_rows[1]


def test_seed_states_of_the_network_are_saved(tmp_path):
    network = keras.Sequential([keras.Input((5,)), layers.Dropout(0.5), layers.Dense(1)])
    model = compile_regularized(network, [kr.Augment(layers=[layers.GaussianNoise(0.5)])])
    model.fit(X, Y, verbose=0)
    loaded_model = save_and_reload(model, tmp_path)
    np.testing.assert_array_equal(loaded_model(X, training=True), model(X, training=True))


def test_assigning_on_a_specification_updates_every_model():
    penalty = kr.L2(1.0)
    first_model, second_model = (kr.regularize(build_linear_model(weights), [penalty]) for weights in ([1.0], [2.0]))
    penalty.strength = 2.0
    assert (first_model.penalties(), second_model.penalties()) == ({"l2": 2.0}, {"l2": 8.0})


@pytest.mark.parametrize("index", [0, 1])
def test_assigning_on_a_bound_copy_leaves_other_models_unchanged(index):
    penalty = kr.L2(1.0)
    models = [kr.regularize(build_linear_model([1.0]), [penalty]) for _ in range(2)]
    models.append(kr.regularize(build_linear_model([1.0]), models[index].techniques))
    models[index].techniques[0].strength = 3.0
    assert [model.penalties()["l2"] for model in models] == [3.0 if i == index else 1.0 for i in range(3)]
    assert penalty.strength == 1.0


@keras.saving.register_keras_serializable("tests")
class ForwardingL2(kr.L2):
    def __init__(self, *args, label="a", **kwargs):
        super().__init__(*args, **kwargs)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((0.5,), {}), ((), {"where": "out", "name": "own"})])
def test_subclass_with_variadic_arguments_prints_and_reloads(args, kwargs, tmp_path):
    technique = ForwardingL2(*args, label="b", **kwargs)
    technique.strength = 2.0
    model = save_and_reload(kr.regularize(build_linear_model([3.0]), [technique]), tmp_path)
    assert model.penalties() == {kwargs.get("name", "forwarding_l2"): 18.0}
    assert "strength=2.0" in repr(model.techniques[0])
    assert "label='b'" in repr(model.techniques[0])


def test_validation_split_of_a_regression_matches_keras():
    random_walk = np.cumsum(np.random.default_rng(0).integers(-3, 4, 61))
    windows = np.lib.stride_tricks.sliding_window_view(random_walk, 3)
    losses = []
    for model in (kr.regularize(build_linear_model([0.5, 0.1])), build_linear_model([0.5, 0.1])):
        model.compile(optimizers.SGD(0.0), "mse", run_eagerly=True)
        losses.append(model.fit(windows[:, :2], windows[:, 2], validation_split=0.2, verbose=0).history["val_loss"])
    assert losses[0] == pytest.approx(losses[1])


@pytest.fixture
def checkpoint(tmp_path):
    model = compile_regularized(kr.models.mlp((5,), 1, hidden=(3,)), [kr.L1(0.1)], optimizers.Adam())
    path = tmp_path / "best.weights.h5"
    model.fit(X, Y, verbose=0, callbacks=[keras.callbacks.ModelCheckpoint(path, save_weights_only=True)])
    return model, path


def test_weights_checkpoint_loads_into_the_plain_network(checkpoint):
    network = kr.models.mlp((5,), 1, hidden=(3,))
    network.load_weights(checkpoint[1])
    assert_same_weights(network, checkpoint[0].network, atol=0)


def test_weights_checkpoint_restores_technique_and_optimizer_state(checkpoint):
    model, path = checkpoint
    variables = [*model.weights, *model.optimizer.variables]
    expected = [variable.numpy() for variable in variables]
    model.fit(X, Y, verbose=0)
    model.load_weights(path)
    assert compute_max_difference([variable.numpy() for variable in variables], expected) == 0


def test_checkpoint_with_other_techniques_suggests_loading_the_network_weights(checkpoint):
    with pytest.raises(kr.KerasregError, match=r"model\.network\.load_weights"):
        kr.regularize(checkpoint[0].network, [kr.WeightAveraging()]).load_weights(checkpoint[1])


def test_plain_weights_load_into_a_regularized_model(tmp_path):
    build_linear_model([2.0]).save_weights(tmp_path / "plain.weights.h5")
    model = kr.regularize(build_linear_model([0.0]), [kr.L2(1.0)])
    model.load_weights(tmp_path / "plain.weights.h5")
    assert model.penalties() == {"l2": 4.0}


def test_summary_lists_the_layers_of_each_technique(capsys):
    kr.regularize(kr.models.mlp((2,), 2), [kr.L2(0.1, where="dense*"), kr.Dropout(0.2, where="input")]).summary()
    output = capsys.readouterr().out
    assert "l2: L2(strength=0.1, where='dense*') on dense1, dense2" in output
    assert "dropout: Dropout(rate=0.2, where='input') on input" in output


@pytest.mark.slow
def test_the_network_loads_without_kerasreg_and_the_wrapper_after_a_bare_import(tmp_path):
    model = compile_regularized(kr.models.mlp((5,), 1, hidden=(3,)), [kr.DropConnect(0.5), kr.L1(0.1)])
    model.fit(X, Y, verbose=0)
    model.network.save(tmp_path / "plain.keras")
    model.save(tmp_path / "wrapped.keras")
    script = (
        "import keras, sys; x = keras.ops.ones((1, 5)); print(float(keras.saving.load_model('plain.keras')(x)[0, 0]))\n"
        "assert 'kerasreg' not in sys.modules; import kerasreg\n"
        "print(float(keras.saving.load_model('wrapped.keras')(x)[0, 0]))"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert list(map(float, output.stdout.split())) == pytest.approx([float(model(np.ones((1, 5)))[0, 0])] * 2)


def test_loss_scaling_is_restored_under_another_dtype_policy(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    model = compile_regularized(kr.models.mlp((5,), 1, hidden=(3,)), [kr.L2()], optimizers.Adam())
    model.fit(X, Y / 100, verbose=0)
    keras.config.set_dtype_policy("float32")
    optimizer = save_and_reload(model, tmp_path).optimizer
    assert isinstance(optimizer, optimizers.LossScaleOptimizer)
    assert optimizer.iterations == model.optimizer.iterations > 0


@pytest.mark.parametrize("inference", ["mean", "relu"])
def test_exported_predictions_match_the_model(tmp_path, inference):
    model = kr.regularize(kr.models.mlp((5,), 1, hidden=(3,)), [kr.DropConnect(inference=inference)])
    model.export(str(tmp_path), verbose=False)
    exported_model = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(exported_model.serve(X), model(X), atol=1e-6)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:0], np.zeros(0), "training data are empty"),
        (np.where(np.arange(64)[:, None] == 41, np.inf, X), np.zeros(64), "NaN or infinity, in rows 41"),
        (X, np.arange(64) % 4, "from 0 to 2.*Received: labels 3"),
        (X, np.full(64, 0.5), "labels 0.5"),
        (X[:, :4], np.zeros(64), r"expected shape=\(None, 5\)"),
    ],
)
def test_invalid_arrays_are_rejected_before_the_first_update(x, y, message):
    model = compile_regularized(kr.models.mlp((5,), 3, hidden=()), [kr.L2()], loss=create_sparse_loss())
    with pytest.raises(ValueError, match=message):
        model.fit(x, y, batch_size=4, verbose=0)
    assert model.optimizer.iterations == 0


def test_nan_inputs_are_accepted_if_the_network_imputes_them():
    inputs = keras.Input((2,))
    model = compile_regularized(keras.Model(inputs, build_linear_model([1.0, 1.0])(keras.ops.nan_to_num(inputs))), [])
    assert model.fit(np.array([[np.nan, 2.0]]), np.zeros(1), verbose=0).history["loss"] == [4]


def test_fit_trains_after_a_fit_that_failed_while_tracing():
    x, y = np.ones((6, 2), "float32"), np.arange(6) % 3
    model = kr.regularize(kr.models.mlp((2,), 3, hidden=()), [kr.L2(0.1)])
    model.compile("sgd", create_sparse_loss())
    with pytest.raises(ValueError, match="rank"):
        model.fit(x, np.eye(3)[y], verbose=0)
    model.fit(x, y, batch_size=3, verbose=0)
    assert int(model.optimizer.iterations) == 2
