import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import build_linear_model, compile_regularized, compute_mse_gradient, get_kernel, make_regression_data
from keras import layers, optimizers

import kerasreg as kr

X, Y = make_regression_data()


def compute_trajectory(step_count):
    trajectory = [np.zeros(5)]
    for _ in range(step_count):
        trajectory.append(trajectory[-1] - 0.1 * compute_mse_gradient(X, Y, trajectory[-1]))
    return np.array(trajectory[1:])


def compute_ema(trajectory, momentum):
    return np.average(trajectory, axis=0, weights=momentum ** np.arange(len(trajectory))[::-1])


def fit_model(technique, epochs, **arguments):
    model = compile_regularized(build_linear_model(np.zeros(5)), [technique])
    return model, model.fit(X, Y, batch_size=len(X), epochs=epochs, verbose=0, **arguments).history


def test_swa_is_the_mean_of_the_later_weights():
    np.testing.assert_allclose(
        get_kernel(fit_model(kr.WeightAveraging("swa"), 6)[0]), compute_trajectory(6)[3:].mean(axis=0), atol=1e-6
    )


def test_ema_is_validated_each_epoch_without_changing_training():
    model, history = fit_model(kr.WeightAveraging(momentum=0.8), 5, validation_data=(X, Y))
    averages = [compute_ema(compute_trajectory(step_count), 0.8) for step_count in range(1, 6)]
    expected_losses = [np.mean((X @ average - Y.ravel()) ** 2) for average in averages]
    np.testing.assert_allclose(history["val_loss"], expected_losses, rtol=1e-5)
    np.testing.assert_allclose(get_kernel(model), averages[-1], atol=1e-6)


@pytest.mark.parametrize("validates_each_step", [False, True])
def test_early_stopping_restores_the_best_average(validates_each_step):
    best_average = compute_ema(compute_trajectory(3), 0.8)
    validation_data = (X, X @ best_average)
    stopping = kr.callbacks.EarlyStopping(
        patience=2, **{"every": 1, "validation_data": validation_data} if validates_each_step else {}
    )
    model, _ = fit_model(kr.WeightAveraging(momentum=0.8), 20, validation_data=validation_data, callbacks=[stopping])
    np.testing.assert_allclose(get_kernel(model), best_average, atol=1e-6)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_batch_statistics_are_those_of_the_averaged_weights(as_dataset):
    dense, batch_norm = layers.Dense(3), layers.BatchNormalization()
    network = keras.Sequential([keras.Input((5,)), dense, layers.Dropout(0.5), batch_norm, layers.Dense(1)])
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(24)
    data = {"x": dataset, "shuffle": False} if as_dataset else {"x": X, "y": Y}
    compile_regularized(network, [kr.WeightAveraging()]).fit(**data, epochs=2, verbose=0)
    np.testing.assert_allclose(batch_norm.moving_mean, np.mean(dense(X), axis=0), atol=1e-4)
    np.testing.assert_allclose(batch_norm.moving_variance, np.var(dense(X), axis=0), rtol=1e-3)


def test_optimizer_ema_is_rejected():
    with pytest.raises(kr.KerasregError, match="average twice"):
        compile_regularized(build_linear_model(np.zeros(5)), [kr.WeightAveraging()], optimizers.SGD(use_ema=True)).fit(
            X, Y, verbose=0
        )


def test_generator_is_rejected_with_batch_normalization():
    network = keras.Sequential([keras.Input((5,)), layers.BatchNormalization()])
    with pytest.raises(kr.KerasregError, match="generator"):
        compile_regularized(network, [kr.WeightAveraging()]).fit((X, X) for _ in range(3))


def test_stopping_before_start_warns():
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(callback.model, "stop_training", True))
    with pytest.warns(UserWarning, match="averaged nothing"):
        fit_model(kr.WeightAveraging("swa"), 10, callbacks=[callback])


@pytest.mark.parametrize("callback_type", [kr.callbacks.EarlyStopping, keras.callbacks.EarlyStopping])
def test_early_stopping_without_validation_data_restores_the_average(callback_type):
    model, _ = fit_model(
        kr.WeightAveraging(momentum=0.8), 3, callbacks=[callback_type("loss", restore_best_weights=True)]
    )
    np.testing.assert_allclose(get_kernel(model), compute_ema(compute_trajectory(3), 0.8), atol=1e-6)


def test_checkpoint_without_validation_data_contains_the_average(tmp_path):
    path = tmp_path / "model.keras"
    fit_model(kr.WeightAveraging(momentum=0.8), 3, callbacks=[keras.callbacks.ModelCheckpoint(path)])
    np.testing.assert_allclose(
        get_kernel(keras.saving.load_model(path)), compute_ema(compute_trajectory(3), 0.8), atol=1e-6
    )


@pytest.mark.parametrize(("last_epoch", "validation_data"), [(0, None), (2, None), (2, (X, Y)), (3, (X, Y))])
def test_backup_and_restore_ends_on_the_uninterrupted_average(last_epoch, validation_data, tmp_path):
    def interrupt_fit(epoch, logs):
        if epoch == last_epoch:
            raise KeyboardInterrupt

    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    callbacks = [backup, keras.callbacks.LambdaCallback(on_epoch_end=interrupt_fit)]
    with pytest.raises(KeyboardInterrupt):
        fit_model(kr.WeightAveraging("swa", start=0.25), 4, validation_data=validation_data, callbacks=callbacks)
    model, _ = fit_model(kr.WeightAveraging("swa", start=0.25), 4, validation_data=validation_data, callbacks=[backup])
    np.testing.assert_allclose(get_kernel(model), compute_trajectory(4)[1:].mean(axis=0), atol=1e-6)


class FrozenNormalization(layers.BatchNormalization):
    def call(self, inputs, training=None):
        return super().call(inputs, training=False)


@pytest.mark.parametrize("case", ["nested", "direct", "subclass"])
def test_statistics_of_layers_in_inference_mode_are_unchanged(case):
    inputs = keras.Input((5,))
    normalization = FrozenNormalization() if case == "subclass" else layers.BatchNormalization()
    backbone = keras.Sequential([keras.Input((5,)), normalization]) if case == "nested" else normalization
    outputs = layers.Dense(1)(backbone(inputs) if case == "subclass" else backbone(inputs, training=False))
    compile_regularized(keras.Model(inputs, outputs), [kr.WeightAveraging()]).fit(X + 3, Y, batch_size=64, verbose=0)
    np.testing.assert_array_equal([normalization.moving_mean, normalization.moving_variance], [[0] * 5, [1] * 5])


def test_shared_layer_is_measured_on_its_training_mode_calls():
    inputs, normalization = keras.Input((5,)), layers.BatchNormalization()
    outputs = layers.Dense(1)(normalization(normalization(inputs) + 7, training=False))
    compile_regularized(keras.Model(inputs, outputs), [kr.WeightAveraging()]).fit(X + 3, Y, batch_size=64, verbose=0)
    np.testing.assert_allclose(normalization.moving_mean, X.mean(axis=0) + 3, atol=1e-4)


def test_generator_is_accepted_if_no_statistics_are_updated():
    inputs = keras.Input((5,))
    model = compile_regularized(
        keras.Model(inputs, layers.BatchNormalization()(inputs, training=False)), [kr.WeightAveraging()]
    )
    model.fit(((X, X) for _ in range(4)), steps_per_epoch=2, shuffle=False, verbose=0)
    assert model.optimizer.iterations == 2
