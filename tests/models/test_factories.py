import keras
import numpy as np
import pytest

import kerasreg as kr


@pytest.mark.parametrize("name", ["mlp", "convnet", "lenet", "resnet"])
def test_classifiers_are_stock_functional_models_with_stable_names(name):
    options = {"depth": 1} if name == "resnet" else {}
    model, rebuilt_model = (getattr(kr.models, name)((15, 17, 3), 4, **options) for _ in range(2))
    assert [layer.name for layer in model.layers] == [layer.name for layer in rebuilt_model.layers]
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    assert [layer.name for layer in model.layers[-2:]] == ["embedding", "logits"]
    assert model.layers[-1].activation is keras.activations.linear
    white_images = np.full((2, 15, 17, 3), 255, "uint8")
    np.testing.assert_allclose(keras.Model(model.input, model.layers[1].output)(white_images), 1)
    assert model(white_images).shape == (2, 4)


def test_classic_networks_match_published_sizes():
    assert kr.models.lenet((28, 28, 1), 10).count_params() == 61_706
    assert kr.models.mlp((28, 28, 1), 10, hidden=(300, 100)).count_params() == 266_610
    resnet = kr.models.resnet((32, 32, 3), 10)
    assert sum(layer.name.startswith(("conv", "logits")) for layer in resnet.layers) == 20
    assert round(resnet.count_params(), -4) == 270_000


def test_autoencoder_outputs_have_input_shape_and_units():
    images = np.asarray(kr.models.autoencoder((4, 4, 1), hidden=(8, 2))(np.zeros((1, 4, 4, 1))))
    np.testing.assert_allclose(images, np.full((1, 4, 4, 1), 127.5))
    assert kr.models.autoencoder((5,), hidden=(8, 2)).get_layer("embedding").output.shape == (None, 2)


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: kr.models.convnet((28, 28), 10), "height, width, channels"),
        (lambda: kr.models.convnet((8, 8, 1), 10, depth=(1, 2, 3)), "one entry for each stage"),
        (lambda: kr.models.mlp((8,), 10, hidden=(0,)), "`hidden`"),
        (lambda: kr.models.lenet((6, 6, 1), 10), "too small"),
    ],
)
def test_factories_reject_invalid_arguments(build_model, message):
    with pytest.raises(kr.KerasregError, match=message):
        build_model()


def test_mlp_applies_batch_norm_before_activation():
    network = kr.models.mlp((5,), 2, hidden=(4,), batch_norm=True)
    x = np.random.default_rng(0).normal(3, 2, (64, 5)).astype("float32")
    (kernel,) = network.get_layer("dense1").get_weights()
    outputs = x @ kernel
    expected = np.maximum((outputs - outputs.mean(axis=0)) / np.sqrt(outputs.var(axis=0) + 1e-3), 0)
    embedding_model = keras.Model(network.input, network.get_layer("embedding").output)
    np.testing.assert_allclose(embedding_model(x, training=True), expected, atol=1e-4)
