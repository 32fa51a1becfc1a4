import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, create_sparse_loss, save_and_reload
from keras import layers

import kerasreg as kr

ONES = np.ones((4, 1), "float32")


def build_two_head_model(technique, optimizer=None, **options):
    """Return a compiled model whose two heads are each one weight, initialized to zero."""
    inputs = keras.Input((1,))
    heads = {name: layers.Dense(1, None, False, "zeros", name=f"head_{name}")(inputs) for name in "ab"}
    return compile_regularized(keras.Model(inputs, heads), [technique], optimizer, {"a": "mse", "b": "mse"}, **options)


def get_head_weights(model):
    return [weight.item() for weight in model.network.get_weights()]


def test_fixed_weights_scale_the_gradients_but_not_the_logs():
    model = build_two_head_model(kr.MultiTask({"b": 3.0}), loss_weights={"a": 2.0, "b": 1.0})
    logs = model.train_on_batch(ONES, {"a": ONES, "b": ONES}, return_dict=True)
    assert get_head_weights(model) == pytest.approx([0.4, 0.6])
    assert logs == {"a_loss": 1, "b_loss": 1, "loss": 3}


def test_task_weight_follows_a_schedule_after_reloading(tmp_path):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([0], [0.0, 1.0])
    model = build_two_head_model(kr.MultiTask({"b": schedule}))
    model.train_on_batch(ONES, {"a": ONES, "b": ONES})
    assert get_head_weights(model) == pytest.approx([0.2, 0])
    model = save_and_reload(model, tmp_path)
    model.train_on_batch(ONES, {"a": ONES, "b": ONES})
    assert get_head_weights(model) == pytest.approx([0.36, 0.2])


@pytest.mark.slow
def test_learned_weights_converge_to_the_inverse_noise_variances_at_any_scale():
    noise = np.array([[1.0], [-1], [1], [-1]], "float32")
    model = build_two_head_model(kr.MultiTask(), keras.optimizers.SGD(0.02), run_eagerly=False)
    y = {"a": 1 + 0.5 * noise, "b": 1e5 * noise}
    model.fit(((ONES, y) for _ in range(700)), steps_per_epoch=600, shuffle=False, verbose=0)
    assert model.techniques[0].current_weights() == pytest.approx({"a": 4, "b": 1e-10}, rel=1e-2)


def test_u3_task_without_labels_keeps_its_head_and_its_learned_weight():
    model = build_two_head_model(kr.MultiTask(), keras.optimizers.Adam(0.1))
    for _ in range(2):
        model.train_on_batch(ONES, {"a": 2 * ONES, "b": ONES * np.nan})
    assert get_head_weights(model)[0] > 0 == get_head_weights(model)[1]
    assert model.techniques[0].current_weights()["b"] == 1


@pytest.mark.slow
def test_multitask_model_learns_classification_and_regression_from_separate_datasets():
    x = np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
    y = {"side": (x[:, 0] > 0).astype(int), "height": x[:, 1:]}
    network = kr.models.multitask((2,), {"side": 2, "height": 1}, hidden=(16,), head_hidden=(8,))
    losses, metrics = {"side": create_sparse_loss(), "height": "mse"}, {"side": ["accuracy"], "height": ["mae"]}
    model = compile_regularized(network, [kr.MultiTask()], keras.optimizers.Adam(0.02), losses, False, metrics=metrics)
    mixed_dataset = kr.data.mix(
        tasks={"side": (x[:40], y["side"][:40]), "height": (x[40:], y["height"][40:])}, steps_per_epoch=150
    )
    history = model.fit(mixed_dataset, validation_data=(x, y), verbose=0).history
    assert history["val_side_accuracy"][0] > 0.9
    assert history["val_height_mae"][0] < 0.15
    assert {"embedding", "side_dense1", "side", "height"} <= {layer.name for layer in network.layers}


def test_multi_task_rejects_a_single_output():
    with pytest.raises(kr.KerasregError, match="at least 2 outputs"):
        kr.regularize(build_linear_model([1.0]), [kr.MultiTask()])


def test_task_weights_rejects_an_unknown_output():
    with pytest.raises(kr.KerasregError, match=r"output names as `task_weights` keys\. Received: 'c'"):
        build_two_head_model(kr.MultiTask({"c": 1.0}))


