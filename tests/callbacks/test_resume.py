"""An interrupted and resumed `fit` has the same result as an uninterrupted `fit`."""

import contextlib
import errno
import inspect
import os
import random
import subprocess
import sys
from subprocess import PIPE

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, build_linear_model, compile_regularized, get_kernel, make_regression_data
from keras import layers

import kerasreg as kr

X, Y = make_regression_data(row_count=24)
VALIDATION = X, Y + np.random.default_rng(1).normal(size=Y.shape).astype("float32") + 0.5 * X[:, :1]


class SimulatedCrashError(Exception):
    pass


class RaisingCallback(keras.callbacks.Callback):
    def __init__(self, epoch, error=SimulatedCrashError):
        super().__init__()
        self.error_epoch, self.error = epoch, error

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch + 1, batch) == (self.error_epoch, 1):
            raise self.error


def build_model(is_plain=False, seed=0):
    # Keras's layers draw their seeds from this generator. Unlike `set_random_seed`, this simulates an unseeded script.
    random.seed(seed)
    hidden_layers = [layers.Dense(6, "tanh"), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.1)]
    network = keras.Sequential([keras.Input((5,)), *hidden_layers, layers.Dense(1)])
    schedule = keras.optimizers.schedules.PolynomialDecay(0.2, 30)
    techniques = [kr.L1(1e-3), kr.Dropout(schedule), kr.Noise(0.1, where="input"), kr.WeightAveraging(momentum=0.5)]
    model = network if is_plain else kr.regularize(network, techniques)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    return model


def fit_model(model, directory, *extra_callbacks, data=(X, Y), epochs=40):
    callbacks = [
        kr.callbacks.Resume(directory / "state"),
        kr.callbacks.EarlyStopping(patience=5),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.9),
        keras.callbacks.ModelCheckpoint(directory / "best.weights.h5", save_best_only=True, save_weights_only=True),
        *extra_callbacks,
    ]
    return model.fit(
        *data, batch_size=8, epochs=epochs, validation_data=VALIDATION, callbacks=callbacks, verbose=0
    ).history


@pytest.mark.slow
@pytest.mark.parametrize("is_plain", [False, True])
def test_s5_run_interrupted_after_its_best_epoch_equals_the_uninterrupted_run(tmp_path, is_plain):
    uninterrupted_model = build_model(is_plain)
    expected_history = fit_model(uninterrupted_model, tmp_path / "uninterrupted")
    best_epoch = np.argmin(expected_history["val_loss"]) + 1
    assert len(expected_history["val_loss"]) == best_epoch + 5
    with pytest.raises(SimulatedCrashError):
        fit_model(build_model(is_plain), tmp_path / "interrupted", RaisingCallback(best_epoch + 4))
    # In the second iteration, no epochs remain.
    for seed in (1, 2):
        resumed_model = build_model(is_plain, seed)
        assert fit_model(resumed_model, tmp_path / "interrupted") == expected_history
        assert_same_weights(resumed_model, uninterrupted_model, atol=0)
    resumed_model.load_weights(tmp_path / "interrupted" / "best.weights.h5")
    assert_same_weights(resumed_model, uninterrupted_model, atol=0)


def build_l2_model(strength=0.1, optimizer=None):
    return compile_regularized(build_linear_model(np.zeros(5)), [kr.L2(strength)], optimizer)


def set_tanh_activation(model):
    model.network.layers[0].activation = keras.activations.tanh
    return model


def fit_l2_model(model, directory, *extra_callbacks, y=Y, epochs=2, batch_size=8):
    return model.fit(X, y, batch_size, epochs, 0, [kr.callbacks.Resume(directory), *extra_callbacks]).history


def test_resume_restores_an_assigned_strength_and_extends_the_epochs(tmp_path):
    model = build_l2_model()
    strength_callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model.techniques[0], "strength", 0.05)
    )
    with pytest.raises(SimulatedCrashError):
        fit_l2_model(model, tmp_path, strength_callback, RaisingCallback(2))
    assert len(fit_l2_model(model, tmp_path)["loss"]) == 2
    rebuilt_model = build_l2_model()
    assert len(fit_l2_model(rebuilt_model, tmp_path, epochs=3)["loss"]) == 3
    assert (rebuilt_model.techniques[0].strength, int(rebuilt_model.optimizer.iterations)) == (0.05, 9)
    assert len(rebuilt_model.fit(X, Y, epochs=2, verbose=0).epoch) == 2


