import keras
import numpy as np
import pytest
from keras import layers
from technique_helpers import compute_training_outputs

import kerasreg as kr


def build_residual_stack(add_branch):
    """Return a model of two blocks that add 1 and 10, so that the output identifies the dropped branches."""
    x = inputs = keras.Input((3,))
    for depth, constant in enumerate((1.0, 10.0), start=1):
        bias = keras.initializers.Constant(constant)
        x = add_branch(x, layers.Dense(3, kernel_initializer="zeros", bias_initializer=bias, name=f"branch{depth}")(x))
    return keras.Model(inputs, x)


@pytest.mark.parametrize("add_branch", [lambda x, branch: branch + x, lambda x, branch: layers.Add()([x, branch])])
def test_stochastic_depth_drops_branches_per_example_at_increasing_rates(add_branch):
    outputs = compute_training_outputs(
        build_residual_stack(add_branch), kr.StochasticDepth(0.5), np.zeros((4000, 3), "float32")
    )
    assert (outputs == outputs[:, :1]).all()
    values, counts = np.unique(outputs[:, 0], return_counts=True)
    np.testing.assert_allclose(values, [0, 1 / 0.75, 20, 20 + 1 / 0.75], rtol=1e-6)
    np.testing.assert_allclose(counts / 4000, [0.125, 0.375, 0.125, 0.375], atol=0.025)


def test_stochastic_depth_selects_branches_with_projection_shortcuts():
    network = kr.models.resnet((8, 8, 1), 2, filters=(2, 4), depth=1)
    assert kr.regularize(network, kr.StochasticDepth()).placements()["stochastic_depth"] == ["norm1b", "norm2b"]
    assert kr.regularize(network, kr.StochasticDepth(where="add2")).placements()["stochastic_depth"] == ["norm2b"]


def test_stochastic_depth_rejects_a_model_without_residual_branches():
    with pytest.raises(kr.KerasregError, match="no trainable residual branch"):
        kr.regularize(kr.models.mlp((2,), 2), kr.StochasticDepth())


def test_stochastic_depth_selects_named_branches_inside_a_custom_layer():
    class Block(layers.Layer):
        def build(self, input_shape):
            self.branch = layers.Dense(1, kernel_initializer="zeros", bias_initializer="ones", name="branch")
            self.branch.build(input_shape)

        def call(self, x):
            return x + self.branch(x)

    network = keras.Sequential([keras.Input((1,)), Block()])
    with pytest.raises(kr.KerasregError, match="select each branch's last layer"):
        kr.regularize(network, kr.StochasticDepth())
    technique = kr.StochasticDepth(0.5, where=network.layers[0].branch)
    assert set(np.ravel(compute_training_outputs(network, technique, np.ones((50, 1), "float32")))) == {1, 3}
