"""DropConnect, compared with a reference that samples a mask for every example."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import compile_regularized
from keras import layers
from scipy import stats

import kerasreg as kr
from kerasreg.layers import drop_connect

RATES = [0.1, 0.3, 0.5, 0.7]


def build_wrapper(layer, shape, rate, **options):
    wrapper = kr.layers.DropConnect(layer, rate, **options)
    wrapper.build((None, *shape))
    rng = np.random.default_rng(0)
    layer.set_weights([rng.normal(size=weight.shape) for weight in layer.weights])
    return wrapper


def sample_repeatedly(function, sample_count):
    """Return the stacked results of `sample_count` calls of `function`."""
    first_result = function()
    signature = keras.tree.map_structure(lambda tensor: tensor.dtype, first_result)
    sample_all = tf.function(
        lambda: tf.map_fn(
            lambda _: function(), tf.range(sample_count), fn_output_signature=signature, parallel_iterations=1
        )
    )
    return keras.tree.map_structure(np.asarray, sample_all())


def sample_masks(rate, batch_size, sample_count):
    """Return sampled masks. With weights 1, 2, 4 and bias 8, the bits of an output are its unit's mask."""
    layer = build_wrapper(layers.Dense(2), (3,), rate)
    layer.set_weights([np.tile([[1.0], [2.0], [4.0]], (1, 2)), np.full(2, 8.0)])
    codes = sample_repeatedly(lambda: layer(tf.ones((batch_size, 3)), training=True), sample_count) * (1 - rate)
    np.testing.assert_allclose(codes, np.round(codes), atol=1e-4)
    return (np.round(codes).astype(int)[..., None] >> np.arange(4)) & 1


@pytest.fixture(autouse=True)
def use_large_kernel_path(monkeypatch):
    monkeypatch.setattr(drop_connect, "_MIN_SIZE_FOR_COND", 4)


@pytest.mark.parametrize("rate", RATES)
def test_r5_masks_are_independent_bernoulli_samples_per_example_and_step(rate):
    masks = sample_masks(rate, batch_size=2, sample_count=6000)
    first_masks = masks[:, 0].reshape(-1, 8)
    np.testing.assert_allclose(first_masks.mean(axis=0), 1 - rate, atol=0.025)
    np.testing.assert_allclose(np.corrcoef(first_masks.T), np.eye(8), atol=0.05)
    counts = np.bincount(first_masks.sum(axis=1), minlength=9)
    expected = stats.binom.pmf(np.arange(9), 8, 1 - rate) * len(first_masks)
    assert stats.chi2.sf((((counts - expected) ** 2) / expected)[expected > 5].sum(), (expected > 5).sum()) > 1e-3
    minority_probability = min(rate, 1 - rate)
    correlation = np.corrcoef(masks[:, 0, :, :3].ravel(), masks[:, 1, :, :3].ravel())[0, 1]
    assert correlation == pytest.approx(1 - 1 / (2 * (1 - minority_probability)), abs=0.03)


@pytest.mark.parametrize("rate", RATES)
def test_outputs_and_gradients_match_the_reference_in_distribution(rate):
    layer, sample_count = build_wrapper(layers.Dense(3, "tanh"), (6,), rate), 4000
    kernel, bias = layer.get_weights()
    x = np.random.default_rng(1).normal(scale=0.4, size=(2, 6)).astype("float32")

    def sample_outputs_and_gradients():
        inputs = tf.constant(x)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = layer(inputs, training=True)[1]
        kernel_gradient, bias_gradient, input_gradient = tape.gradient(output, [*layer.weights, inputs])
        return tf.concat([output, tf.reshape(kernel_gradient, [-1]), bias_gradient, input_gradient[1]], 0)

    mask = (np.random.default_rng(2).random((sample_count, 7, 3)) >= rate) / (1 - rate)
    weights, inputs_with_bias = np.vstack([kernel, bias]) * mask, np.append(x[1], 1)
    output = np.tanh(inputs_with_bias @ weights)
    slope = (1 - output**2)[:, None]
    reference = np.hstack(
        [output, (inputs_with_bias[:, None] * slope * mask).reshape(sample_count, -1), (weights * slope).sum(2)[:, :6]]
    )
    for actual, expected in zip(
        sample_repeatedly(sample_outputs_and_gradients, sample_count).T, reference.T, strict=True
    ):
        assert stats.ks_2samp(actual.astype(float).round(3), expected.round(3)).pvalue > 1e-4


LAYER_CASES = {
    "dense on sequences": (lambda: layers.Dense(3), (4, 2)),
    "1d causal": (lambda: layers.Conv1D(3, 2, padding="causal", dilation_rate=2), (5, 2)),
    "2d strided": (lambda: layers.Conv2D(3, 2, strides=2), (4, 4, 2)),
    "depthwise": (lambda: layers.DepthwiseConv2D(2, depth_multiplier=2), (3, 3, 2)),
    "transposed": (lambda: layers.Conv2DTranspose(3, 2), (2, 2, 2)),
    "separable": (lambda: layers.SeparableConv2D(3, 2), (3, 3, 2)),
}


@pytest.mark.parametrize("case_name", LAYER_CASES)
def test_r5_training_mean_equals_inference_and_variance_matches_the_reference(case_name):
    make_layer, shape = LAYER_CASES[case_name]
    layer = build_wrapper(make_layer(), shape, 0.3)
    x = np.random.default_rng(1).normal(size=(1, *shape)).astype("float32")
    samples = sample_repeatedly(lambda: layer(tf.constant(x), training=True), 4000)

    def sample_reference():
        masked_weights = [
            (weight, weight * tf.cast(tf.random.uniform(weight.shape) >= 0.3, "float32") / 0.7)
            for weight in layer.weights
        ]
        with keras.StatelessScope(masked_weights):
            return layer.layer(tf.constant(x))

    stddev = sample_repeatedly(sample_reference, 4000).std(axis=0)
    assert (np.abs(samples.mean(axis=0) - layer(x)) < 4.5 * stddev / 4000**0.5).all()
    np.testing.assert_allclose(samples.std(axis=0), stddev, rtol=0.1)


