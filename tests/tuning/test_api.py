import copy
import math
import os
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import optuna
import pytest
import tensorflow as tf
from keras_hub_tasks import LABELS, TEXTS, build_text_classifier
from tuning_cases import L1_SPACE, TRAIN, VALIDATION, build_eager_regressor, build_regressor, run_search

import kerasreg as kr
from kerasreg.tuning import trainer

MINIMAL_SEARCH = {"trials": 2, "epochs": 1, "finalists": 1, "reruns": 1, "workers": 1}


@pytest.mark.slow
def test_tune_finds_the_penalty_for_a_sparse_problem():
    result = run_search(trials=3, workers=2)
    assert [type(technique) for technique in result.techniques] == [kr.L1]
    assert result.finalists[0].score < 0.7 * result.baseline.score
    assert result.model.evaluate(*VALIDATION, verbose=0) == pytest.approx(min(result.finalists[0].scores), rel=1e-4)


@pytest.mark.slow
def test_tune_resumes_from_its_storage(tmp_path):
    initial_result = run_search(tmp_path / "search.db", trials=3, workers=2)
    resumed_result = run_search(tmp_path / "search.db", trials=7, workers=1, reruns=1)
    assert (resumed_result.trials[:3], len(resumed_result.trials)) == (initial_result.trials, 7)
    assert len({trial["techniques"] for trial in resumed_result.trials[:4]}) == 4


@pytest.mark.slow
def test_tune_on_datasets_ends_after_two_trials_if_the_deadline_has_passed():
    train, validation = (tf.data.Dataset.from_tensor_slices(split).batch(16) for split in (TRAIN, VALIDATION))
    result = run_search(train=train, validation=validation, seconds=1e-3, epochs=2, workers=1)
    assert [trial["techniques"][:4] for trial in result.trials] == ["none", "L1(s"]
    assert len(result.finalists) == 2


@pytest.mark.slow
def test_tune_retries_an_interrupted_trial(tmp_path, monkeypatch):
    original_train, calls = trainer.TrialRunner.train, []

    def interrupt_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original_train(*arguments)

    monkeypatch.setattr(trainer.TrialRunner, "train", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        run_search(tmp_path / "search.db", trials=4, workers=1, epochs=1)
    result = run_search(tmp_path / "search.db", trials=4, workers=1, epochs=1, finalists=1, reruns=1)
    assert (len(calls), len({trial["techniques"] for trial in result.trials})) == (2 + 3 + 2, 4)


@pytest.fixture(scope="module")
def simulated_result():
    """A search whose score is lowest at strength 0.08, except for an outlier at 0.0251 on the search's seed."""
    weights = build_regressor().get_weights()

    def simulate_training(self, entries, seed, should_continue, should_abort):
        strength = entries[0]["strength"]
        score = 0.1 if (strength, seed) == (0.0251, 0) else abs(math.log((strength or 1e-3) / 0.08)) + 1
        for epoch in range(8):
            if not should_continue(epoch, score):
                break
        return trainer.TrialResult(score, weights, {"loss": [1] * 8})

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer.TrialRunner, "train", simulate_training)
        return run_search(trials=12, workers=1)


def test_tune_ranks_finalists_by_their_reruns(simulated_result):
    assert min(simulated_result.trials, key=lambda trial: trial["score"])["techniques"] == "L1(strength=0.0251)"
    assert simulated_result.techniques[0].strength == pytest.approx(0.08, rel=0.5)


def test_tune_prunes_trials(simulated_result):
    assert "pruned" in {trial["state"] for trial in simulated_result.trials}


