import contextlib
import logging
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import optuna
import pytest
import tensorflow as tf
from tuning_cases import build_eager_regressor, run_search

from kerasreg import _keras_compat as compat
from kerasreg.tuning import trainer
from kerasreg.tuning.global_state import preserve_global_state

OPTIONS = {"trials": 2, "epochs": 1, "finalists": 1, "reruns": 1, "workers": 2, "batch_size": 32}


def draw_from_all_generators():
    return {
        "python": random.random(),
        "numpy": np.random.normal(),
        "keras": float(keras.random.normal(())),
        "keras seed": compat.get_random_seed(),
        "tensorflow": float(tf.random.normal(())),
    }


def seed_and_advance_generators(seed):
    keras.utils.set_random_seed(seed)
    draw_from_all_generators()


def build_with_random_draws():
    draw_from_all_generators()
    draw_from_all_generators()
    return build_eager_regressor()


@pytest.fixture(params=[None, ValueError, KeyboardInterrupt])
def run_random_search(request, monkeypatch):
    """A function that runs a search whose trials draw from all generators, and then succeed or raise."""
    original_train = trainer.TrialRunner.train

    def train(*arguments):
        result = original_train(*arguments)
        draw_from_all_generators()
        if request.param:
            raise request.param
        return result

    def run_and_catch(storage=None):
        with pytest.raises(request.param) if request.param else contextlib.nullcontext():
            run_search(storage, build_with_random_draws, **OPTIONS)

    monkeypatch.setattr(trainer.TrialRunner, "train", train)
    return run_and_catch


@pytest.fixture
def loggers():
    """The root logger and the loggers that a search uses, the latter with the level DEBUG."""
    library_loggers = [logging.getLogger("optuna"), logging.getLogger("alembic")]
    with contextlib.ExitStack() as stack:
        for logger in library_loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.DEBUG)
        yield [logging.getLogger(), *library_loggers]


# With the search's own seed, 0, the caller's next TensorFlow operation has the same kernel as one in `build`.
@pytest.mark.parametrize("seed", [0, 7])
def test_tune_restores_the_global_generators(run_random_search, seed):
    seed_and_advance_generators(seed)
    expected = draw_from_all_generators()
    seed_and_advance_generators(seed)
    run_random_search()
    assert draw_from_all_generators() == expected


def test_tune_leaves_tensorflow_unseeded():
    tf.random.set_seed(None)
    run_search(build=build_eager_regressor, **OPTIONS)
    assert tf.compat.v1.get_seed(None) == (None, None)


def test_tune_restores_the_logging_levels(run_random_search, loggers, tmp_path):
    expected = [logger.level for logger in loggers]
    run_random_search(tmp_path / "search.db")
    assert [logger.level for logger in loggers] == expected


def test_tune_silences_optuna(loggers, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "handlers", [caplog.handler])
    run_search(build=build_eager_regressor, **OPTIONS)
    assert [record for record in caplog.records if record.name.startswith("optuna")] == []


def test_overlapping_calls_restore_the_state_when_the_last_exits(loggers):
    expected, enter_event, exit_event = random.getstate(), threading.Event(), threading.Event()

    def run_second_call():
        with preserve_global_state():
            enter_event.set()
            assert exit_event.wait(10)
            keras.utils.set_random_seed(2)
            return optuna.logging.get_verbosity()

    with ThreadPoolExecutor(1) as pool:
        with preserve_global_state():
            keras.utils.set_random_seed(1)
            future = pool.submit(run_second_call)
            assert enter_event.wait(10)
        exit_event.set()
    assert (future.result(), optuna.logging.get_verbosity()) == (logging.ERROR, logging.DEBUG)
    assert random.getstate() == expected
