import keras
import numpy as np
import pytest
from helpers import (
    build_identity_model,
    build_linear_model,
    build_passthrough_model,
    compile_regularized,
    compute_mse_gradient,
    get_kernel,
    make_regression_data,
)
from keras import layers
from scipy import stats
from technique_helpers import compute_training_outputs

import kerasreg as kr


def test_activation_noise_is_absolute():
    x = np.full((500, 10), 100, "float32")
    noise = compute_training_outputs(build_passthrough_model((10,)), kr.Noise(0.5, "hidden"), x) - x
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-3


def test_input_noise_is_relative_to_the_running_stddev_of_each_feature():
    stddevs = np.array([0.01, 1, 255])
    x = (np.random.default_rng(0).normal(size=(4000, 3)) * stddevs + 10 * stddevs).astype("float32")
    model = kr.regularize(build_identity_model((3,)), [kr.Noise(0.2, where="input")])
    np.testing.assert_allclose(np.std(model(x, training=True) - x, axis=0), 0.2 * stddevs, rtol=0.05)
    np.testing.assert_allclose(kr.mc_predict(model, x[:1], samples=2000)[1][0], 0.2 * stddevs, rtol=0.07)


@pytest.mark.parametrize("as_layer", [False, True])
def test_weight_noise_is_sampled_per_batch_and_does_not_modify_the_weights(as_layer):
    dense = layers.Dense(2000, kernel_initializer="zeros")
    network = keras.Sequential([keras.Input((1,)), kr.layers.WeightNoise(dense, 0.5) if as_layer else dense])
    model = network if as_layer else kr.regularize(network, [kr.Noise(0.5, on="weights")])
    first_outputs, second_outputs = (np.asarray(model(np.ones((2, 1)), training=True)) for _ in range(2))
    np.testing.assert_array_equal(first_outputs[0], first_outputs[1])
    assert stats.kstest(first_outputs[0], stats.norm(0, 0.5).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(first_outputs[0], second_outputs[0])[0, 1]) < 0.1
    assert not dense.kernel.numpy().any()


def test_weight_noise_computes_the_gradient_at_the_noisy_weights():
    x, y = make_regression_data()
    initial_kernel = np.zeros(5)
    model = compile_regularized(build_linear_model(initial_kernel), [kr.Noise(0.5, on="weights")])
    seed_state = model.seed_generator.state.numpy()
    noisy_weights = np.ravel(model(np.eye(5), training=True))
    model.seed_generator.state.assign(seed_state)
    model.train_on_batch(x, y)
    np.testing.assert_allclose(get_kernel(model), -0.1 * compute_mse_gradient(x, y, noisy_weights), atol=1e-5)


def build_stateful_network(wrap_layer=lambda layer: layer):
    """Return a network and its submodel, which has a seed, batch statistics and an activity loss."""
    dense = layers.Dense(2, kernel_initializer="ones", activity_regularizer=keras.regularizers.L1(1.0))
    submodel = keras.Sequential(
        [keras.Input((2,)), layers.BatchNormalization(momentum=0.5), dense, layers.Dropout(0.5, seed=1)]
    )
    return keras.Sequential([keras.Input((2,)), wrap_layer(submodel), layers.Dense(1)]), submodel


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.parametrize(
    ("make_techniques", "wrap_layer"),
    [
        (lambda: [kr.Noise(1e-6, on="weights")], lambda layer: layer),
        (lambda: [kr.SAM(), kr.Adversarial(), kr.Noise(1e-6, on="weights")], lambda layer: layer),
        (lambda: [kr.SAM()], lambda layer: kr.layers.WeightNoise(layer, 1e-6)),
        (lambda: [kr.Noise(1e-6, on="weights")], lambda layer: kr.layers.WeightNoise(layer, 1e-6)),
    ],
)
def test_r6_seeds_statistics_and_activity_losses_update_once_per_step(make_techniques, wrap_layer, eager):
    network, submodel = build_stateful_network(wrap_layer)
    model = compile_regularized(network, make_techniques(), keras.optimizers.SGD(0.0), run_eagerly=eager)
    x = np.array([[3.0, 3.0], [5.0, 5.0]], "float32")
    for step, expected_mean in ((1, 2.0), (2, 3.0)):
        logs = model.train_on_batch(x, np.zeros((2, 1)), return_dict=True)
        assert logs["network_losses"] == pytest.approx(4.0, abs=0.01)
        np.testing.assert_allclose(submodel.layers[0].moving_mean, expected_mean)
        assert submodel.layers[2].seed_generator.state.numpy().tolist() == [1, step]
