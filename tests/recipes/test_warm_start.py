"""`model.start`: the architecture and the weights that a recipe takes from a checkpoint."""

import numpy as np
import pytest

import kerasreg as kr
from kerasreg.recipes import builders, defaults
from kerasreg_base.recipe_schema import DataSection, ModelSection, Recipe

LENET, RESNET = "mlp.mnist.lenet300", "resnet.cifar10_fifth.augment"


def create_dataset(input_shape):
    split = np.zeros((2, *input_shape), "uint8"), np.arange(2)
    return kr.data.Dataset(split, split, split, ["a", "b"])


def build_network(input_shape, **model_keys):
    return builders.build_network(Recipe(model=ModelSection(**model_keys)), create_dataset(input_shape))


@pytest.mark.parametrize(
    ("model_keys", "expected"),
    [
        ({}, {"factory": "mlp", "hidden": [300, 100], "activation": "relu", "batch_norm": False}),
        ({"activation": "tanh"}, {"factory": "mlp", "hidden": [300, 100], "activation": "tanh", "batch_norm": False}),
        ({"factory": "autoencoder"}, {"factory": "autoencoder", "hidden": [256], "activation": "relu"}),
    ],
)
def test_omitted_keys_come_from_a_checkpoint_of_the_same_factory(model_keys, expected):
    recipe = builders.resolve_defaults(Recipe(model=ModelSection(start=LENET, **model_keys)))
    assert recipe.model.to_toml_table() == expected | {"start": LENET}


def test_completed_recipe_resolves_without_its_checkpoint():
    config = builders.resolve_defaults(Recipe(model=ModelSection(start=LENET))).to_toml_table()
    config["model"]["start"] = "/deleted/run"
    assert builders.resolve_defaults(Recipe(**config)).to_toml_table() == config


@pytest.mark.parametrize(
    ("input_shape", "start", "model_keys"),
    [
        ((28, 28, 1), LENET, {}),
        ((32, 32, 3), RESNET, {}),
        ((28, 28, 1), "convnet.fashion_mnist.best", {"filters": [32, 64, 128], "depth": 2, "hidden": [256]}),
    ],
)
def test_network_has_the_hidden_weights_of_the_checkpoint(input_shape, start, model_keys):
    weights = build_network(input_shape, start=start, **model_keys).get_weights()
    for actual, expected in zip(weights[:-2], kr.load_pretrained(start).get_weights()[:-2], strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("input_shape", "start", "model_keys", "alternative"),
    [
        (
            (28, 28, 1),
            "convnet.fashion_mnist.best",
            {"filters": [32, 64, 128], "depth": [1, 2, 2], "hidden": [256]},
            "convnet.fashion_mnist.shallow",
        ),
        (
            (32, 32, 3),
            RESNET,
            {"factory": "resnet", "filters": [32, 64, 128], "depth": 1},
            "resnet.cifar10_fifth.narrow",
        ),
    ],
)
def test_architecture_mismatch_names_a_checkpoint_that_matches(input_shape, start, model_keys, alternative):
    with pytest.raises(kr.KerasregError, match=f"Remove all keys but `start`.*set `start` to .*'{alternative}'"):
        build_network(input_shape, start=start, **model_keys)
    build_network(input_shape, start=alternative, **model_keys)


def test_input_shape_mismatch_names_both_shapes():
    with pytest.raises(kr.KerasregError, match=r"\(28, 28, 1\). Received: \(8, 8, 1\).*data.size"):
        build_network((8, 8, 1), start=LENET)


def test_default_techniques_support_a_checkpoint_without_dense_layers():
    data, section = create_dataset((32, 32, 3)), ModelSection(start=RESNET)
    recipe = Recipe(**defaults.create_default_recipe(data, DataSection(), section) | {"model": section})
    assert builders.build_model(recipe, data, step_count=10).placements()["dropout"] == ["embedding"]
