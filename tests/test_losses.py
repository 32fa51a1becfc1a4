"""The contrastive and ranking losses."""

import keras
import numpy as np
import pytest
from helpers import save_and_reload
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops
from scipy.spatial import distance as scipy_distance

import kerasreg as kr

SCIPY_DISTANCES = {"l1": scipy_distance.cityblock, "l2": scipy_distance.euclidean, "cosine": scipy_distance.cosine}


@given(st.integers(0, 99), st.sampled_from(list(SCIPY_DISTANCES)), st.booleans(), st.floats(0, 5))
def test_embedding_loss_equals_its_formula(seed, norm, squared, margin):
    rng = np.random.default_rng(seed)
    pairs, is_similar = rng.normal(size=(6, 2, 3)).astype("float32"), rng.integers(2, size=6)
    distances = np.array([SCIPY_DISTANCES[norm](*pair) for pair in pairs])
    expected = np.where(is_similar, distances, np.maximum(0, margin - distances)) ** (1 + squared)
    actual = kr.losses.Embedding(margin, norm, squared, reduction=None)(is_similar, pairs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("norm", SCIPY_DISTANCES)
def test_distance_per_unit_is_independent_of_the_width(norm):
    first, second = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
    distances = kr.losses.compute_distance(np.tile(first, 50), np.tile(second, 50), norm, per_unit=True)
    np.testing.assert_allclose(distances, kr.losses.compute_distance(first, second, norm, per_unit=True), rtol=1e-4)


@pytest.mark.parametrize("norm", SCIPY_DISTANCES)
@pytest.mark.parametrize("value", [0.0, 1.5])
@pytest.mark.parametrize("is_similar", [0, 1])
def test_u1_equal_embeddings_have_a_zero_gradient(norm, value, is_similar):
    gradient = ops.grad(lambda pairs: kr.losses.Embedding(norm=norm)([is_similar], pairs))(ops.full((1, 2, 3), value))
    np.testing.assert_array_equal(gradient, 0)


@given(st.integers(0, 99))
def test_ranking_loss_equals_the_mean_hinge(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.normal(size=(5, 4)).astype("float32"), rng.integers(4, size=5)
    expected = [
        np.maximum(0, 0.5 - row[label] + np.delete(row, label)).mean()
        for row, label in zip(scores, labels, strict=True)
    ]
    np.testing.assert_allclose(kr.losses.Ranking(0.5, reduction=None)(labels, scores), expected, atol=1e-5)


@pytest.mark.parametrize("loss", [kr.losses.Embedding(2, squared=True), kr.losses.TemporalCoherence(3)])
def test_embedding_loss_trains_and_reloads_in_a_plain_model(loss, tmp_path):
    pairs, is_similar = np.random.default_rng(0).normal(size=(16, 2, 3)), np.arange(16) % 2
    model = keras.Sequential([keras.Input((2, 3)), layers.Dense(4)])
    model.compile(keras.optimizers.SGD(0.02), loss, run_eagerly=True)
    first_loss, _, last_loss = (model.train_on_batch(pairs, is_similar) for _ in range(3))
    assert last_loss < first_loss
    assert save_and_reload(model, tmp_path).loss.get_config() == loss.get_config()


def test_embedding_loss_rejects_unstacked_predictions():
    with pytest.raises(kr.KerasregError, match="stack the two embeddings"):
        kr.losses.Embedding()([1], np.zeros((1, 8)))


def test_ranking_loss_rejects_a_single_candidate():
    with pytest.raises(kr.KerasregError, match="two or more"):
        kr.losses.Ranking()([0], np.zeros((1, 1)))
