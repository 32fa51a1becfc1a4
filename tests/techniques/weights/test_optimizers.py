"""Techniques that run after the update, under each built-in optimizer and under `MultiOptimizer`."""

import keras
import numpy as np
import pytest
from cases import OPTIMIZERS, make_optimizer
from helpers import assert_same_weights, build_linear_model, compile_regularized, get_kernel, make_regression_data
from keras import layers, optimizers

import kerasreg as kr
from kerasreg.core.update import get_optimizers

X, Y = make_regression_data(8, 3)
pytestmark = pytest.mark.filterwarnings("ignore:WeightDecay is applied in addition")


def train_without_gradient(techniques, optimizer_name):
    """Return the kernel after 6 updates on inputs of zero."""
    optimizer = make_optimizer(optimizer_name, learning_rate=0.01)
    model = compile_regularized(build_linear_model([1.0, -2.0]), techniques, optimizer)
    for _ in range(6):
        model.train_on_batch(np.zeros((1, 2), "float32"), np.zeros((1, 1), "float32"))
    return get_kernel(model)


@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - {"Ftrl"}))
def test_weight_decay_matches_its_formula(name):
    expected = np.array([1.0, -2.0]) * (1 - 0.01 * 10) ** 6
    # The tolerance allows for the default `weight_decay` of AdamW and Muon.
    np.testing.assert_allclose(train_without_gradient([kr.WeightDecay(10.0)], name), expected, rtol=1e-3)


def test_weight_decay_rejects_ftrl():
    with pytest.raises(kr.KerasregError, match="no effect under Ftrl"):
        train_without_gradient([kr.WeightDecay()], "Ftrl")


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_proximal_step_shrinks_by_the_learning_rate_or_rejects_the_optimizer(name):
    if name in ("Adagrad", "Adam", "AdamW", "LossScaleOptimizer", "MultiOptimizer", "RMSprop", "SGD"):
        np.testing.assert_allclose(train_without_gradient([kr.L1(1.0)], name), [0.94, -1.94], atol=1e-3)
    else:
        with pytest.raises(kr.KerasregError, match=f"exact zeros with {name}"):
            train_without_gradient([kr.L1(1.0)], name)


def build_two_head_model():
    inputs = keras.Input((3,))
    return keras.Model(inputs, [layers.Dense(1, use_bias=False, name=name)(inputs) for name in ("first", "second")])


def make_sgd_with_schedule():
    schedule = optimizers.schedules.ExponentialDecay(0.05, 1, 0.7)
    return optimizers.SGD(schedule, momentum=0.8, gradient_accumulation_steps=2)


def make_sgd():
    return optimizers.SGD(0.02, momentum=0.5, nesterov=True)


def make_adam():
    return optimizers.Adam(0.03, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=3)


@pytest.mark.parametrize(
    ("factories", "scales_loss", "eager"),
    [((make_sgd_with_schedule, make_sgd), False, False), ((make_sgd_with_schedule, make_adam), True, True)],
)
def test_multi_optimizer_matches_separate_training_of_each_head(factories, scales_loss, eager):
    def train_model(network, optimizer, eager):
        model = compile_regularized(network, [kr.WeightDecay(0.5), kr.L1(0.3)], optimizer, run_eagerly=eager)
        for _ in range(6):
            model.train_on_batch(X, [Y, Y] if len(network.outputs) > 1 else Y)
        model.optimizer.finalize_variable_values(model.trainable_weights)

    network = build_two_head_model()
    heads = [build_linear_model(kernel) for kernel in network.get_weights()]
    optimizer = optimizers.MultiOptimizer(lambda variable: factories["second" in variable.path]())
    train_model(network, optimizers.LossScaleOptimizer(optimizer) if scales_loss else optimizer, eager)
    for head, factory, layer in zip(heads, factories, network.layers[1:], strict=True):
        train_model(head, factory(), True)
        assert_same_weights(layer, head, atol=1e-5)


def test_overflow_skips_weight_decay_under_a_multi_optimizer():
    optimizer = optimizers.LossScaleOptimizer(make_optimizer("MultiOptimizer"))
    model = compile_regularized(build_linear_model([1.0]), [kr.WeightDecay(1.0)], optimizer)
    model.train_on_batch(np.full((1, 1), 1e30, "float32"), np.zeros((1, 1), "float32"))
    assert get_kernel(model) == [1.0]


@pytest.mark.parametrize("technique_class", [kr.WeightDecay, kr.L1])
def test_only_the_optimizers_of_the_selected_kernels_are_checked(technique_class):
    def train_model(where):
        optimizer = optimizers.MultiOptimizer(optimizers.OptimizerMap(make_sgd(), {"second.*": optimizers.Ftrl()}))
        model = compile_regularized(build_two_head_model(), [technique_class(where=where)], optimizer)
        return model.train_on_batch(X, [Y, Y])

    assert np.isfinite(train_model("first")).all()
    with pytest.raises(kr.KerasregError, match="Ftrl"):
        train_model("second")


def test_get_optimizers_returns_the_sub_optimizers_that_were_built():
    variables, optimizer = build_two_head_model().weights, optimizers.MultiOptimizer(lambda variable: make_sgd())
    optimizer.build(variables)
    assert get_optimizers(optimizer, variables) == list(optimizer.optimizers)


def test_weight_averaging_rejects_use_ema_in_a_sub_optimizer():
    model = compile_regularized(build_linear_model([1.0] * 3), [kr.WeightAveraging()], make_optimizer("MultiOptimizer"))
    model.optimizer.optimizers[-1].use_ema = True
    with pytest.raises(kr.KerasregError, match="average twice"):
        model.train_on_batch(X, Y)


def test_exact_zeros_persist_with_use_ema_in_a_sub_optimizer():
    optimizer = optimizers.MultiOptimizer(lambda variable: optimizers.SGD(0.1, use_ema=True))
    model = compile_regularized(build_linear_model([0.25]), [kr.L1(1.0)], optimizer)
    model.fit(np.zeros((6, 1)), np.zeros((6, 1)), batch_size=1, verbose=0)
    assert get_kernel(model) == [0.0]
