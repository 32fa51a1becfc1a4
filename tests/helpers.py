"""Small models and data for the tests."""

import keras
import numpy as np
import pytest
from keras import layers

import kerasreg as kr
from kerasreg_cli import app


def create_sparse_loss():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def build_linear_model(weights, name="out"):
    """Return one Dense layer with this kernel and no bias."""
    kernel = np.asarray(weights, "float32").reshape(len(weights), -1)
    model = keras.Sequential([keras.Input((len(kernel),)), layers.Dense(kernel.shape[1], use_bias=False, name=name)])
    model.set_weights([kernel])
    return model


def get_kernel(model):
    return getattr(model, "network", model).get_weights()[0].ravel()


def build_identity_model(shape):
    return keras.Sequential([keras.Input(shape), layers.Identity()])


def build_passthrough_model(shape):
    """Return a model that outputs the activations of its identity layer `hidden`."""
    return keras.Sequential([keras.Input(shape), layers.Identity(name="hidden"), layers.Identity(name="out")])


def compile_regularized(network, techniques, optimizer=None, loss="mse", run_eagerly=True, **options):
    """Compile in eager mode by default, which is faster than tracing for a few steps."""
    model = kr.regularize(network, techniques)
    model.compile(optimizer or keras.optimizers.SGD(0.1), loss, run_eagerly=run_eagerly, **options)
    return model


def train_full_batch(model, x, y, steps):
    batches = ((x, y) for _ in range(steps + 2))
    model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)


def save_and_reload(model, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


def make_regression_data(row_count=64, feature_count=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count)).astype("float32")
    return x, (x @ rng.normal(size=(feature_count, 1)) + 0.1 * rng.normal(size=(row_count, 1))).astype("float32")


def compute_mse_gradient(x, y, weights):
    return 2 * x.T @ (x @ weights - y.ravel()) / len(x)


def make_images(image_count=8, image_size=6, class_count=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0, 1, (image_count, image_size, image_size, 1)).astype("float32"), rng.integers(
        class_count, size=image_count
    )


def build_small_resnet(image_size=6, class_count=3, has_two_tasks=False):
    """Return a model with a layer that each technique can select."""
    inputs = keras.Input((image_size, image_size, 1))
    x = layers.Conv2D(2, 3, padding="same", activation="relu", name="conv")(inputs)
    branch = layers.BatchNormalization(name="norm")(layers.Conv2D(2, 1, use_bias=False, name="branch")(x))
    x = layers.Flatten()(layers.Reshape((3, -1), name="window")(layers.Add(name="add")([x, branch])))
    logits = layers.Dense(class_count, name="logits")(x)
    return keras.Model(inputs, [logits, layers.Dense(1, name="size")(x)] if has_two_tasks else logits)


def assert_same_weights(model, expected_model, atol=1e-6):
    for weight, expected_weight in zip(model.get_weights(), expected_model.get_weights(), strict=True):
        np.testing.assert_allclose(weight, expected_weight, atol=atol)


def compute_max_difference(first, second):
    return max(np.abs(a - b).max() for a, b in zip(first, second, strict=True))


def run_command(*arguments):
    """Run the CLI, and return 0 or the error message that it exits with."""
    with pytest.raises(SystemExit) as exit_info:
        app.main([str(argument) for argument in arguments])
    return exit_info.value.code
