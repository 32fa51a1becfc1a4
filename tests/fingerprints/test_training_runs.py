"""A stored resume state or trial is reused if and only if its inputs are unchanged."""

import sqlite3
import threading

import filelock
import keras
import numpy as np
import optuna
import pytest
import tensorflow as tf
from helpers import make_regression_data, run_command
from keras import layers

import kerasreg as kr
from kerasreg.fingerprints import hash_loaded_weights
from kerasreg.tuning import study, trainer
from kerasreg.tuning.space import SearchSpace

pytestmark = pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")

X, Y = make_regression_data(row_count=8)
CHANGED_Y = np.concatenate([Y[:-1], Y[-1:] + 1])
SPACE = [{"type": "L2", "strength": {"low": 0.01, "high": 1}, "where": "first"}]


def create_dataset(y):
    return tf.data.Dataset.from_tensor_slices((X, y))


def create_shuffled_dataset(y):
    return create_dataset(y).shuffle(8).batch(3, drop_remainder=True).prefetch(1)


class Scale(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self._factor = factor

    def call(self, x):
        return x * self._factor


def build_network(has_skip_connection=False, factor=1, activation=lambda x: x, kernel=None, power=2, **options):
    inputs = keras.Input((5,))
    first_output = layers.Dense(5, activation, name="first")(inputs)
    second_output = layers.Dense(5, name="second")(first_output)
    summed_output = layers.Add()([second_output, inputs if has_skip_connection else first_output])
    network = keras.Model(inputs, layers.Dense(1)(Scale(factor)(summed_output)))
    if kernel is not None:
        network.get_layer("first").kernel.assign(np.full((5, 5), kernel))
    network.compile("sgd", lambda y, output: (y - output) ** power, run_eagerly=True, **options)
    return network


def fit_network(network, directory, *callbacks, data=(X, Y), epochs=1, ignore=(), **options):
    callbacks = [kr.callbacks.Resume(directory, ignore), *callbacks]
    return network.fit(*data, epochs=epochs, verbose=0, shuffle=False, callbacks=callbacks, **options).history


MODEL_CHANGES = [
    ("loss_weights", {"loss_weights": 2.0}),
    ("metrics", {"metrics": ["mae"]}),
    ("loss definition", {"power": 4}),
    ("network definition", {"has_skip_connection": True}),
    ("network definition", {"factor": 2}),
    ("network definition", {"activation": lambda x: -x}),
    ("initial weights", {"kernel": 0.1}),
]


@pytest.mark.parametrize(("name", "change"), MODEL_CHANGES)
def test_resume_rejects_a_changed_model(tmp_path, name, change):
    fit_network(build_network(), tmp_path)
    with pytest.raises(kr.KerasregError, match=f"differs in its .*{name}"):
        fit_network(build_network(**change), tmp_path)


def test_resume_accepts_a_rebuilt_model_and_a_reshuffled_dataset(tmp_path):
    history, resumed_history = (
        fit_network(build_network(), tmp_path, data=[create_shuffled_dataset(Y)], epochs=epochs) for epochs in (1, 2)
    )
    assert resumed_history["loss"][:-1] == history["loss"]


def test_resume_rejects_changed_targets_in_a_dataset(tmp_path):
    fit_network(build_network(), tmp_path, data=[create_shuffled_dataset(Y)])
    with pytest.raises(kr.KerasregError, match="differs in its training data"):
        fit_network(build_network(), tmp_path, data=[create_shuffled_dataset(CHANGED_Y)])


def test_randomly_initialized_weights_are_not_compared():
    def hash_new_network():
        x = layers.LSTM(2, return_sequences=True)(layers.Embedding(3, 2)(inputs := keras.Input((3,))))
        x = layers.BatchNormalization()(layers.Conv1D(2, 1)(layers.MultiHeadAttention(2, 2)(x, x)))
        return hash_loaded_weights(keras.Model(inputs, x))

    assert hash_new_network() == hash_new_network()


def fit_generator(directory, **options):
    return fit_network(build_network(), directory, data=[((X, Y) for _ in range(9))], steps_per_epoch=1, **options)


def test_resume_with_a_generator_requires_ignore(tmp_path):
    history = fit_generator(tmp_path)
    with pytest.raises(kr.KerasregError, match=r"ignore=\['training data'\]"):
        fit_generator(tmp_path, epochs=2)
    assert fit_generator(tmp_path, epochs=2, ignore=["training data"])["loss"][:-1] == history["loss"]


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("hook", ["on_epoch_end", "on_train_end"])
def test_lock_is_released_while_the_traceback_is_alive(tmp_path, hook, error_type):
    def raise_error(*_):
        raise error_type

    with pytest.raises(error_type) as exception_info:
        fit_network(build_network(), tmp_path, keras.callbacks.LambdaCallback(**{hook: raise_error}))
    with filelock.FileLock(tmp_path / ".lock", timeout=0) as lock:
        assert lock.is_locked
        assert exception_info.tb is not None


@pytest.fixture
def fake_training(monkeypatch):
    """Replace training with a score equal to the L2 strength."""

    def train(self, entries, seed, *_):
        score = self._config.score_sign * (entries[0]["strength"] if entries else 0)
        return trainer.TrialResult(score, self._config.build_network(seed).get_weights(), {"loss": [1]})

    monkeypatch.setattr(trainer.TrialRunner, "train", train)


def run_search(storage, network_options=None, train=(X, Y), **options):
    defaults = {"trials": 1, "space": SPACE, "finalists": 1, "reruns": 1, "workers": 1, "verbose": False}
    return kr.tune(lambda: build_network(**network_options or {}), train, (X, Y), storage=storage, **defaults | options)


@pytest.fixture
def get_study_name(monkeypatch):
    def raise_with_study_name(storage, name, epochs):
        raise LookupError(name)

    def capture_study_name(**options):
        with pytest.raises(LookupError) as exception_info:
            run_search("unused.db", **options)
        return str(exception_info.value)

    monkeypatch.setattr(study, "open_study", raise_with_study_name)
    return capture_study_name


def test_each_changed_input_opens_a_new_study(get_study_name):
    changes = [
        {},
        {"space": [SPACE[0] | {"where": "second"}]},
        {"fast": False},
        {"monitor": "val_loss", "mode": "max"},
        *({"train": create_dataset(y).batch(2)} for y in (Y, CHANGED_Y)),
        *({"network_options": change} for _, change in MODEL_CHANGES),
    ]
    assert len({get_study_name(**change) for change in changes}) == len(changes)


def test_reshuffled_dataset_opens_the_same_study(get_study_name):
    assert get_study_name(train=create_shuffled_dataset(Y)) == get_study_name(train=create_shuffled_dataset(Y))


def test_unhashable_inputs_open_a_new_study(get_study_name):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="study_name"):
        names = {get_study_name(network_options={"activation": lambda x: x if lock else -x}) for _ in range(2)}
    assert len(names) == 2


