"""Techniques on nested, recurrent, multi-input and subclassed models."""

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, compile_regularized, create_sparse_loss, make_regression_data, save_and_reload
from keras import layers, optimizers

import kerasreg as kr

RNG = np.random.default_rng(0)
LABELS = np.array([0, 1, 1, 0])


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    """The head is created first, so that neither its position nor its name identifies it."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = layers.Dense(2)
        self.body = keras.Sequential([layers.Dense(4, "relu"), layers.Dropout(0.2), layers.Dense(3, "relu")])

    def build(self, input_shape):
        """Let the layers build on the first call."""

    def call(self, x):
        return 2 * self.head(self.body(x))


def build_transfer_model():
    base = keras.applications.MobileNet((32, 32, 3), alpha=0.25, include_top=False, weights=None, pooling="avg")
    for layer in base.layers[:-4]:
        layer.trainable = False
    return keras.Sequential([keras.Input((32, 32, 3)), base, layers.Dense(2)]), RNG.random((4, 32, 32, 3))


def build_text_model():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True, name="embedding")(tokens)
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True, name="lstm"), name="recurrent")(x)
    x = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(2, 2, name="attention")(x, x))
    return keras.Model(tokens, layers.Dense(2, name="head")(x)), np.array([[1, 2, 3, 0, 0]] * 4)


def build_multi_input_model():
    numbers, ids = keras.Input((3,), name="numbers"), keras.Input((1,), name="ids")
    branches = [
        layers.Dense(4, "relu", name="dense")(numbers),
        layers.Flatten()(layers.Embedding(5, 2, name="table")(ids)),
    ]
    network = keras.Model([numbers, ids], layers.Dense(2, name="head")(layers.Concatenate()(branches)))
    return network, {"ids": np.array([[0], [4], [2], [1]]), "numbers": RNG.random((4, 3))}


def build_subclassed_model():
    return Subclassed(), RNG.random((4, 3)).astype("float32")


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [build_transfer_model, build_text_model, build_multi_input_model, build_subclassed_model]
)
def test_training_continues_identically_after_reloading_and_updates_only_trainable_weights(build, tmp_path):
    network, x = build()
    dropout = kr.Dropout(0.2, where="input" if build is build_subclassed_model else None)
    techniques = [kr.L1L2(1e-3, 1e-3), kr.WeightDecay(), kr.MaxNorm(0.5), kr.GroupLasso(), kr.DropConnect(0.2), dropout]
    has_frozen_base = build is build_transfer_model
    model = compile_regularized(
        network, techniques, optimizers.Adam(0.01), create_sparse_loss(), run_eagerly=has_frozen_base
    )
    model(x)
    initial_weights = {id(weight): weight.numpy() for weight in network.weights}
    model.fit(x, LABELS, verbose=0)
    loaded_model = save_and_reload(model, tmp_path)
    for candidate in (model, loaded_model):
        candidate.fit(x, LABELS, verbose=0)
    assert_same_weights(model, loaded_model)
    frozen_weights = [weight for layer in network._flatten_layers() if not layer.trainable for weight in layer.weights]
    assert bool(frozen_weights) == has_frozen_base
    assert all((weight.numpy() == initial_weights[id(weight)]).all() for weight in frozen_weights)
    trainable_kernels = [weight for weight in network.trainable_weights if "kernel" in weight.name]
    assert all((kernel.numpy() != initial_weights[id(kernel)]).any() for kernel in trainable_kernels)


def get_target_names(network, technique):
    return kr.regularize(network, [technique]).placements()[technique.name]


def test_default_placements():
    network = build_text_model()[0]
    assert get_target_names(network, kr.Dropout()) == ["embedding", "recurrent", "attention"]
    assert get_target_names(network, kr.DropConnect()) == ["recurrent/forward_lstm", "recurrent/backward_lstm"]
    assert "head" in get_target_names(network, kr.L2())
    assert "head" not in get_target_names(network, kr.MaxNorm())
    assert get_target_names(kr.models.convnet((8, 8, 1), 2), kr.Dropout()) == ["relu1", "relu2", "dense1"]
    assert get_target_names(kr.models.convnet((8, 8, 1), 2), kr.Dropout(kind="spatial")) == ["relu1", "relu2"]


def test_default_dropout_selects_only_the_output_of_a_frozen_base():
    base = keras.Sequential([keras.Input((2,)), *(layers.Dense(2, "relu", name=name) for name in "ab")], name="base")
    base.trainable = False
    assert get_target_names(keras.Sequential([base, layers.Dense(2), layers.Softmax()]), kr.Dropout()) == ["base/b"]


def test_dropout_applies_inside_a_nested_sequential():
    block = keras.Sequential([layers.Identity(name="hidden")])
    model = kr.regularize(keras.Sequential([keras.Input((50,)), block, layers.Identity()]), [kr.Dropout(0.5, "hidden")])
    assert set(np.unique(model(np.ones((2, 50)), training=True))) == {0, 2}


def test_output_layer_of_a_subclassed_model_is_excluded_by_default():
    network, x = build_subclassed_model()
    network(x)
    hidden_paths = [f"{network.body.name}/{layer.name}" for layer in network.body.layers[::2]]
    assert get_target_names(network, kr.MaxNorm()) == hidden_paths
    assert get_target_names(network, kr.Dropout(where=layers.Dense)) == hidden_paths
    with pytest.raises(kr.KerasregError, match=r"keras\.layers\.Dropout to its definition"):
        get_target_names(network, kr.Dropout())
    with pytest.raises(kr.KerasregError, match=r"kr\.layers\.StochasticDepth"):
        get_target_names(network, kr.StochasticDepth())


def test_d6_unbuilt_nested_sequential_has_the_same_penalty_after_reloading(tmp_path):
    x, y = make_regression_data()
    for network in (keras.Sequential([keras.Sequential([layers.Dense(2)]), layers.Dense(2)]), Subclassed()):
        model = compile_regularized(network, [kr.L2(1.0)])
        model.fit(((x, y) for _ in range(2)), steps_per_epoch=2, shuffle=False, verbose=0)
        expected = sum(np.sum(weight.numpy() ** 2) for weight in network.weights if weight.name == "kernel")
        assert model.penalties()["l2"] == pytest.approx(expected)
        assert save_and_reload(model, tmp_path).penalties()["l2"] == pytest.approx(expected)


def test_selection_in_a_subclassed_model_is_restored_despite_new_layer_names(tmp_path):
    network, x = build_subclassed_model()
    network(x)
    techniques = [kr.L2(1.0, where=network.head.name), kr.L1(1.0, where=lambda layer: layer is network.body)]
    model = kr.regularize(network, techniques)
    assert save_and_reload(model, tmp_path).penalties() == pytest.approx(model.penalties())


def test_an_unbuilt_network_is_built_by_the_first_traced_step():
    x, y = make_regression_data()
    network = keras.Sequential([layers.Dense(2), layers.Dense(1)])
    model = compile_regularized(network, [kr.L2(1.0, toward="start"), kr.L1()], run_eagerly=False)
    assert model.train_on_batch(x, y, return_dict=True)["l2"] == 0
    assert model.penalties()["l2"] > 0


def test_unfrozen_layers_become_targets():
    network = kr.models.mlp((2,), 1, hidden=(3,))
    network.get_layer("dense1").trainable = False
    model = kr.regularize(network, [kr.L2()])
    assert model.placements()["l2"] == ["logits"]
    network.get_layer("dense1").trainable = True
    assert model.placements()["l2"] == ["dense1", "logits"]


def test_input_noise_skips_id_inputs():
    network, x = build_multi_input_model()
    received_ids = []
    embedding = network.get_layer("table")
    embedding.call = lambda ids, call=embedding.call: received_ids.append(np.asarray(ids)) or call(ids)
    kr.regularize(network, [kr.Dropout(0.5, where="input"), kr.Noise(1.0, where="numbers")])(x, training=True)
    np.testing.assert_array_equal(received_ids[0], x["ids"])
    with pytest.raises(kr.KerasregError, match="ids"):
        kr.regularize(network, [kr.Noise(1.0, where="ids")])


def test_overridden_train_step_is_rejected():
    class CustomStepModel(Subclassed):
        def train_step(self, data):
            return {}

    with pytest.raises(kr.KerasregError, match="overrides `train_step`"):
        kr.regularize(CustomStepModel(), [kr.L2()])