def test_multitask_factory_rejects_a_reserved_task_name():
    with pytest.raises(kr.KerasregError, match="Received: task='embedding'"):
        kr.models.multitask((2,), {"embedding": 2, "other": 1})


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([np.ones(2), np.ones(2)], "pass `y` as a dictionary"),
        ({"size": -np.ones(2), "flag": np.array([1, -1])}, "'flag'.*negative targets"),
    ],
)
def test_fit_rejects_ambiguous_targets(y, message):
    model = kr.regularize(kr.models.multitask((2,), {"size": 1, "flag": 1}))
    model.compile("sgd", {"size": "mse", "flag": keras.losses.BinaryCrossentropy(from_logits=True)})
    with pytest.raises(kr.KerasregError, match=message):
        model.fit(np.ones((2, 2)), y, verbose=0)


def test_current_weights_of_the_specification_are_those_of_its_model():
    technique = kr.MultiTask({"b": 3.0}, learned=True)
    model = build_two_head_model(technique)
    model.train_on_batch(ONES, {"a": 2 * ONES, "b": 4 * ONES})
    assert technique.current_weights() == model.techniques[0].current_weights()
    assert technique.current_weights() == pytest.approx({"a": 1 / 4, "b": 3 / 16})


def test_current_weights_requires_a_model():
    with pytest.raises(kr.KerasregError, match=r"kr\.regularize"):
        kr.MultiTask().current_weights()


COUNTS = np.array([[2], [9], [20], [5]], "float32")


def build_count_model(loss, learning_rate=0.01, unit_count=1):
    """Return a compiled model whose head "a" has `loss`. All outputs are 3 before training."""
    inputs = keras.Input((1,))
    heads = {
        name: layers.Dense(units, None, False, keras.initializers.Constant(3.0))(inputs)
        for name, units in (("a", unit_count), ("b", 1))
    }
    optimizer = keras.optimizers.SGD(learning_rate)
    return compile_regularized(keras.Model(inputs, heads), [kr.MultiTask()], optimizer, {"a": loss, "b": "mse"})


def compute_log_link_poisson(targets, outputs):
    return keras.ops.mean(keras.ops.exp(outputs) - targets * outputs, axis=-1)


def compute_gaussian_nll(targets, outputs):
    return keras.ops.square(targets[:, 0] - outputs[:, 0]) * keras.ops.exp(-outputs[:, 1]) + outputs[:, 1]


@pytest.mark.parametrize(
    ("loss", "unit_count"),
    [
        (keras.losses.mean_squared_error, 1),
        (keras.losses.poisson, 1),
        (compute_log_link_poisson, 1),
        (compute_gaussian_nll, 2),
    ],
)
def test_training_is_invariant_to_a_constant_added_to_a_loss(loss, unit_count):
    weights = []
    for shifted_loss in (loss, lambda *args: loss(*args) - 100, lambda *args: loss(*args) + 100):
        model = build_count_model(shifted_loss, unit_count=unit_count)
        for _ in range(2):
            model.train_on_batch(ONES, {"a": COUNTS, "b": COUNTS})
        weights.append([*model.network.get_weights()[0].ravel(), *model.techniques[0].current_weights().values()])
    np.testing.assert_allclose(weights[1:], [weights[0]] * 2, rtol=1e-4)


def test_poisson_task_weight_converges_to_the_inverse_half_deviance():
    model = build_count_model("poisson", learning_rate=1.0)
    model.network.trainable = False
    model.train_on_batch(ONES, {"a": COUNTS, "b": COUNTS})
    model.network.set_weights([np.array([[9.0]])] * 2)
    for _ in range(7):
        model.train_on_batch(ONES, {"a": COUNTS, "b": COUNTS})
    half_deviance = np.mean(COUNTS * np.log(COUNTS / 9) - COUNTS + 9)
    assert model.techniques[0].current_weights()["a"] == pytest.approx(1 / half_deviance, rel=1e-3)


def test_scalar_loss_with_unknown_minimum_keeps_a_weight_of_one():
    model = build_count_model(lambda *args: keras.ops.mean(compute_gaussian_nll(*args)) - 50, unit_count=2)
    for _ in range(2):
        model.train_on_batch(ONES, {"a": COUNTS, "b": COUNTS})
    assert model.techniques[0].current_weights()["a"] == 1
