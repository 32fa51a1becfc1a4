import keras
import numpy as np
import pytest
from helpers import compile_regularized
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, optimizers
from technique_helpers import set_weights_to_one

import kerasreg as kr


def build_attention_model():
    inputs = keras.Input((3, 4))
    return keras.Model(inputs, layers.MultiHeadAttention(2, 5, name="layer")(inputs, inputs))


def make_network_builder(make_layer, *shape):
    return lambda: keras.Sequential([keras.Input(shape), make_layer()])


@pytest.mark.parametrize(
    ("build_network", "fan_ins"),
    [
        (make_network_builder(lambda: layers.Conv2D(4, 3, name="layer"), 3, 3, 16), [144]),
        (make_network_builder(lambda: layers.Conv2DTranspose(4, 3, name="layer"), 3, 3, 16), [144]),
        (make_network_builder(lambda: layers.DepthwiseConv2D(3, depth_multiplier=2, name="layer"), 3, 3, 16), [9]),
        (make_network_builder(lambda: layers.SeparableConv2D(4, 3, name="layer"), 3, 3, 16), [9, 16]),
        (make_network_builder(lambda: layers.LSTM(3, name="layer"), 2, 5), [5, 3]),
        (make_network_builder(lambda: layers.Embedding(7, 3, name="layer"), 2), [3]),
        (build_attention_model, [4, 4, 4, 10]),
    ],
)
def test_p6_max_norm_bounds_the_incoming_weights_of_each_unit(build_network, fan_ins):
    network = set_weights_to_one(build_network())
    model = compile_regularized(network, [kr.MaxNorm(1.0, where="layer")], optimizers.SGD(0.0))
    x = np.zeros((1, *network.input_shape[1:]), "float32")
    model.train_on_batch(x, network(x))
    kernels = [weight.numpy() for weight in network.weights if weight.name != "bias"]
    for kernel, fan_in in zip(kernels, fan_ins, strict=True):
        np.testing.assert_allclose(kernel, fan_in**-0.5, rtol=1e-6)


@given(st.integers(0, 999), st.floats(0.1, 10))
def test_p6_max_norm_does_not_change_feasible_units(seed, limit):
    kernel = (np.random.default_rng(seed).normal(size=(3, 3, 2, 6)) * np.logspace(-2, 1, 6)).astype("float32")
    norms = np.linalg.norm(kernel.reshape(-1, 6), axis=0)
    clipped_kernel = np.asarray(kr.constraints.MaxNorm(limit)(kernel))
    np.testing.assert_array_equal(clipped_kernel[..., norms < limit], kernel[..., norms < limit])
    clipped_norms = np.linalg.norm(clipped_kernel.reshape(-1, 6), axis=0)
    np.testing.assert_allclose(clipped_norms, np.minimum(norms, limit), rtol=1e-5)