@pytest.mark.parametrize(
    ("setting_name", "run_changed_fit"),
    [
        ("targets", lambda directory: fit_l2_model(build_l2_model(), directory, y=Y + 1)),
        ("L2 2's strength", lambda directory: fit_l2_model(build_l2_model(0.2), directory)),
        (
            "optimizer's learning_rate",
            lambda directory: fit_l2_model(build_l2_model(optimizer=keras.optimizers.SGD(0.2)), directory),
        ),
        ("batch_size", lambda directory: fit_l2_model(build_l2_model(), directory, batch_size=4)),
        ("seed", lambda directory: keras.utils.set_random_seed(5) or fit_l2_model(build_l2_model(), directory)),
        ("Dense 1's activation", lambda directory: fit_l2_model(set_tanh_activation(build_l2_model()), directory)),
        (
            "network",
            lambda directory: fit_l2_model(compile_regularized(kr.models.mlp((5,), 1, ()), [kr.L2(0.1)]), directory),
        ),
        (
            "list of callbacks",
            lambda directory: fit_l2_model(build_l2_model(), directory, kr.callbacks.EarlyStopping("loss")),
        ),
    ],
)
def test_changed_run_is_rejected_and_the_state_is_unchanged(tmp_path, setting_name, run_changed_fit):
    fit_l2_model(build_l2_model(), tmp_path, epochs=1)
    original_bytes = (tmp_path / "state.npz").read_bytes()
    with pytest.raises(kr.KerasregError, match=f"differs in its {setting_name}"):
        run_changed_fit(tmp_path)
    assert (tmp_path / "state.npz").read_bytes() == original_bytes


def test_changed_patience_is_rejected(tmp_path):
    fit_l2_model(build_l2_model(), tmp_path, keras.callbacks.EarlyStopping("loss", patience=1))
    with pytest.raises(kr.KerasregError, match="patience"):
        fit_l2_model(build_l2_model(), tmp_path, keras.callbacks.EarlyStopping("loss", patience=9))


def test_fewer_epochs_are_rejected(tmp_path):
    fit_l2_model(build_l2_model(), tmp_path)
    with pytest.raises(kr.KerasregError, match=r"a run of 2 epochs\. Received: epochs=1"):
        fit_l2_model(build_l2_model(), tmp_path, epochs=1)


def test_csv_log_keeps_the_earlier_epochs(tmp_path):
    for epochs in (1, 3, 3):
        callbacks = [keras.callbacks.CSVLogger(tmp_path / "log.csv"), kr.callbacks.Resume(tmp_path / "state")]
        build_l2_model().fit(X, Y, epochs=epochs, verbose=0, callbacks=callbacks)
    assert [line.split(",")[0] for line in (tmp_path / "log.csv").read_text().splitlines()] == ["epoch", "0", "1", "2"]


class FixedBatches(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]


def test_py_dataset_batches_keep_the_uninterrupted_order(tmp_path):
    models = [build_l2_model() for _ in range(3)]
    for model, directory, epochs in zip(models, ("resumed", "resumed", "uninterrupted"), (1, 3, 3), strict=True):
        model.fit(FixedBatches(), epochs=epochs, verbose=0, callbacks=[kr.callbacks.Resume(tmp_path / directory)])
    assert_same_weights(models[1], models[2], atol=0)


def test_full_disk_preserves_the_last_state(tmp_path, monkeypatch):
    fit_l2_model(build_l2_model(), tmp_path, epochs=1)
    original_bytes = (tmp_path / "state.npz").read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(kr.KerasregError, match=r"Cannot write .*state\.npz: No space left"):
        fit_l2_model(build_l2_model(), tmp_path)
    assert (tmp_path / "state.npz").read_bytes() == original_bytes
    assert not list(tmp_path.glob(".partial*"))


def test_corrupt_state_raises_with_its_path(tmp_path):
    (tmp_path / "state.npz").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(kr.KerasregError, match=r"state\.npz is corrupt"):
        fit_l2_model(build_l2_model(), tmp_path)


def test_locked_directory_is_rejected(tmp_path):
    script = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / ".lock"], stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        with pytest.raises(kr.KerasregError, match="Another process"):
            fit_l2_model(build_l2_model(), tmp_path)
        process.communicate(b"\n")


