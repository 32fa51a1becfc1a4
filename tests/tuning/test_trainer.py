import keras
import pytest
from helpers import build_small_resnet, create_sparse_loss, make_images
from tuning_cases import TRAIN, VALIDATION, build_regressor

from kerasreg.tuning import trainer
from kerasreg.tuning.space import SearchSpace


def train_candidate(runner, entries, seed):
    return runner.train(entries, seed, lambda *_: True, lambda: False)


@pytest.mark.slow
def test_cached_model_trains_like_a_new_model_without_the_disabled_techniques():
    def build_classifier():
        network = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Dropout(0.1), build_small_resnet()])
        network.compile(keras.optimizers.Adam(0.01), create_sparse_loss())
        return network

    x, y = make_images(16)
    config = trainer.TrialConfig(build_classifier, (x, y), (x, y), epochs=2, batch_size=4, patience=5)
    space = SearchSpace([{"type": "Dropout", "rate": {"low": 0.1, "high": 0.5}}, {"type": "L2", "strength": 0.1}])
    runner, candidate = trainer.TrialRunner(config), space.create_candidate({"Dropout.rate": 0.3, "L2": False})
    train_candidate(runner, space.create_candidate(space.create_parameters(1.0)).traced_entries, seed=1)
    result = train_candidate(runner, candidate.traced_entries, seed=2)
    assert len(runner._cache) == 1
    model = trainer.compile_trial_model(config.build_network(2), candidate.entries, x)
    expected = model.fit(x, y, batch_size=4, epochs=2, verbose=0, validation_data=(x, y)).history
    assert result.history["val_loss"] == pytest.approx(expected["val_loss"], rel=1e-5)


def test_cached_model_resets_technique_and_optimizer_state():
    def build_with_adam():
        network = build_regressor()
        network.compile(keras.optimizers.Adam(0.05), "mse")
        return network

    def create_entries(stddev):
        return [{"type": "Noise", "stddev": stddev, "where": "input"}, {"type": "WeightAveraging"}]

    runner = trainer.TrialRunner(trainer.TrialConfig(build_with_adam, TRAIN, VALIDATION, 2, 8, 5))
    runs = [(0.1, 1), (0.5, 2), (0.1, 1)]
    histories = [train_candidate(runner, create_entries(stddev), seed).history for stddev, seed in runs]
    assert len(runner._cache) == 1
    assert histories[0] == histories[2] != histories[1]
