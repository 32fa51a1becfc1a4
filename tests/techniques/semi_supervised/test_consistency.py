import keras
import numpy as np
import pytest
from helpers import build_passthrough_model, compile_regularized, create_sparse_loss
from keras import layers
from scipy.special import rel_entr, softmax
from technique_helpers import PAIR_IDS, X1, X2, train_on_groups

import kerasreg as kr


def test_consistency_is_disagreement_plus_divergence_from_the_label_frequencies():
    model = compile_regularized(
        build_passthrough_model((3,)), [kr.Consistency(1.0, 0.0, 2.0, neighbors=1.0)], loss=create_sparse_loss()
    )
    first, second = softmax(X1, 1), softmax(X2, 1)
    imbalance = rel_entr((first + second).mean(axis=0) / 2, np.array([3, 2, 1]) / 6).sum()
    expected = -np.log((first * second).sum(axis=1)).mean() + 2 * imbalance
    logs = train_on_groups(model, np.array([0, 0, 1, -1]), neighbors=(X1, X2, PAIR_IDS))
    assert logs["consistency"] == pytest.approx(expected, rel=1e-5)


def test_consistency_views_have_independent_dropout_masks():
    network = keras.Sequential([keras.Input((2000,)), layers.Dropout(0.5)])
    ones = np.ones((2, 2000), "float32")
    logs = compile_regularized(network, [kr.Consistency(noise=0)]).train_on_batch(ones, ones, return_dict=True)
    assert logs["consistency"] == pytest.approx(2, rel=0.1)


def test_consistency_does_not_transform_the_images_of_a_regression_model():
    images = np.random.default_rng(0).integers(2, size=(4, 8, 8, 1)).astype("float32")
    network = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(4)])
    model = compile_regularized(network, [kr.Consistency(noise=0.0)])
    logs = model.train_on_batch(images, np.eye(4), return_dict=True)
    assert logs["consistency"] == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("run_eagerly", [True, False])
def test_consistency_uses_the_unlabeled_examples_when_neighbors_are_by_label(run_eagerly):
    technique = kr.Consistency(1.0, noise=1e-9, balance=0.0)
    techniques = [technique, kr.NeighborEmbedding(layer="output")]
    model = compile_regularized(
        build_passthrough_model((3,)), techniques, loss=create_sparse_loss(), run_eagerly=run_eagerly
    )
    batches = kr.data.mix(X1, np.array([0, 0, 1, 1]), unlabeled=X2, neighbors="labels", batch_size=4)
    expected = -np.log((softmax(X2, 1) ** 2).sum(axis=1)).mean()
    assert model.fit(batches, verbose=0).history["consistency"] == pytest.approx([expected], rel=1e-4)
