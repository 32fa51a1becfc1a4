"""Behavior that is common to the semi-supervised techniques."""

import keras
import numpy as np
import pytest
from helpers import build_small_resnet, compile_regularized, create_sparse_loss, make_images
from keras import layers
from technique_helpers import PAIR_IDS, X1, X2, train_on_groups

import kerasreg as kr
from kerasreg.core.mixed_inputs import LABELED

X, Y = make_images()


@pytest.mark.parametrize("make_technique", [kr.VAT, kr.Consistency, lambda: kr.NeighborEmbedding(layer="output")])
@pytest.mark.parametrize(
    ("activation", "loss", "y"),
    [
        ("softmax", "categorical_crossentropy", np.eye(3)[[0, 1, 2, 0]]),
        ("sigmoid", "binary_crossentropy", np.eye(3)[[0, 1, 2, 0]]),
        (None, "mse", X1),
        ("sigmoid", keras.losses.Dice(), np.eye(3)[[0, 1, 2, 0]]),
    ],
    ids=["one-hot", "binary", "regression", "dice"],
)
def test_penalty_is_positive_for_each_output_type(make_technique, activation, loss, y):
    model = compile_regularized(
        keras.Sequential([keras.Input((3,)), layers.Dense(3, activation)]), [make_technique()], loss=loss
    )
    logs = train_on_groups(model, y, unlabeled=X2, neighbors=(X1, X2, PAIR_IDS))
    assert logs[model.techniques[0].name] > 0
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize("make_technique", [kr.VAT, kr.Consistency, kr.TemporalCoherence])
def test_u5_auxiliary_passes_preserve_activity_losses_and_batch_statistics(make_technique):
    network_layers = [
        layers.Dense(1, None, False, "ones", activity_regularizer=keras.regularizers.L2(1.0)),
        layers.BatchNormalization(momentum=0.5),
    ]
    model = compile_regularized(keras.Sequential([keras.Input((2,)), *network_layers]), [make_technique()])
    ones, outliers = np.ones((4, 2), "float32"), np.full((4, 2), 100, "float32")
    logs = model.train_on_batch(
        {LABELED: ones, "unlabeled": outliers, "clips": (outliers, outliers, PAIR_IDS)}, np.ones(4), return_dict=True
    )
    assert (logs["network_losses"], float(network_layers[1].moving_mean[0])) == (4, 1)


@pytest.mark.parametrize(
    ("make_technique", "group"),
    [
        (kr.NeighborEmbedding, "neighbors"),
        (kr.TemporalCoherence, "clips"),
        (kr.WordRanking, "unlabeled"),
        (lambda: kr.Consistency(neighbors=0.5), "neighbors"),
    ],
)
def test_missing_group_error_names_the_mix_argument(make_technique, group):
    model = compile_regularized(build_small_resnet(), [make_technique()], loss=create_sparse_loss())
    for data in ((X, Y), (kr.data.mix(X, Y),)):
        with pytest.raises(kr.KerasregError, match=rf"needs `{group}`.*kr\.data\.mix\(x, y, "):
            model.fit(*data, verbose=0)


def test_subclassed_model_with_two_inputs_trains_on_neighbors():
    class TwoInputModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = layers.Dense(4, name="hidden"), layers.Dense(3)

        def call(self, x):
            return self.out(self.hidden(x["a"] + x["b"]))

    dataset = kr.data.mix({"a": X1, "b": X1}, Y[:4], {"a": X2, "b": X1}, neighbors=[(0, 5), (1, 7)])
    techniques = [kr.NeighborEmbedding(layer="hidden", head=2), kr.VAT(), kr.Consistency()]
    model = compile_regularized(TwoInputModel(), techniques, loss=create_sparse_loss())
    assert all(value[0] > 0 for value in model.fit(dataset, verbose=0).history.values())
