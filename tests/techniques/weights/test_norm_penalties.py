"""Weight penalties. Prefixes such as p1 refer to rows of docs/pitfalls.md."""

import keras
import numpy as np
import pytest
from helpers import (
    build_linear_model,
    compile_regularized,
    compute_mse_gradient,
    get_kernel,
    make_regression_data,
    save_and_reload,
    train_full_batch,
)
from keras import layers, optimizers
from technique_helpers import set_weights_to_one

import kerasreg as kr

ONES = np.ones((8, 4), "float32")
FOURS = np.full((8, 1), 4.0, "float32")


def test_p1_penalty_added_after_building_is_applied_and_saved(tmp_path):
    model = compile_regularized(build_linear_model([1, 1, 1, 1]), [kr.L2(1.0)])
    for tested_model in (model, save_and_reload(model, tmp_path)):
        assert tested_model.penalties() == {"l2": 4.0}
        assert sum(tested_model.losses) == 4.0
        assert tested_model.evaluate(ONES, FOURS, verbose=0, return_dict=True) == {"loss": 0.0, "l2": 4.0}


def test_p2_assigned_strength_takes_effect_and_is_saved(tmp_path):
    penalty = kr.L2(1.0)
    model = compile_regularized(build_linear_model([1, 1, 1, 1]), [penalty], optimizers.SGD(0.0), run_eagerly=False)
    assert model.fit(ONES, FOURS, verbose=0).history["l2"] == [4.0]
    train_function = model.train_function
    penalty.strength = 0.5
    assert model.fit(ONES, FOURS, verbose=0).history["l2"] == [2.0]
    assert model.train_function is train_function
    assert save_and_reload(model, tmp_path).techniques[0].strength == 0.5


def test_strength_switches_between_a_number_and_a_schedule(tmp_path):
    penalty = kr.L2(1.0)
    model = compile_regularized(build_linear_model([1, 1, 1, 1]), [penalty], optimizers.SGD(0.0), run_eagerly=False)
    model.fit(ONES, FOURS, verbose=0)
    penalty.strength = optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    assert model.fit(ONES, FOURS, epochs=2, verbose=0).history["l2"] == pytest.approx([2.0, 1.0])
    assert save_and_reload(model, tmp_path).penalties()["l2"] == pytest.approx(0.5)
    penalty.strength = 3
    assert model.fit(ONES, FOURS, verbose=0).history["l2"] == [12.0]


def test_p3_l2_selects_exactly_the_kernels_of_mobilenet():
    network = set_weights_to_one(keras.applications.MobileNetV2((32, 32, 3), alpha=0.35, weights=None, classes=3))
    kernels = [layer.kernel for layer in network.layers if hasattr(layer, "kernel")]
    model = kr.regularize(network, [kr.L2(1.0)])
    assert len(model.placements()["l2"]) == len(kernels) == 53
    assert model.penalties()["l2"] == sum(np.prod(kernel.shape) for kernel in kernels)


def test_p3_l2_selects_exactly_the_kernels_of_recurrent_and_attention_layers():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.GRU(4, return_sequences=True)(layers.LSTM(4, return_sequences=True)(layers.Embedding(7, 3)(tokens)))
    x = layers.PReLU()(layers.LayerNormalization(axis=[1, 2])(layers.MultiHeadAttention(2, 3)(x, x)))
    model = kr.regularize(set_weights_to_one(keras.Model(tokens, layers.Dense(2)(x))), [kr.L2(1.0)])
    embedding, lstm, gru, attention, dense = 7 * 3, (3 + 4) * 16, (4 + 4) * 12, 4 * (4 * 2 * 3), 4 * 2
    assert model.penalties()["l2"] == embedding + lstm + gru + attention + dense


def test_p8_shared_layer_is_penalized_once():
    inputs, shared_layer = keras.Input((2,)), layers.Dense(2, use_bias=False)
    submodel = keras.Sequential([keras.Input((2,)), shared_layer])
    network = set_weights_to_one(keras.Model(inputs, shared_layer(submodel(shared_layer(inputs)))))
    model = compile_regularized(network, [kr.L2(1.0), kr.WeightDecay(1.0)])
    assert model.penalties() == {"l2": 4.0}
    model.train_on_batch(np.zeros((1, 2)), np.zeros((1, 2)))
    np.testing.assert_allclose(get_kernel(model), 1 - 0.1 * 2 - 0.1)