def test_convolution_mask_differs_by_example_and_is_shared_by_positions():
    outputs = np.asarray(build_wrapper(layers.Conv2D(8, 3), (5, 5, 4), 0.5)(np.ones((6, 5, 5, 4)), training=True))
    np.testing.assert_allclose(outputs, np.broadcast_to(outputs[:, :1, :1], outputs.shape), atol=1e-4)
    assert len(np.unique(outputs[:, 0, 0].round(3), axis=0)) == 6


def test_memory_does_not_grow_with_batch_times_inputs_times_outputs():
    layer = build_wrapper(layers.Dense(70), (50,), 0.3)

    @tf.function
    def compute_gradients(x):
        with tf.GradientTape() as tape:
            output_sum = tf.reduce_sum(layer(x, training=True))
        return tape.gradient(output_sum, layer.weights)

    operations = compute_gradients.get_concrete_function(tf.zeros((90, 50))).graph.get_operations()
    # Random bits are generated in 32-bit words.
    assert max(output.shape.num_elements() or 0 for op in operations for output in op.outputs) < 90 * 70 + 32


def test_recurrent_mask_covers_the_recurrent_kernel_and_is_shared_by_the_batch():
    layer = build_wrapper(layers.SimpleRNN(2, activation=None, use_bias=False, return_sequences=True), (3, 1), 0.25)
    layer.set_weights([np.array([[1.0, 2.0]]), np.full((2, 2), 0.75)])
    impulse = tf.constant([[[1.0], [0.0], [0.0]]] * 2)
    outputs = sample_repeatedly(lambda: layer(impulse, training=True), 1000)
    np.testing.assert_array_equal(outputs[:, 0], outputs[:, 1])
    assert (outputs[:, 0, 0] == [1, 2]).all()
    masks = (np.round(outputs[:, 0, 1]).astype(int)[:, None] >> np.arange(2)[:, None]) & 1
    np.testing.assert_allclose(masks.mean(axis=0), 0.75, atol=0.05)
    np.testing.assert_allclose(outputs[:, 0, 2], np.einsum("ni,nij->nj", outputs[:, 0, 1], masks), atol=1e-5)


def test_r5_drop_connect_is_active_in_fit_and_inactive_in_validation():
    network = kr.models.mlp((4,), 1, hidden=(8,))
    x = np.ones((16, 4), "float32")
    model = compile_regularized(network, [kr.DropConnect(0.5)], keras.optimizers.SGD(0.0), run_eagerly=False)
    history = model.fit(x, network(x), epochs=3, validation_data=(x, network(x)), verbose=0).history
    assert len(set(history["loss"])) == 3
    assert min(history["loss"]) > 1e-3 > max(history["val_loss"])


def test_drop_connect_excludes_the_output_layer_by_default():
    model = kr.regularize(kr.models.mlp((4,), 1, hidden=(8,)), [kr.DropConnect(0.5)])
    assert model.placements() == {"drop_connect": ["dense1"]}


@pytest.mark.parametrize(("inference", "activation"), [("relu", "relu"), ("sampled", "relu"), ("sampled", "tanh")])
@pytest.mark.parametrize("is_separate", [False, True])
def test_moment_matching_equals_the_gaussian_integral(inference, activation, is_separate):
    dense = layers.Dense(3, None if is_separate else activation, bias_initializer="ones", name="dense")
    activation_layers = [layers.Activation(activation)] if is_separate else []
    network = keras.Sequential([keras.Input((5,)), dense, *activation_layers])
    x = np.random.default_rng(0).normal(size=(2, 5)).astype("float32")
    kernel, bias = dense.get_weights()
    mean, variance = x @ kernel + bias, 0.4 / 0.6 * (x**2 @ kernel**2 + bias**2)
    activation_function = np.tanh if activation == "tanh" else lambda value: max(value, 0)
    distributions = map(stats.norm, mean.ravel(), variance.ravel() ** 0.5)
    expected = [distribution.expect(activation_function) for distribution in distributions]
    model = kr.regularize(network, [kr.DropConnect(0.4, where="dense", inference=inference)])
    np.testing.assert_allclose(
        model.predict(x, verbose=0).ravel(), expected, atol=1e-5 if inference == "relu" else 3e-3
    )
    assert np.abs(np.ravel(network(x)) - expected).max() > 0.02
    if not is_separate:
        np.testing.assert_allclose(kr.layers.DropConnect(dense, 0.4, inference)(x), model(x), atol=1e-6)


def test_wrapper_rejects_an_unsupported_layer():
    with pytest.raises(kr.KerasregError, match="supports Dense"):
        kr.layers.DropConnect(layers.Embedding(3, 2))


def test_relu_inference_rejects_other_activations():
    with pytest.raises(kr.KerasregError, match="Use 'sampled'"):
        kr.regularize(kr.models.mlp((2,), 2, activation="tanh"), [kr.DropConnect(inference="relu")])


def test_sampled_inference_requires_an_adjacent_activation():
    with pytest.raises(kr.KerasregError, match="directly followed by an activation"):
        kr.regularize(kr.models.convnet((4, 4, 1), 2), [kr.DropConnect(inference="sampled")])