def test_keyboard_interrupt_restores_the_best_weights():
    model, stopping = build_l2_model(), kr.callbacks.EarlyStopping()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, 8, 9, 0, [stopping, RaisingCallback(3, KeyboardInterrupt)], validation_data=(X, -Y))
    assert stopping.best_epoch == 0
    assert model.evaluate(X, -Y, verbose=0) == pytest.approx(stopping.best)


def test_infinite_penalty_raises_and_restores_the_last_finite_weights(tmp_path):
    finite_model = build_l2_model()
    fit_l2_model(finite_model, tmp_path, epochs=1)
    model = build_l2_model()
    strength_callback = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: setattr(model.techniques[0], "strength", 1e25)
    )
    with pytest.raises(kr.KerasregError, match=r"l2 became inf.* in batch 2 of epoch 2"):
        fit_l2_model(model, tmp_path, strength_callback)
    np.testing.assert_array_equal(get_kernel(model), get_kernel(finite_model))
    assert np.isfinite(fit_l2_model(build_l2_model(), tmp_path)["loss"]).all()


def test_infinite_weights_from_the_last_update_are_not_saved(tmp_path):
    with pytest.raises(kr.KerasregError, match=r"weights .*kernel are NaN or infinite"):
        fit_l2_model(build_l2_model(optimizer=keras.optimizers.SGD(1e38)), tmp_path, y=100 * Y, batch_size=len(X))
    assert not (tmp_path / "state.npz").exists()


def get_global_random_state():
    _, numpy_key, *numpy_position = np.random.get_state()
    keras_state = keras.src.random.seed_generator.global_seed_generator().state.numpy()
    return random.getstate(), numpy_key.tolist(), numpy_position, keras_state.tolist()


def get_constructor_arguments(instance):
    """Return the attributes that have the name of a constructor parameter. Lists are copied."""
    names = [name for name in inspect.signature(type(instance)).parameters if hasattr(instance, name)]
    values = (getattr(instance, name) for name in names)
    return {name: list(value) if isinstance(value, list) else value for name, value in zip(names, values, strict=True)}


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_fit_changes_no_global_generator_and_no_constructor_argument(tmp_path, is_plain, is_interrupted):
    # The second iteration resumes the first.
    for epochs in (1, 2):
        model = build_model(is_plain)
        model.run_eagerly = True
        callbacks = [
            keras.callbacks.CSVLogger(tmp_path / "log.csv"),
            kr.callbacks.Resume(tmp_path / "state"),
            kr.callbacks.EarlyStopping(min_delta=0.1),
            RaisingCallback(2 if is_interrupted else None),
        ]
        instances = [model, *getattr(model, "techniques", []), *callbacks[:-1]]
        arguments, random_state = list(map(get_constructor_arguments, instances)), get_global_random_state()
        with pytest.raises(SimulatedCrashError) if is_interrupted and epochs == 2 else contextlib.nullcontext():
            model.fit(X, Y, 12, epochs, 0, callbacks, validation_split=0.25)
        assert get_global_random_state() == random_state
        assert list(map(get_constructor_arguments, instances)) == arguments
        assert len(callbacks) == 4


def test_csv_logger_writes_a_header_when_reused_after_resuming(tmp_path):
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    for epochs in (1, 2):
        fit_l2_model(build_l2_model(), tmp_path, logger, epochs=epochs)
    build_l2_model().fit(X, Y, verbose=0, callbacks=[logger])
    assert [line.split(",")[0] for line in (tmp_path / "log.csv").read_text().splitlines()] == ["epoch", "0"]


def test_callback_list_is_reusable(tmp_path):
    model = build_linear_model(np.zeros(5))
    model.compile("sgd", "mse", run_eagerly=True)
    resume = kr.callbacks.Resume(tmp_path)
    callback_list = keras.callbacks.CallbackList([resume], add_history=True, model=model)
    for epochs in (1, 2):
        model.fit(X, Y, epochs=epochs, verbose=0, callbacks=callback_list)
    assert (callback_list.callbacks, int(model.optimizer.iterations)) == ([resume, model.history], 2)


class EpochCounter(keras.callbacks.Callback):
    count = 0

    def on_epoch_end(self, epoch, logs=None):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_state_dict_of_a_custom_callback_is_restored(tmp_path):
    for epochs in (1, 3):
        fit_l2_model(build_l2_model(), tmp_path, counter := EpochCounter(), epochs=epochs)
    assert counter.count == 3
