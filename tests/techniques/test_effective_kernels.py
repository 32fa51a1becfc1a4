"""Techniques on quantized layers, LoRA layers, position embeddings and class tokens."""

import keras
import numpy as np
import pytest
from helpers import compile_regularized, save_and_reload
from keras import layers, ops

import kerasreg as kr

LAYER_FACTORIES = {
    "Dense": (lambda: layers.Dense(4, name="hidden"), (4,)),
    "EinsumDense": (lambda: layers.EinsumDense("ab,bcd->acd", (2, 2), name="hidden"), (4,)),
    "Embedding": (lambda: layers.Embedding(3, 4, name="hidden"), (4,)),
    "Conv1D": (lambda: layers.Conv1D(4, 2, name="hidden"), (3, 2)),
}
INTEGER_CASES = [
    (layer_type, mode) for layer_type in ("Dense", "EinsumDense", "Embedding") for mode in ("int8", "int4")
]
FLOAT8_CASES = [("Dense", "float8"), ("EinsumDense", "float8")]


def build_network(layer_type="Dense", mode=None, has_lora=False):
    make_layer, shape = LAYER_FACTORIES[layer_type]
    hidden_layer = make_layer()
    network = keras.Sequential([keras.Input(shape), hidden_layer, layers.Flatten(), layers.Dense(1, name="out")])
    if mode:
        hidden_layer.quantize(mode)
    if has_lora:
        hidden_layer.enable_lora(2, lora_alpha=3, b_initializer="ones")
    return network


def make_inputs(network):
    return np.ones((2, *network.input_shape[1:]), "float32")


def get_effective_kernel(network):
    layer = network.get_layer("hidden")
    return ops.convert_to_numpy(layer.embeddings if isinstance(layer, layers.Embedding) else layer.kernel)


@pytest.mark.parametrize(("layer_type", "mode"), INTEGER_CASES + FLOAT8_CASES)
def test_dropout_applies_to_a_quantized_layer(layer_type, mode):
    network = build_network(layer_type, mode, has_lora=mode != "float8")
    model = kr.regularize(network, [kr.Dropout(0.999999, where="hidden")])
    assert np.all(network(make_inputs(network)) != 0)
    np.testing.assert_array_equal(model(make_inputs(network), training=True), 0)


@pytest.mark.parametrize(("layer_type", "mode"), FLOAT8_CASES)
def test_float8_scales_are_not_penalized(layer_type, mode):
    network = build_network(layer_type, mode)
    penalty = kr.regularize(network, [kr.L2(1.0, where="hidden")]).penalties()["l2"]
    assert penalty == pytest.approx(np.sum(get_effective_kernel(network) ** 2))


@pytest.mark.parametrize("layer_type", LAYER_FACTORIES)
def test_penalties_use_the_effective_kernel_under_lora(layer_type):
    network = build_network(layer_type, has_lora=True)
    initial_kernel = get_effective_kernel(network)
    techniques = [kr.L1L2(1.0, 2.0, "hidden", exact_zeros=False), kr.L2(1.0, "hidden", toward="start", name="distance")]
    model = compile_regularized(network, techniques, keras.optimizers.SGD(0.01))
    model.train_on_batch(make_inputs(network), np.zeros((2, 1)))
    kernel = get_effective_kernel(network)
    expected = {
        "l1l2": np.abs(kernel).sum() + 2 * np.sum(kernel**2),
        "distance": np.sum((kernel - initial_kernel) ** 2),
    }
    assert model.penalties() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("layer_type", LAYER_FACTORIES)
@pytest.mark.parametrize("technique_class", [kr.MaxNorm, kr.WeightDecay, kr.L1, kr.GroupLasso, kr.SoftWeightSharing])
def test_techniques_that_assign_the_kernel_reject_lora(layer_type, technique_class):
    with pytest.raises(kr.KerasregError, match="LoRA layer 'hidden'"):
        kr.regularize(build_network(layer_type, has_lora=True), [technique_class()])


@pytest.mark.parametrize(("layer_type", "mode"), INTEGER_CASES)
def test_penalty_rejects_an_integer_kernel_with_lora(layer_type, mode):
    with pytest.raises(kr.KerasregError, match=f"quantization_mode='{mode}'"):
        kr.regularize(build_network(layer_type, mode, has_lora=True), [kr.L2()])


def test_lora_enabled_after_regularize_is_rejected_in_training():
    model = compile_regularized(build_network(), [kr.WeightDecay()])
    model.get_layer("hidden").enable_lora(2)
    with pytest.raises(kr.KerasregError, match="LoRA layer 'hidden'"):
        model.train_on_batch(make_inputs(model.network), np.zeros((2, 1)))


def test_layer_quantized_after_regularize_is_removed_from_placements():
    model = kr.regularize(build_network(), [kr.L2()])
    model.get_layer("hidden").quantize("int8")
    assert model.placements() == {"l2": ["out"]}


def test_quantized_output_layer_is_detected_as_the_output_layer():
    network = build_network()
    network.get_layer("out").quantize("int8")
    assert kr.regularize(network, [kr.MaxNorm()]).placements() == {"max_norm": ["hidden"]}


@pytest.mark.parametrize(("mode", "has_lora"), [("int8", True), ("int4", True), ("float8", False)])
def test_drop_connect_rejects_a_quantized_layer(mode, has_lora):
    with pytest.raises(kr.KerasregError, match=f"quantization_mode='{mode}'"):
        kr.regularize(build_network("Dense", mode, has_lora), [kr.DropConnect()])


