import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, compute_mse_gradient, get_kernel, make_regression_data
from keras import layers, optimizers

import kerasreg as kr

INITIAL_WEIGHTS = np.array([0.5, -0.02, 0.0, 1.0, -0.7])


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("batch_size", [2, 8])
def test_p9_activity_penalties_are_float32_and_independent_of_the_batch_size(policy, batch_size):
    keras.config.set_dtype_policy(policy)
    hidden_layer = layers.Dense(4, None, False, "ones", activity_regularizer=keras.regularizers.L2(1.0), name="hidden")
    network = keras.Sequential([keras.Input((1,)), hidden_layer, layers.Dense(1, kernel_initializer="zeros")])
    techniques = [kr.Dropout(0.5), kr.SparseActivations(1.0)]
    model = compile_regularized(network, techniques, optimizers.SGD(0.0), run_eagerly=False)
    logs = model.fit(np.full((8, 1), 2.0**14), np.zeros((8, 1)), batch_size=batch_size, verbose=0).history
    assert logs["network_losses"] == [4 * 2.0**28]
    assert logs["sparse_activations"] == [4 * 2.0**14]


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_kl_sparsity_matches_numpy(activation):
    x, y = make_regression_data()
    network = kr.models.mlp((5,), 1, hidden=(3,), activation=activation)
    activations = np.asarray(network.get_layer("dense1")(x))
    mean_activation = (activations if activation == "sigmoid" else np.tanh(activations)).mean(axis=0)
    expected = 0.5 * np.sum(0.1 * np.log(0.1 / mean_activation) + 0.9 * np.log(0.9 / (1 - mean_activation)))
    model = compile_regularized(network, [kr.SparseActivations(0.5, kind="kl", target=0.1)])
    assert model.train_on_batch(x, y, return_dict=True)["sparse_activations"] == pytest.approx(expected, rel=1e-5)


def test_l1_sparsity_step_matches_numpy():
    x, y = make_regression_data()
    network = keras.Sequential([build_linear_model(INITIAL_WEIGHTS, "hidden"), layers.Dense(1, None, False, "ones")])
    compile_regularized(network, [kr.SparseActivations(0.5)]).train_on_batch(x, y)
    gradient = compute_mse_gradient(x, y, INITIAL_WEIGHTS) + 0.5 * x.T @ np.sign(x @ INITIAL_WEIGHTS) / len(x)
    np.testing.assert_allclose(get_kernel(network), INITIAL_WEIGHTS - 0.1 * gradient, atol=1e-6)


def test_sparsity_penalty_excludes_padding():
    embedding = layers.Embedding(3, 2, embeddings_initializer="ones", mask_zero=True, name="embedding")
    network = keras.Sequential([keras.Input((4,), dtype="int32"), embedding, layers.SimpleRNN(1)])
    model = compile_regularized(network, [kr.SparseActivations(1.0, where="embedding")])
    assert model.test_on_batch(np.array([[1, 2, 0, 0]]), np.zeros(1), return_dict=True)["sparse_activations"] == 4