@pytest.mark.usefixtures("fake_training")
def test_mode_is_inferred_from_the_metric_object():
    metric = keras.metrics.MeanMetricWrapper(keras.metrics.binary_accuracy, name="error")
    result = run_search(None, {"metrics": [metric]}, monitor="val_error", trials=2)
    assert (result.mode, len(result.techniques)) == ("max", 1)


def test_unknown_direction_requires_mode():
    metric = keras.metrics.MeanMetricWrapper(lambda y, output: output, name="accuracy_gap")
    with pytest.raises(kr.KerasregError, match="mode="):
        run_search(None, {"metrics": [metric]}, monitor="val_accuracy_gap")


@pytest.mark.usefixtures("fake_training")
def test_workers_that_share_a_study_sample_distinct_candidates(tmp_path):
    config = trainer.TrialConfig(build_network, (X, Y), (X, Y), 1, 8, 1, "val_loss", 1, None, False)
    space = SearchSpace([SPACE[0] | {"optional": False}])
    studies = [study.open_study(tmp_path / "search.db", "shared", 1) for _ in range(2)]
    searches = [study.Search(opened_study, space, config, 0, 1, lambda _: None) for opened_study in studies]
    for trial_count in range(1, 7):
        searches[trial_count % 2].run_trials(trial_count, np.inf, 0)
    assert len({trial.params["L2.strength"] for trial in studies[0].trials}) == 6


@pytest.mark.usefixtures("fake_training")
def test_trial_of_a_killed_worker_is_failed_and_retried(tmp_path):
    path = tmp_path / "search.db"
    run_search(path, trials=2, study_name="killed")
    connection = sqlite3.connect(path)
    connection.executescript(
        "UPDATE trials SET state = 'RUNNING' WHERE number = 1; DELETE FROM trial_values WHERE trial_id = 2;"
        "UPDATE trial_heartbeats SET heartbeat = '2000-01-01 00:00:00';"
    )
    connection.close()
    run_search(path, trials=2, study_name="killed")
    _, killed_trial, retried_trial = optuna.load_study(study_name="killed", storage=f"sqlite:///{path}").trials
    assert (killed_trial.state.name, retried_trial.state.name) == ("FAIL", "COMPLETE")
    assert retried_trial.params == killed_trial.params


def test_tune_command_counts_patience_in_steps(tmp_path, monkeypatch):
    settings = []

    def record_settings(self, *_):
        stopping = self._config.create_early_stopping()
        settings.append((stopping.patience, stopping.unit, stopping.every))
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer.TrialRunner, "train", record_settings)
    np.savez(tmp_path / "data.npz", x_train=X, y_train=Y, x_val=X + 1, y_val=Y, x_test=X + 2, y_test=Y)
    (tmp_path / "recipe.toml").write_text(
        'data.source = "data.npz"\nmodel = {factory = "mlp", hidden = []}\nspace = [{type = "L1", strength = 0.1}]\n'
        'early_stopping = {patience = 6, unit = "steps", every = 2}\n'
    )
    run_command("tune", tmp_path / "recipe.toml", "--workers", 1, "--storage", tmp_path / "search.db")
    assert settings == [(6, "steps", 2)]