@pytest.mark.parametrize("layer_type", ["Dense", "Conv1D"])
def test_drop_connect_uses_the_effective_kernel_under_lora(layer_type):
    network = build_network(layer_type, has_lora=True)
    outputs = kr.regularize(network, [kr.DropConnect(0.0)])(make_inputs(network), training=True)
    np.testing.assert_allclose(outputs, network(make_inputs(network)), rtol=1e-5)


@pytest.mark.parametrize("wrapper_class", [kr.layers.DropConnect, kr.layers.WeightNoise])
def test_wrapper_rejects_an_integer_kernel_in_training(wrapper_class):
    with pytest.raises(kr.KerasregError, match="quantiz"):
        wrapper_class(build_network("Dense", "int8").get_layer("hidden"))(np.ones((2, 4), "float32"), training=True)


def test_weight_noise_has_its_stddev_on_the_effective_kernel_under_lora():
    layer, identity = layers.Dense(40), np.eye(40, dtype="float32")
    layer.build((None, 40))
    layer.enable_lora(2)
    noise = kr.layers.WeightNoise(layer, 0.5)(identity, training=True) - layer(identity)
    assert np.std(noise) == pytest.approx(0.5, rel=0.1)


def test_surviving_inputs_reads_the_effective_kernel_under_lora():
    network = build_network(has_lora=True)
    _, _, factor_a, _ = sorted(network.get_layer("hidden").weights, key=lambda variable: variable.name)
    for variable in network.weights:
        variable.assign(ops.zeros(variable.shape) if variable.name == "kernel" else variable)
    factor_a.assign([[0, 0], [1, -1], [1, 0], [0, 0]])
    assert kr.surviving_inputs(network) == [2]


@keras.saving.register_keras_serializable("tests")
class AddEmbedding(layers.Layer):
    """A layer that adds a variable or an `Embedding`, which it stores under the name `attribute`."""

    def __init__(self, attribute="lookup", variable_name=None, row_count=3, is_layer=False, **kwargs):
        super().__init__(**kwargs)
        self.attribute, self.variable_name = attribute, variable_name
        self.row_count, self.is_layer = row_count, is_layer

    def build(self, input_shape):
        shape = (self.row_count, 4)
        embedding = layers.Embedding(*shape) if self.is_layer else self.add_weight(shape, name=self.variable_name)
        setattr(self, self.attribute, embedding)
        if self.is_layer:
            embedding.build()

    def call(self, x):
        embedding = getattr(self, self.attribute)
        return x + (embedding(ops.arange(self.row_count)) if self.is_layer else embedding)


def is_decayed(layer, where=None):
    network = keras.Sequential([keras.Input((3, 4)), layer, layers.Dense(1, kernel_initializer="zeros")])
    initial_value = layer.get_weights()[0]
    compile_regularized(network, [kr.WeightDecay(1.0, where)]).train_on_batch(make_inputs(network), np.zeros((2, 3, 1)))
    return not np.array_equal(layer.get_weights()[0], initial_value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"variable_name": "pos_embed"},
        {"variable_name": "rel_pos_h"},
        {"attribute": "positional_encoding"},
        {"attribute": "pos_emb", "is_layer": True},
        {"attribute": "wpe", "is_layer": True},
        {"name": "position_embedding", "variable_name": "embeddings"},
        {"variable_name": "register_tokens"},
        {"variable_name": "class_embedding", "row_count": 1},
        {"attribute": "cls_token", "row_count": 1},
    ],
    ids=str,
)
def test_position_embeddings_and_tokens_are_not_decayed_by_default(arguments):
    assert not is_decayed(AddEmbedding(**arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        {"attribute": "token_emb", "is_layer": True, "name": "token_and_position_embedding"},
        {"attribute": "query_token_embedding", "is_layer": True},
        {"attribute": "pos_tag_embedding", "is_layer": True},
        {"attribute": "class_embedding", "is_layer": True},
        {"name": "position_encoder", "variable_name": "kernel"},
    ],
    ids=str,
)
def test_other_weights_with_similar_names_are_decayed(arguments):
    assert is_decayed(AddEmbedding(**arguments))


def test_where_selects_a_position_embedding():
    assert is_decayed(AddEmbedding("pos_embed", name="positions"), where="positions")


def test_excluded_position_embedding_keeps_its_stored_state(tmp_path):
    network = keras.Sequential([keras.Input((3, 4)), AddEmbedding("pos_embed"), layers.Dense(1, name="out")])
    model = save_and_reload(kr.regularize(network, [kr.L2(toward="start")]), tmp_path)
    assert model.placements() == {"l2": ["out"]}
    assert [tuple(variable.shape) for variable in model.techniques[0].weights if variable.ndim] == [(3, 4), (4, 1)]


@pytest.mark.parametrize("technique_class", [kr.SAM, kr.Adversarial, kr.VAT])
def test_additional_forward_passes_do_not_change_float8_statistics(technique_class):
    model = compile_regularized(build_network("Dense", "float8"), [technique_class()], run_eagerly=False)
    model.train_on_batch(make_inputs(model.network), np.zeros((2, 1)))
    assert model.get_layer("hidden").inputs_amax_history.numpy().max() == 1


def test_weight_noise_applies_under_lora():
    network = build_network(has_lora=True)
    outputs = kr.regularize(network, [kr.Noise(1.0, "hidden", on="weights")])(make_inputs(network), training=True)
    assert not np.allclose(outputs, network(make_inputs(network)), atol=0.01)
