import keras
import numpy as np
import pytest
from helpers import (
    assert_same_weights,
    build_linear_model,
    compile_regularized,
    compute_mse_gradient,
    get_kernel,
    make_regression_data,
)
from keras import layers, optimizers
from technique_helpers import INITIAL_KERNEL

import kerasreg as kr

X, Y = make_regression_data()


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("scales_loss", [False, True])
def test_sam_step_matches_numpy_and_logs_the_unperturbed_loss(adaptive, scales_loss):
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1)) if scales_loss else optimizers.SGD(0.1)
    model = compile_regularized(build_linear_model(INITIAL_KERNEL), [kr.SAM(0.3, adaptive), kr.L2(0.1)], optimizer)
    scale = np.abs(INITIAL_KERNEL) + 0.01 if adaptive else 1
    scaled_gradient = scale * compute_mse_gradient(X, Y, INITIAL_KERNEL)
    perturbed_kernel = INITIAL_KERNEL + 0.3 * scale * scaled_gradient / np.linalg.norm(scaled_gradient)
    gradient = compute_mse_gradient(X, Y, perturbed_kernel) + 0.2 * INITIAL_KERNEL
    assert model.train_on_batch(X, Y) == pytest.approx(np.mean((X @ INITIAL_KERNEL - Y.ravel()) ** 2), rel=1e-5)
    np.testing.assert_allclose(get_kernel(model), INITIAL_KERNEL - 0.1 * gradient, atol=1e-5)


def test_adaptive_sam_perturbs_a_zero_weight():
    model = compile_regularized(build_linear_model([0.0]), [kr.SAM(1.0, adaptive=True)])
    model.train_on_batch(np.ones((1, 1)), np.ones((1, 1)))
    # The gradient of (w - 1)**2 is taken at w = -rho * eta = -0.01.
    np.testing.assert_allclose(get_kernel(model), [0.1 * 2 * 1.01], rtol=1e-5)


def test_sam_sums_the_gradients_of_a_repeated_token():
    network = keras.Sequential([keras.Input((), dtype="int32"), layers.Embedding(5, 1)])
    network.set_weights([INITIAL_KERNEL[:, None]])
    tokens, y = np.array([0, 0, 3, 0]), Y[:4]
    dense_network = build_linear_model(INITIAL_KERNEL)
    compile_regularized(network, [kr.SAM(0.3)], run_eagerly=False).train_on_batch(tokens, y)
    compile_regularized(dense_network, [kr.SAM(0.3)]).train_on_batch(np.eye(5)[tokens], y)
    assert_same_weights(network, dense_network)


@pytest.mark.parametrize("make_technique", [lambda: kr.SAM(0.0), lambda: kr.Adversarial(0.0)])
def test_replayed_forward_passes_use_the_same_masks(make_technique):
    networks = []
    for extra_techniques in ([], [make_technique()]):
        keras.utils.set_random_seed(0)
        network = keras.Sequential([keras.Input((5,)), layers.Dense(4, "tanh"), layers.Dropout(0.5), layers.Dense(1)])
        compile_regularized(network, [kr.Dropout(0.3), kr.DropConnect(0.3), *extra_techniques]).fit(X, Y, verbose=0)
        networks.append(network)
    assert_same_weights(*networks)
