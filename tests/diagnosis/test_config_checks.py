import keras
import pytest
from helpers import create_sparse_loss
from keras import layers, optimizers

from kerasreg.diagnosis.config_checks import find_config_problems


def build_network(constraint_axis=(0, 1, 2)):
    return keras.Sequential(
        [
            keras.Input((6, 6, 1)),
            layers.Conv2D(2, 3, kernel_constraint=keras.constraints.MaxNorm(1, constraint_axis), name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.Reshape((4, 8)),
            layers.LSTM(2, kernel_constraint="max_norm"),
            layers.Dense(3, name="out"),
        ]
    )


def compile_and_build(network, optimizer, loss=None):
    network.compile(optimizer, loss or create_sparse_loss())
    network.optimizer.build(network.trainable_weights)
    return network


def create_multi_optimizer(norm_optimizer, other_optimizer):
    return optimizers.MultiOptimizer(lambda weight: norm_optimizer if "norm/" in weight.path else other_optimizer)


def test_config_checks_accept_correct_settings():
    optimizer = optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["gamma", "beta"])
    assert find_config_problems(compile_and_build(build_network(), optimizer)) == []


def test_config_checks_report_each_problem():
    network = build_network(constraint_axis=0)
    network.get_layer("out").kernel_regularizer = keras.regularizers.L2(1.0)
    problems = find_config_problems(compile_and_build(network, optimizers.AdamW(), "sparse_categorical_crossentropy"))
    expected = ["'conv' is on the wrong axis", "'out' is set but has no effect", "scales of norm", "from_logits=True"]
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


@pytest.mark.parametrize("wrapper", [lambda inner: inner, optimizers.LossScaleOptimizer], ids=["plain", "scaled"])
def test_config_checks_report_weight_decay_inside_a_multi_optimizer(wrapper):
    optimizer = wrapper(create_multi_optimizer(optimizers.AdamW(), optimizers.SGD()))
    (problem,) = find_config_problems(compile_and_build(build_network(), optimizer))
    assert "scales of norm" in problem


def test_config_checks_ignore_weight_decay_of_another_sub_optimizer():
    optimizer = create_multi_optimizer(optimizers.SGD(), optimizers.AdamW())
    assert find_config_problems(compile_and_build(build_network(), optimizer)) == []


def test_config_checks_ignore_weights_that_a_multi_optimizer_was_not_built_with():
    network = build_network()
    network.get_layer("norm").trainable = False
    compile_and_build(network, create_multi_optimizer(optimizers.AdamW(), optimizers.AdamW()))
    network.get_layer("norm").trainable = True
    assert find_config_problems(network) == []
