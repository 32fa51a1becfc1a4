import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import create_sparse_loss, make_images
from keras import layers
from scipy import special

import kerasreg as kr


def test_r1_mc_predict_uses_moving_statistics_and_changes_no_variable():
    network = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(epsilon=0.0), layers.Dropout(0.2)])
    x = np.full((6, 3), 5.0, "float32")
    initial_values = [variable.numpy() for variable in network.variables]
    mean, stddev = kr.mc_predict(network, x, samples=2000, batch_size=4)
    np.testing.assert_allclose(mean, 5.0, atol=0.25)
    np.testing.assert_allclose(stddev, 5.0 * (0.2 / 0.8) ** 0.5, atol=0.2)
    assert len(np.unique(mean, axis=0)) == 6
    for variable, value in zip(network.variables, initial_values, strict=True):
        np.testing.assert_array_equal(variable, value)
    np.testing.assert_allclose(network(x), 5.0)


def build_bernoulli_classifier(output_name):
    """Return a model whose logits are (0, 0) or (8, 0) with equal probability."""
    head = layers.Dense(2, use_bias=False, name=output_name)
    network = keras.Sequential([keras.Input((1,)), layers.Identity(name="hidden"), head])
    head.set_weights([np.array([[4.0, 0.0]])])
    return kr.regularize(network, [kr.Dropout(0.5, where="hidden")])


@pytest.mark.parametrize(
    ("output_name", "loss", "activation", "expected"),
    [
        ("logits", None, "auto", (0.5 + special.expit(8)) / 2),
        ("head", create_sparse_loss(), "auto", (0.5 + special.expit(8)) / 2),
        ("head", keras.losses.BinaryCrossentropy(from_logits=True), "auto", (0.5 + special.expit(8)) / 2),
        ("head", None, "softmax", (0.5 + special.expit(8)) / 2),
        ("logits", "mse", "auto", 4.0),
    ],
)
def test_mc_predict_averages_probabilities_not_logits(output_name, loss, activation, expected):
    model = build_bernoulli_classifier(output_name)
    if loss:
        model.compile(loss=loss)
    mean = kr.mc_predict(model, np.ones((100, 1)), samples=100, activation=activation).mean
    assert mean[:, 0].mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_mc_predict_returns_the_same_samples_for_a_dataset():
    model, x = build_bernoulli_classifier("logits"), np.ones((6, 1), "float32")
    expected = kr.mc_predict(model, x, batch_size=4).mean
    np.testing.assert_array_equal(kr.mc_predict(model, tf.data.Dataset.from_tensor_slices(x).batch(4)).mean, expected)


def test_mc_predict_samples_depend_on_the_seed():
    model, x = build_bernoulli_classifier("logits"), np.ones((6, 1), "float32")
    assert (kr.mc_predict(model, x, seed=0).mean != kr.mc_predict(model, x, seed=1).mean).any()


def test_mc_predict_does_not_augment_images():
    network = keras.Sequential(
        [keras.Input((6, 6, 1)), layers.RandomFlip(), kr.layers.RandomAffine(0.3), layers.Dropout(1e-9)]
    )
    x = make_images()[0]
    mean, stddev = kr.mc_predict(kr.regularize(network, [kr.Augment(0.3)]), x, samples=5)
    np.testing.assert_allclose(mean, x, atol=1e-6)
    assert stddev.max() < 1e-6


def test_mc_predict_rejects_a_deterministic_model():
    with pytest.raises(kr.KerasregError, match="must have a random layer or technique"):
        kr.mc_predict(kr.models.mlp((2,), 2), np.ones((1, 2)))
