"""Round trips of layer state through `kr.compression`, which also check the layout of Keras's archives."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights
from keras import layers

import kerasreg as kr

FLOATS = np.arange(12, dtype="float32").reshape(4, 3) * 100
INTEGERS = np.array([[7, 9, 7], [300, 9, 7], [5, 7, 9], [7, 7, 300]])
WORDS = np.array([["red"], ["green"], ["red"], ["blue"]], object)


class AssetLayer(layers.Layer):
    """A layer that saves an offset as an asset and a scale in the weights store, and has no variables."""

    offset, scale = 0.0, 1.0

    def call(self, inputs):
        return inputs * self.scale + self.offset

    def save_own_variables(self, store):
        store["scale"] = np.float32(self.scale)

    def load_own_variables(self, store):
        self.scale = float(store["scale"])

    def save_assets(self, directory):
        Path(directory, "offset.txt").write_text(str(self.offset))

    def load_assets(self, directory):
        self.offset = float(Path(directory, "offset.txt").read_text())


class SubclassedModel(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.normalization, self.blocks = layers.Normalization(), {"hidden": [layers.Dense(4)], "head": layers.Dense(2)}

    def call(self, inputs):
        return self.blocks["head"](self.blocks["hidden"][0](self.normalization(inputs)))


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(network):
        kr.compression.save(network, tmp_path / "network.krz")
        custom_objects = {"AssetLayer": AssetLayer, "SubclassedModel": SubclassedModel}
        return kr.compression.load(tmp_path / "network.krz", custom_objects)

    return save_and_load


def build_network(x, *hidden_layers):
    dtype = "string" if x.dtype == object else x.dtype.name
    return keras.Sequential([keras.Input(x.shape[1:], dtype=dtype), *hidden_layers, layers.Dense(2)])


def enable_lora(layer):
    layer.enable_lora(2, lora_alpha=3)
    for weight in layer.trainable_weights:
        weight.assign(keras.random.normal(weight.shape, dtype=weight.dtype))


@pytest.mark.parametrize(
    ("layer_class", "arguments", "x"),
    [
        (layers.Normalization, {}, FLOATS),
        (layers.Discretization, {"num_bins": 3}, FLOATS),
        (layers.IntegerLookup, {}, INTEGERS),
        (layers.IntegerLookup, {"output_mode": "tf_idf"}, INTEGERS),
        (layers.StringLookup, {"output_mode": "multi_hot"}, WORDS),
        (layers.TextVectorization, {"output_mode": "tf_idf"}, WORDS),
    ],
)
def test_load_restores_adapted_state(round_trip, layer_class, arguments, x):
    layer = layer_class(**arguments)
    layer.adapt(x)
    network = build_network(x, layer)
    np.testing.assert_array_equal(round_trip(network)(tf.constant(x)), network(tf.constant(x)))


def test_load_restores_assets_and_non_variable_state(round_trip):
    layer = AssetLayer()
    layer.offset, layer.scale = 5.0, 3.0
    network = build_network(FLOATS, layer)
    np.testing.assert_array_equal(round_trip(network)(FLOATS), network(FLOATS))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "mixed_bfloat16"])
def test_load_restores_weights_bit_for_bit(round_trip, dtype):
    network = build_network(FLOATS, layers.Dense(40, dtype=dtype))
    assert [weight.tobytes() for weight in round_trip(network).get_weights()] == [
        weight.tobytes() for weight in network.get_weights()
    ]


@pytest.mark.parametrize(
    ("mode", "has_lora"), [("int8", False), ("int4", False), ("float8", False), (None, True), ("int8", True)]
)
def test_load_restores_quantized_and_lora_layers(round_trip, mode, has_lora):
    x = INTEGERS % 10
    network = build_network(x, layers.Embedding(10, 4), layers.EinsumDense("abc,cd->abd", (3, 4)))
    if mode:
        for layer in network.layers:
            if not (mode == "float8" and isinstance(layer, layers.Embedding)):
                layer.quantize(mode)
    if has_lora:
        for layer in network.layers:
            enable_lora(layer)
    np.testing.assert_array_equal(round_trip(network)(x), network(x))


def test_save_keeps_lora_enabled(round_trip):
    network = build_network(FLOATS)
    enable_lora(network.layers[0])
    expected = network(FLOATS)
    round_trip(network)
    np.testing.assert_array_equal(network(FLOATS), expected)


@pytest.mark.parametrize("variant", ["plain", "lora", "int8", "int4", "float8"])
def test_load_restores_a_subclassed_model(round_trip, variant):
    network = SubclassedModel()
    network.normalization.adapt(FLOATS)
    network(FLOATS)
    if variant == "lora":
        enable_lora(network.blocks["head"])
    elif variant != "plain":
        network.blocks["head"].quantize(variant)
    np.testing.assert_array_equal(round_trip(network)(FLOATS), network(FLOATS))


def test_load_preserves_a_shared_nested_model(round_trip):
    encoder, inputs = keras.Sequential([keras.Input((3,)), layers.Dense(3)]), keras.Input((3,))
    network = keras.Model(inputs, encoder(encoder(inputs)))
    assert_same_weights(round_trip(network), network, atol=0)


def test_load_raises_if_a_layer_has_no_stored_state(tmp_path):
    class LargerModel(SubclassedModel):
        def build(self, input_shape):
            self.extra = self.add_weight((1,))

    network = SubclassedModel()
    network.normalization.adapt(FLOATS)
    network(FLOATS)
    kr.compression.save(network, tmp_path / "network.krz")
    with pytest.raises(ValueError, match="could not be loaded"):
        kr.compression.load(tmp_path / "network.krz", {"SubclassedModel": LargerModel})


def test_save_omits_optimizer_variables(tmp_path):
    network = build_network(FLOATS)
    network.compile("adam", "mse")
    network.optimizer.build(network.trainable_variables)
    kr.compression.save(network, tmp_path / "network.krz")
    with zipfile.ZipFile(tmp_path / "network.krz") as archive:
        assert b"optimizer" not in archive.read("network.json")
