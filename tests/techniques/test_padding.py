"""Perturbations upstream of a `Masking` layer."""

import keras
import numpy as np
import pytest
from helpers import compile_regularized
from keras import layers, ops

import kerasreg as kr

IS_VALID = np.arange(6) < np.array([3, 1, 6, 4] * 2)[:, None]
TECHNIQUES = {
    "noise": lambda: kr.Noise(0.5, "input"),
    "activation_noise": lambda: kr.Noise(0.5, "hidden"),
    "activation_dropout": lambda: kr.Dropout(0.8, "hidden"),
    **{
        kind: lambda kind=kind: kr.Dropout(0.8, "input", kind) for kind in ("bernoulli", "gaussian", "spatial", "block")
    },
    "adversarial": lambda: kr.Adversarial(0.5),
    "vat": lambda: kr.VAT(0.5),
    "consistency": kr.Consistency,
    "mixup": lambda: kr.Mixup(2.0),
    "augment": lambda: kr.Augment(layers=[layers.GaussianNoise(0.5), layers.Dropout(0.8)]),
}


def make_sequences(mask_value):
    values = np.random.default_rng(0).normal(5, 2, (*IS_VALID.shape, 2))
    return np.where(IS_VALID[..., None], values, mask_value).astype("float32")


class Recorder(layers.Layer):
    """A layer that records the inputs and masks of eager training calls."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True
        self.records = np.empty(0, object)

    def call(self, inputs, mask=None, training=False):
        if training:
            self.records = np.append(self.records, {"inputs": ops.stop_gradient(inputs), "mask": mask})
        return inputs

    def stack_records(self, key, shape):
        """Return an array of `shape` with a leading axis over the passes and views."""
        return np.concatenate([np.reshape(record[key], (-1, *shape)) for record in self.records])


def record_training_step(technique, mask_value):
    input_recorder, mask_recorder = Recorder(name="hidden"), Recorder()
    first_layers = [keras.Input((6, 2)), input_recorder, layers.Masking(mask_value), mask_recorder]
    network = keras.Sequential([*first_layers, layers.GlobalAveragePooling1D(), layers.Dense(1)])
    compile_regularized(network, [technique]).train_on_batch(make_sequences(mask_value), np.ones((8, 1)))
    return input_recorder.stack_records("inputs", (8, 6, 2)), mask_recorder.stack_records("mask", (8, 6))


@pytest.mark.parametrize("mask_value", [0.0, -99.0])
@pytest.mark.parametrize("name", TECHNIQUES)
def test_perturbation_preserves_the_mask(name, mask_value):
    _, masks = record_training_step(TECHNIQUES[name](), mask_value)
    assert (masks == IS_VALID).all()


@pytest.mark.parametrize("name", [name for name in TECHNIQUES if not name.startswith("activation")])
def test_only_valid_timesteps_are_perturbed(name):
    inputs, _ = record_training_step(TECHNIQUES[name](), -99.0)
    is_changed = inputs != make_sequences(-99.0)
    assert is_changed[:, IS_VALID].any()
    assert not is_changed[:, ~IS_VALID].any()


def test_mixup_does_not_mix_padding_into_valid_timesteps():
    inputs, _ = record_training_step(kr.Mixup(2.0), -99.0)
    assert inputs[:, IS_VALID].min() >= make_sequences(-99.0)[IS_VALID].min() - 1e-5


def test_mixup_rejects_padded_per_timestep_targets():
    model = compile_regularized(
        keras.Sequential([keras.Input((6, 2)), layers.Masking(), layers.Dense(1)]), [kr.Mixup()]
    )
    with pytest.raises(kr.KerasregError, match="per-timestep targets"):
        model.train_on_batch(make_sequences(0.0), np.ones((8, 6, 1)))


@pytest.mark.parametrize("make_technique", [lambda: kr.VAT(0.5), lambda: kr.Adversarial(0.5, norm="l2")])
def test_perturbation_size_is_relative_to_the_valid_timesteps(make_technique):
    x = make_sequences(-99.0)
    inputs, _ = record_training_step(make_technique(), -99.0)
    perturbations = (inputs[-1] - x) / x[IS_VALID].std(axis=0)
    np.testing.assert_allclose(
        np.sqrt((perturbations**2).mean(axis=2).sum(axis=1) / IS_VALID.sum(axis=1)), 0.5, rtol=1e-3
    )


class SubclassedModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.masking = layers.Masking(-99.0)

    def call(self, x):
        return self.masking(x)


@pytest.mark.parametrize(
    ("make_network", "shape"),
    [
        (SubclassedModel, (8, 6, 2)),
        (lambda: keras.Sequential([keras.Sequential([layers.Masking(-99.0)])]), (8, 6, 2)),
        (lambda: keras.Sequential([layers.Reshape((6, 2)), layers.Masking(-99.0)]), (8, 12)),
        (lambda: keras.Sequential([layers.Rescaling(1.0, 99.0), layers.Masking()]), (8, 6, 2)),
        (lambda: keras.Sequential([layers.TimeDistributed(layers.Masking(-99.0))]), (8, 2, 3, 2)),
    ],
    ids=["subclassed", "nested", "reshaped", "rescaled", "time_distributed"],
)
def test_noise_has_the_scale_of_the_valid_values_in_any_architecture(make_network, shape):
    x, network = make_sequences(-99.0).reshape(shape), make_network()
    noise = np.reshape(kr.regularize(network, [kr.Noise(1.0, "input")])(x, training=True) - network(x), (8, 6, 2))
    assert (noise[~IS_VALID] == 0).all()
    assert 1 < noise[IS_VALID].std() < 3


def test_geometric_transform_does_not_interpolate_padding_into_valid_pixels():
    x = np.where(np.arange(8)[:, None] < 4, 1.0, -99.0) * np.ones((4, 8, 8, 1), "float32")
    network = keras.Sequential([keras.Input((8, 8, 1)), layers.Masking(-99.0)])
    outputs = kr.regularize(network, [kr.Augment(rotate=30)])(x, training=True)
    assert set(np.unique(np.round(outputs, 4))) == {0, 1}


@pytest.mark.slow
def test_compiled_step_does_not_depend_on_the_mask_value():
    kernels = []
    for mask_value in (0.0, -99.0):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((6, 2))
        pooled_features = layers.GlobalAveragePooling1D()(layers.Masking(mask_value)(inputs))
        network = keras.Model(inputs, ops.tanh(layers.Dense(1)(pooled_features / 10)))
        techniques = [kr.Noise(0.5, "input"), kr.Dropout(0.5, "input"), kr.Adversarial(), kr.Mixup()]
        compile_regularized(network, techniques, run_eagerly=False).train_on_batch(
            make_sequences(mask_value), np.ones((8, 1))
        )
        kernels.append(network.get_weights()[0])
    np.testing.assert_allclose(*kernels, rtol=1e-5)
