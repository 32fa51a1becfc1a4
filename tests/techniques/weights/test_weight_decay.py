import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, get_kernel, make_regression_data, save_and_reload
from keras import layers, optimizers
from technique_helpers import set_weights_to_one

import kerasreg as kr

INITIAL_WEIGHTS = np.array([0.5, -0.02, 0.0, 1.0, -0.7])


def test_p7_weight_decay_applies_only_to_kernels_also_after_reloading(tmp_path):
    network = set_weights_to_one(keras.Sequential([keras.Input((2,)), layers.Dense(2), layers.BatchNormalization()]))
    model = compile_regularized(network, [kr.WeightDecay(0.5)], optimizers.Lion(0.1), loss_weights=0.0)
    for tested_model in (save_and_reload(model, tmp_path), model):
        tested_model.train_on_batch(np.ones((2, 2)), np.ones((2, 2)), sample_weight=np.zeros(2))
        kernel, *other_weights = tested_model.network.trainable_weights
        np.testing.assert_allclose(kernel, 0.95)
        assert all((weight.numpy() == 1).all() for weight in other_weights)


def test_weight_decay_with_adam_matches_adamw():
    x, y = make_regression_data()
    model = compile_regularized(build_linear_model(INITIAL_WEIGHTS), [kr.WeightDecay(0.3)], optimizers.Adam(0.05))
    reference_model = build_linear_model(INITIAL_WEIGHTS)
    reference_model.compile(optimizers.AdamW(0.05, weight_decay=0.3), "mse", run_eagerly=True)
    for tested_model in (reference_model, model) * 4:
        tested_model.train_on_batch(x, y)
    np.testing.assert_allclose(get_kernel(model), get_kernel(reference_model), atol=1e-6)


def test_weight_decay_warns_if_the_optimizer_also_decays():
    x, y = make_regression_data()
    with pytest.warns(UserWarning, match="in addition to AdamW's weight_decay"):
        compile_regularized(build_linear_model(INITIAL_WEIGHTS), [kr.WeightDecay(0.3)], optimizers.AdamW()).fit(
            x, y, verbose=0
        )
