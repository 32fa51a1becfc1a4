"""The `where=` argument and the default selection of layers."""

import keras
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import kerasreg as kr

KERNEL_LAYERS = ["base/conv1", "base/conv2", "dense1", "dense_out"]


@pytest.fixture(scope="module")
def network():
    convolutions = [layers.Conv2D(2, 1, activation="relu", name=f"conv{index}") for index in (1, 2)]
    base = keras.Sequential([keras.Input((2, 2, 1)), *convolutions], name="base")
    head = [layers.Flatten(name="flatten"), layers.Dense(2, name="dense1"), layers.Dense(2, name="dense_out")]
    return keras.Sequential([base, *head, layers.Softmax(name="softmax")])


def get_target_names(network, technique):
    return kr.regularize(network, technique).placements()[technique.name]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, KERNEL_LAYERS),
        ("conv*", KERNEL_LAYERS[:2]),
        ("base", KERNEL_LAYERS[:2]),
        ("base/*2", ["base/conv2"]),
        (layers.Dense, KERNEL_LAYERS[2:]),
        ("class:Dense", KERNEL_LAYERS[2:]),
        (lambda layer: layer.name.endswith("1"), ["base/conv1", "dense1"]),
        (["conv2", layers.Dense], KERNEL_LAYERS[1:]),
    ],
)
def test_where_accepts_each_selector_type(network, where, expected):
    assert get_target_names(network, kr.L2(where=where)) == expected


@given(st.lists(st.sampled_from(KERNEL_LAYERS), min_size=1))
def test_where_list_selects_the_union_in_model_order(network, names):
    assert get_target_names(network, kr.L2(where=names)) == [name for name in KERNEL_LAYERS if name in names]


@pytest.mark.parametrize("where", ["cnov*", ["conv1", "cnov2"], layers.LSTM, "flatten"])
def test_where_without_a_match_lists_the_candidates(network, where):
    with pytest.raises(kr.KerasregError, match=r"matches none.*base/conv1, base/conv2, dense1, dense_out"):
        get_target_names(network, kr.L2(where=where))


@pytest.mark.parametrize("technique_class", [kr.MaxNorm, kr.DropConnect, kr.GroupLasso])
def test_default_selection_excludes_output_layers(network, technique_class):
    assert get_target_names(network, technique_class()) == KERNEL_LAYERS[:3]


@pytest.mark.parametrize("technique_class", [kr.MaxNorm, kr.DropConnect, kr.GroupLasso])
def test_where_selects_a_named_output_layer(network, technique_class):
    assert get_target_names(network, technique_class(where="dense_out")) == ["dense_out"]


def test_default_selection_without_hidden_layers_suggests_the_output_layer():
    with pytest.raises(kr.KerasregError, match="pass where='logits'"):
        get_target_names(kr.models.mlp((2,), 2, hidden=()), kr.MaxNorm())


def test_dropout_glob_skips_the_logits(network):
    assert get_target_names(network, kr.Dropout(where="dense*")) == ["dense1"]


def test_dropout_rejects_a_named_output_layer(network):
    with pytest.raises(kr.KerasregError, match="never acts on the model's outputs"):
        get_target_names(network, kr.Dropout(where="softmax"))


@pytest.mark.parametrize("technique_class", [kr.L2, kr.DropConnect, kr.Dropout])
def test_default_selection_rejects_a_frozen_network(technique_class):
    network = kr.models.mlp((2,), 2)
    network.trainable = False
    with pytest.raises(kr.KerasregError, match="would do nothing"):
        kr.regularize(network, [technique_class()])
