"""The default targets of techniques in models with frozen layers."""

import keras
import pytest
from keras import layers

import kerasreg as kr


def build_transfer_model(is_nested, has_trainable_stem=False):
    """Return a model with a frozen residual base, pooling and a trainable head."""
    inputs = keras.Input((4, 4, 2))
    x = layers.Conv2D(2, 1, name="stem")(inputs)
    for index in range(3):
        x = layers.ReLU(name=f"block{index}")(x + layers.Conv2D(2, 1, activation="relu")(x))
    base = keras.Model(inputs, x, name="base")
    base.trainable = False
    base.get_layer("stem").trainable = has_trainable_stem
    if is_nested:
        inputs = keras.Input((4, 4, 2))
        x = base(inputs)
    x = layers.Dense(3, "relu", name="head")(layers.GlobalAveragePooling2D(name="pool")(x))
    return keras.Model(inputs, layers.Dense(2)(x))


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("make_technique", "expected"),
    [
        (kr.Dropout, ["pool", "head"]),
        (kr.Noise, ["pool", "head"]),
        (lambda: kr.Dropout(kind="spatial"), ["block2"]),
        (kr.SparseActivations, ["head"]),
    ],
)
def test_default_selection_includes_only_the_output_of_a_frozen_base(make_technique, expected, is_nested):
    (paths,) = kr.regularize(build_transfer_model(is_nested), [make_technique()]).placements().values()
    assert [path.removeprefix("base/") for path in paths] == expected


def test_default_selection_skips_frozen_blocks_after_a_trainable_stem():
    model = kr.regularize(build_transfer_model(is_nested=False, has_trainable_stem=True), [kr.Dropout()])
    assert model.placements()["dropout"] == ["stem", "pool", "head"]


def test_default_selection_includes_frozen_features_before_a_concatenation():
    inputs = [keras.Input((2,)), keras.Input((2,))]
    features = layers.Dense(2, trainable=False, name="features")(inputs[0])
    network = keras.Model(inputs, layers.Dense(1)(layers.Concatenate()([features, inputs[1]])))
    assert kr.regularize(network, [kr.Dropout()]).placements()["dropout"] == ["features"]