def test_plot_returns_a_png(simulated_result):
    assert simulated_result.plot().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": [{"type": "Dropot"}]}, "Did you mean 'Dropout'"),
        ({"space": [{"type": "Dropout", "rate": {"low": 0.1, "high": 2}}]}, "rate.*below 1"),
        ({"space": [{"type": "L2", "strength": {"low": 0, "high": 1, "log": True}}]}, "`low` of L2.strength"),
        ({"space": [{"type": "L2", "where": "conv*"}]}, "matches none"),
        ({"monitor": "loss"}, "validation score"),
        ({"storage": "nonsense://user:secret@"}, "^(?!.*secret).*Cannot open"),
    ],
    ids=["type", "high", "low", "where", "monitor", "storage"],
)
def test_tune_rejects_an_invalid_argument(options, message):
    with pytest.raises(kr.KerasregError, match=message):
        run_search(**MINIMAL_SEARCH, **options)


def test_tune_excludes_a_required_technique_only_from_the_baseline():
    space = [{"type": "L1", "strength": 100.0, "optional": False}]
    result = run_search(build=build_eager_regressor, trials=1, reruns=1, epochs=2, workers=1, space=space)
    assert result.baseline.entries == []
    assert [type(technique) for technique in result.techniques] == [kr.L1]


def test_tune_rejects_a_build_that_reuses_trainable_layers():
    shared_model = kr.models.mlp((30,), 1, hidden=())

    def build_with_shared_layers():
        network = keras.Sequential([keras.Input((30,)), shared_model])
        network.compile("sgd", "mse")
        return network

    with pytest.raises(kr.KerasregError, match="new trainable layers"):
        run_search(build=build_with_shared_layers)


def test_tune_rejects_a_model_as_build():
    with pytest.raises(kr.KerasregError, match="must be a function"):
        run_search(build=build_regressor())


def test_tune_does_not_change_its_arguments():
    schedule = {"type": "PolynomialDecay", "initial_learning_rate": 0.1, "decay_steps": 10}
    arguments = {
        "train": [array.copy() for array in TRAIN],
        "validation": [array.copy() for array in VALIDATION],
        "space": [L1_SPACE[0] | {"type": kr.L1, "where": {"choices": [["class:Dense"]]}, "optional": False}],
        "keep": [{"type": "L2", "strength": schedule}],
    }
    expected = copy.deepcopy(arguments)
    run_search(build=build_eager_regressor, **arguments, **MINIMAL_SEARCH)
    np.testing.assert_equal(arguments, expected)


@pytest.mark.slow
def test_tune_shares_a_study_between_workers(tmp_path):
    """Runs on SQLite, or on the empty database whose URL is in KERASREG_TEST_STORAGE."""
    url = os.environ.get("KERASREG_TEST_STORAGE") or f"sqlite:///{tmp_path / 'shared.db'}"
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run_search, url, **MINIMAL_SEARCH | {"trials": 8, "epochs": 3}) for _ in range(2)]
    assert all(len(future.result().trials) >= 7 for future in futures)
    (name,) = optuna.get_all_study_names(url)
    assert 8 <= sum(trial.state.is_finished() for trial in optuna.load_study(study_name=name, storage=url).trials) <= 9


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*study_name")
@pytest.mark.parametrize("container", ["list", "dataset"])
def test_tune_applies_the_preprocessor_of_a_keras_hub_task(container, tmp_path):
    data = (TEXTS, LABELS)
    if container == "dataset":
        data = tf.data.Dataset.from_tensor_slices(data).batch(6)
    result = run_search(tmp_path / "search.db", build_text_classifier, data, data, space=None, **MINIMAL_SEARCH)
    assert result.monitor == "val_calibrated_loss"
    assert "WeightDecay" in result.trials[1]["techniques"]
    loss = result.model.network.evaluate(TEXTS, LABELS, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(result.model.history.history["val_loss"][0], rel=1e-4)


@pytest.mark.slow
def test_tune_rejects_mixed_batches_for_a_keras_hub_task():
    train = kr.data.mix(np.array(TEXTS), np.array(LABELS), unlabeled=np.array(TEXTS), batch_size=2)
    with pytest.raises(kr.KerasregError, match="preprocessor"):
        run_search(build=build_text_classifier, train=train, validation=(TEXTS, LABELS), **MINIMAL_SEARCH)
