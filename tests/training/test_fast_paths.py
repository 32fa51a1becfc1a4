"""Each optimized code path gives the same result as its reference implementation."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import assert_same_weights, compile_regularized, create_sparse_loss, make_images, save_and_reload
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import kerasreg as kr
from kerasreg._backend import backend
from kerasreg.layers import resampling
from kerasreg.utils.random import StatelessSeedGenerator, sample_keep_mask


def list_operations(model, x, y):
    """Return the type and the first output dtype of each operation in a traced training step."""
    graph = tf.function(model.train_step, autograph=False).get_concrete_function((tf.constant(x), tf.constant(y))).graph
    return {(op.type, op.outputs[0].dtype.name if op.outputs else None) for op in graph.get_operations()}


def build_wide_mlp(seed=0):
    keras.utils.set_random_seed(seed)
    return kr.models.mlp((6, 6, 1), 3, hidden=(400, 300))


def build_small_convnet():
    keras.utils.set_random_seed(0)
    return kr.models.convnet((20, 20, 1), 3, filters=(32, 16), hidden=(8,))


def build_smooth_convnet():
    """Rounding flips the argmax of max pooling and the sign at a ReLU, which changes a gradient discontinuously."""
    keras.utils.set_random_seed(0)
    stack = [keras.Input((20, 20, 1)), layers.Rescaling(1 / 255)]
    for filters, strides in ((32, 1), (16, 2)):
        stack += [layers.Conv2D(filters, 3, strides, "same"), layers.BatchNormalization(), layers.Activation("tanh")]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dense(8, "tanh", name="dense1"), layers.Dense(3)])


def flatten_weights(network):
    return np.concatenate([weight.ravel() for weight in network.get_weights()])


def round_to_bfloat16(x):
    return x + tf.stop_gradient(tf.cast(tf.cast(x, "bfloat16"), "float32") - x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_techniques", "make_optimizer"),
    [
        (
            lambda: [kr.L2(1e-2), kr.MaxNorm(0.5), kr.WeightDecay(0.1), kr.WeightAveraging()],
            lambda: keras.optimizers.SGD(0.1, 0.9),
        ),
        (
            lambda: [kr.L1(1e-3), kr.GroupLasso(1e-2)],
            lambda: keras.optimizers.Adam(1e-2, epsilon=1e-3, gradient_accumulation_steps=2),
        ),
        (lambda: [kr.SoftWeightSharing(1e-5)], lambda: keras.optimizers.SGD(0.01, use_ema=True)),
    ],
)
def test_fused_update_equals_eager_update(make_techniques, make_optimizer, monkeypatch):
    call_fused, calls = backend.call_fused, []
    monkeypatch.setattr(backend, "call_fused", lambda *arguments: calls.append(1) or call_fused(*arguments))
    models = [
        compile_regularized(build_wide_mlp(), make_techniques(), make_optimizer(), create_sparse_loss(), eager)
        for eager in (True, False)
    ]
    histories = [model.fit(*make_images(16), batch_size=4, shuffle=False, verbose=0).history for model in models]
    assert calls
    assert_same_weights(*models, atol=2e-5)
    assert histories[1] == {name: pytest.approx(values, rel=1e-4) for name, values in histories[0].items()}


def test_custom_constraint_is_not_compiled():
    class HalvingConstraint(keras.constraints.Constraint):
        def __call__(self, weights):
            return tf.ensure_shape(tf.numpy_function(lambda array: array / 2, [weights], "float32"), weights.shape)

    network = keras.Sequential([keras.Input((300,)), layers.Dense(200, kernel_constraint=HalvingConstraint())])
    initial_weights = network.get_weights()[0]
    compile_regularized(network, [], run_eagerly=False).fit(np.zeros((2, 300)), np.zeros((2, 200)), verbose=0)
    np.testing.assert_allclose(network.get_weights()[0], initial_weights / 2)


@pytest.mark.parametrize("options", [{}, {"scale": False, "center": False, "momentum": 0.5}])
def test_fused_normalization_matches_keras(options):
    def build_network():
        keras.utils.set_random_seed(0)
        stack = [layers.Conv2D(2, 5), layers.BatchNormalization(**options), layers.Flatten(), layers.Dense(3)]
        return keras.Sequential([keras.Input((6, 6, 1)), *stack])

    plain_model = build_network()
    model = compile_regularized(build_network(), [], loss=create_sparse_loss(), run_eagerly=False)
    plain_model.compile(keras.optimizers.SGD(0.1), create_sparse_loss())
    for candidate in (plain_model, model):
        candidate.fit(*make_images(7), batch_size=3, shuffle=False, verbose=0)
    assert_same_weights(plain_model, model.network, atol=1e-5)
    assert ("FusedBatchNormV3", "float32") in list_operations(model, *make_images())


def test_bfloat16_step_error_with_max_pooling_matches_that_of_rounded_float32(monkeypatch):
    monkeypatch.setattr(backend, "has_bfloat16", lambda: True)
    x, y = make_images(16, image_size=20)

    def compute_weight_update(fast=False, round_activations=False):
        network = build_small_convnet()
        for layer in network.layers:
            if round_activations and isinstance(layer, layers.Conv2D):
                layer.call = lambda x, call=layer.call: round_to_bfloat16(call(round_to_bfloat16(x)))
        initial_weights = flatten_weights(network)
        model = kr.regularize(network, fast=fast)
        model.compile(keras.optimizers.SGD(0.1), create_sparse_loss())
        model.fit(255 * x, y, verbose=0)
        return flatten_weights(network) - initial_weights

    exact_update = compute_weight_update()
    rounding_error = np.linalg.norm(compute_weight_update(round_activations=True) - exact_update)
    assert 0 < np.linalg.norm(compute_weight_update(fast=True) - exact_update) < 2 * rounding_error


@pytest.mark.parametrize("build", [build_wide_mlp, build_smooth_convnet])
def test_bfloat16_update_matches_float32_within_rounding_error(build, monkeypatch, tmp_path):
    monkeypatch.setattr(backend, "has_bfloat16", lambda: True)
    x, y = make_images(16, image_size=build().input_shape[1])
    updates = []
    for fast in (False, True):
        model = kr.regularize(build(), [kr.Dropout(0.2), kr.DropConnect(0.2, where="dense1")], fast=fast)
        model.compile(keras.optimizers.SGD(0.1), create_sparse_loss())
        initial_weights = flatten_weights(model.network)
        model.fit(255 * x, y, verbose=0)
        updates.append(flatten_weights(model.network) - initial_weights)
        dtypes = {dtype for op_type, dtype in list_operations(model, x, y) if op_type in ("MatMul", "Conv2D")}
        assert dtypes == ({"float32", "bfloat16"} if fast else {"float32"})
    assert 0 < np.linalg.norm(updates[1] - updates[0]) < 0.1 * np.linalg.norm(updates[0])
    assert {layer.dtype_policy.name for layer in model.network.layers} == {"float32"}
    np.testing.assert_allclose(model.predict(x, verbose=0), model.network.predict(x, verbose=0), atol=1e-6)
    assert save_and_reload(model, tmp_path).fast


def test_bfloat16_bias_gradient_is_summed_in_float32():
    bias = tf.Variable([0.0, 0.0])
    with tf.GradientTape() as tape:
        outputs = backend.add_bias(tf.zeros((8, 30, 30, 2), "bfloat16"), bias, "channels_last")
    assert tape.gradient(outputs, bias).numpy().tolist() == [7200, 7200]


def test_fast_uses_float32_without_bfloat16_instructions(monkeypatch):
    monkeypatch.setattr(backend, "has_bfloat16", lambda: False)
    model = kr.regularize(build_wide_mlp(), fast=True)
    model.compile("sgd", create_sparse_loss())
    model.fit(*make_images(), verbose=0)
    assert "bfloat16" not in {dtype for _, dtype in list_operations(model, *make_images())}


@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 2}, {"class_weight": {0: 2.0, 1: 1.0, 2: 0.5}}])
def test_host_batches_equal_tf_data(options, monkeypatch):
    x, y = make_images(23)
    runs = []
    for use_host_batches in (True, False):
        monkeypatch.setattr(backend, "supports_host_batches", lambda model, is_supported=use_host_batches: is_supported)
        keras.utils.set_random_seed(0)
        network, loss = kr.models.mlp((6, 6, 1), 3, hidden=(4,)), create_sparse_loss()
        model = compile_regularized(
            network, [], loss=loss, run_eagerly=False, metrics=["accuracy"], steps_per_execution=2
        )
        validation_data = (x[:9].astype("float64"), y[:9], np.arange(9.0))
        history = model.fit(x, y, batch_size=5, epochs=2, verbose=0, validation_data=validation_data, **options).history
        runs.append((model, history | {"test": model.evaluate(x, pd.Series(y), verbose=0)}))
    assert_same_weights(runs[0][0], runs[1][0])
    assert runs[0][1] == {name: pytest.approx(values, rel=1e-5) for name, values in runs[1][1].items()}


def test_partial_last_batch_needs_no_second_trace():
    shapes = []

    class ShapeRecorder(layers.Identity):
        def call(self, inputs):
            shapes.append(inputs.shape)
            return inputs

    network = keras.Sequential([keras.Input((2,)), ShapeRecorder(), layers.Dense(1)])
    model = compile_regularized(network, [], run_eagerly=False)
    model.fit(np.ones((8, 2)), np.ones(8), batch_size=3, verbose=0)
    shapes.clear()
    model.fit(np.ones((11, 2)), np.ones(11), batch_size=4, verbose=0)
    assert not shapes


@pytest.mark.parametrize("fill_mode", resampling.FILL_MODES)
def test_compiled_resampling_equals_tensorflow_kernel(fill_mode):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(3, 20, 24, 3)).astype("float32")
    transforms = (np.array([1, 0, 0, 0, 1, 0]) + rng.normal(size=(3, 6)) * [0.2, 0.2, 3, 0.2, 0.2, 3]).astype("float32")

    def resample_images(x):
        return resampling.resample(x, transforms, "bilinear", fill_mode, 0.5)

    traced_function = tf.function(resample_images).get_concrete_function(tf.TensorSpec((None, 20, 24, 3)))
    assert "ImageProjectiveTransformV3" not in {op.type for op in traced_function.graph.get_operations()}
    np.testing.assert_allclose(traced_function(tf.constant(x)), resample_images(x), atol=1e-4)


@given(st.floats(0, 0.99), st.integers(0, 1000))
def test_sample_keep_mask_has_the_expected_rate_and_scale(rate, seed):
    sample_count, seed_generator = 40_001, StatelessSeedGenerator(tf.constant([seed, 0]))
    mask = np.asarray(sample_keep_mask((sample_count,), rate, "float32", seed_generator))
    assert abs(np.mean(mask == 0) - rate) <= 5 * np.sqrt(rate * (1 - rate) / sample_count) + 1e-4
    np.testing.assert_allclose(mask[mask > 0], 1 / (1 - rate), rtol=1e-5)


@pytest.mark.parametrize(
    ("make_technique", "repeated_conv_count"),
    [(lambda: kr.Dropout(0.5, where="dense1"), 0), (lambda: kr.Noise(0.1, where="conv2", on="weights"), 1)],
)
def test_monte_carlo_recomputes_only_layers_downstream_of_the_noise(make_technique, repeated_conv_count, monkeypatch):
    model, x = kr.regularize(build_small_convnet(), [make_technique()]), 255 * make_images(4, image_size=20)[0]
    convolve, calls = layers.Conv2D.convolution_op, []
    monkeypatch.setattr(layers.Conv2D, "convolution_op", lambda *arguments: calls.append(1) or convolve(*arguments))
    cached_prediction = kr.mc_predict(model, x, samples=8)
    # The first sample is traced, and then the body of the loop.
    assert len(calls) == 2 + repeated_conv_count
    monkeypatch.setattr(kr.inference.monte_carlo, "_list_pure_layers", lambda network: [])
    np.testing.assert_allclose(cached_prediction, kr.mc_predict(model, x, samples=8), atol=1e-6)
    assert cached_prediction.spread.min() > 0


@pytest.mark.parametrize(
    ("offset", "layer_classes", "is_safe"), [(2, [], True), (2000, [], False), (2000, [layers.Normalization], True)]
)
def test_inputs_with_a_large_offset_train_in_float32(offset, layer_classes, is_safe, monkeypatch):
    monkeypatch.setattr(backend, "has_bfloat16", lambda: True)
    x = np.random.default_rng(0).normal([0, offset, 7], [1, 3, 0], size=(40, 3))
    network = keras.Sequential([keras.Input((3,)), *(cls() for cls in layer_classes), layers.Dense(1)])
    model = kr.regularize(network, fast=True)
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(x, x[:, 0], verbose=0)
    assert (model.fast, model.runner.is_bfloat16_safe) == (True, is_safe)