def test_penalties_have_a_separate_strength_per_layer():
    network = set_weights_to_one(kr.models.mlp((2,), 1, hidden=(3,)))
    model = kr.regularize(
        network, [kr.L1(0.5, where="dense*"), kr.L1(2.0, where="logits"), kr.L1L2(1.0, 2.0, name="net")]
    )
    assert model.penalties() == {"l1": 3.0, "l1_1": 6.0, "net": 27.0}


def apply_soft_threshold(values, threshold):
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0)


INITIAL_WEIGHTS = np.array([0.5, -0.02, 0.0, 1.0, -0.7])
STEP_CASES = {
    "L1": (lambda: kr.L1(0.9), lambda w, g: apply_soft_threshold(w - 0.1 * g, 0.09)),
    "L1 by gradient": (lambda: kr.L1(0.9, exact_zeros=False), lambda w, g: w - 0.1 * (g + 0.9 * np.sign(w))),
    "L2": (lambda: kr.L2(0.3), lambda w, g: (1 - 0.1 * 0.6) * w - 0.1 * g),
    "L1L2": (lambda: kr.L1L2(0.9, 0.3), lambda w, g: apply_soft_threshold(w - 0.1 * (g + 0.6 * w), 0.09)),
    "WeightDecay": (lambda: kr.WeightDecay(0.3), lambda w, g: (1 - 0.1 * 0.3) * w - 0.1 * g),
    "GroupLasso": (
        lambda: kr.GroupLasso(0.9, where="out"),
        lambda w, g: (w - 0.1 * g) * (1 - 0.09 / np.linalg.norm(w - 0.1 * g)),
    ),
    "MaxNorm": (lambda: kr.MaxNorm(0.5, where="out"), lambda w, g: (w - 0.1 * g) * 0.5 / np.linalg.norm(w - 0.1 * g)),
}


@pytest.mark.parametrize("name", STEP_CASES)
def test_one_step_matches_numpy(name):
    make_technique, compute_expected = STEP_CASES[name]
    x, y = make_regression_data()
    model = compile_regularized(build_linear_model(INITIAL_WEIGHTS), [make_technique()])
    model.train_on_batch(x, y)
    expected = compute_expected(INITIAL_WEIGHTS, compute_mse_gradient(x, y, INITIAL_WEIGHTS))
    np.testing.assert_allclose(get_kernel(model), expected, atol=1e-6)


def test_l2_toward_start_keeps_the_initial_weights_after_reloading(tmp_path):
    x, y = make_regression_data()
    model = compile_regularized(build_linear_model(INITIAL_WEIGHTS), [kr.L2(0.5, toward="start")])
    model.train_on_batch(x, y)
    model = save_and_reload(model, tmp_path)
    model.compile(optimizers.SGD(0.1), "mse")
    train_full_batch(model, x, y, 150)
    expected = np.linalg.solve(x.T @ x / len(x) + 0.5 * np.eye(5), x.T @ y.ravel() / len(x) + 0.5 * INITIAL_WEIGHTS)
    np.testing.assert_allclose(get_kernel(model), expected, atol=1e-4)


def test_regularizer_and_constraint_are_assignable_and_saved(tmp_path):
    regularizer, constraint = kr.regularizers.L1L2(l2=1.0), kr.constraints.MaxNorm(10.0)
    dense = layers.Dense(1, None, False, "ones", kernel_regularizer=regularizer, kernel_constraint=constraint)
    network = keras.Sequential([keras.Input((4,)), dense])
    network.compile(optimizers.SGD(0.0), "mse")
    assert network.train_on_batch(ONES, FOURS) == 4.0
    regularizer.l1, constraint.limit = 0.5, 1.0
    assert network.train_on_batch(ONES, FOURS) == 6.0
    np.testing.assert_allclose(get_kernel(network), 0.5)
    reloaded_network = save_and_reload(network, tmp_path)
    assert (sum(reloaded_network.losses), reloaded_network.layers[0].kernel_constraint.limit) == (2.0, 1.0)


def test_group_lasso_regularizer_has_a_finite_gradient_at_a_zero_group():
    regularizer = keras.saving.deserialize_keras_object(
        keras.saving.serialize_keras_object(kr.regularizers.GroupLasso(2.0))
    )
    kernel = keras.ops.convert_to_tensor([[3.0, 0.0], [4.0, 0.0]])
    assert regularizer(kernel) == 10.0
    np.testing.assert_allclose(keras.ops.grad(regularizer)(kernel), [[1.2, 0], [1.6, 0]], atol=1e-6)
