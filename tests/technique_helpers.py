"""Data and functions that several test modules in tests/techniques use."""

import numpy as np
from scipy.special import softmax

import kerasreg as kr
from kerasreg.core.mixed_inputs import LABELED

INITIAL_KERNEL = np.array([0.5, -0.2, 0.1, 1.0, -0.7])
# A batch of four similar pairs, in which no two pairs have an ID in common.
X1, X2 = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
PAIR_IDS = np.arange(8, dtype="int32").reshape(4, 2)


def compute_softmax_step(kernel, x, targets):
    """Return the kernel of a linear classifier after one SGD step on the cross-entropy, at a learning rate of 0.1."""
    return kernel - 0.1 * x.T @ (softmax(x @ kernel, axis=1) - targets) / len(x)


def set_weights_to_one(network):
    network.set_weights([np.ones_like(weight) for weight in network.get_weights()])
    return network


def compute_training_outputs(network, technique, x):
    """Return the outputs in training mode, after asserting that `technique` does not change inference."""
    model = kr.regularize(network, [technique])
    np.testing.assert_array_equal(model(x), network(x))
    return np.asarray(model(x, training=True))


def train_on_groups(model, y, **groups):
    """Return the logs of one step on the labeled inputs `X1` and the unlabeled `groups`."""
    return model.train_on_batch({LABELED: X1} | groups, y, return_dict=True)
