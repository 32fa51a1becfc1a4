"""With no technique, every built-in optimizer trains to the same weights as in plain Keras."""

import keras
import numpy as np
import pytest
from cases import OPTIMIZERS, WRAPPER_ARGUMENTS, make_optimizer
from helpers import assert_same_weights, make_regression_data
from keras import layers

import kerasreg as kr

X, Y = make_regression_data(row_count=8, feature_count=3)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in OPTIMIZERS]
    + [(name, {"use_ema": True, "gradient_accumulation_steps": 2, "clipnorm": 0.1}) for name in WRAPPER_ARGUMENTS],
)
def test_training_without_techniques_matches_keras(name, options):
    plain_model = keras.Sequential([keras.Input((3,)), layers.Dense(2, "tanh"), layers.Dense(1)])
    network = keras.models.clone_model(plain_model)
    initial_weights = plain_model.get_weights()
    network.set_weights(initial_weights)
    for model in (plain_model, kr.regularize(network, [])):
        model.compile(make_optimizer(name, learning_rate=0.05, **options), "mse", run_eagerly=True)
        for _ in range(4):
            model.train_on_batch(X, Y)
        model.optimizer.finalize_variable_values(model.trainable_weights)
    assert not np.array_equal(plain_model.get_weights()[0], initial_weights[0])
    assert_same_weights(network, plain_model)
