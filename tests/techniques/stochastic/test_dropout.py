import keras
import numpy as np
import pytest
from helpers import build_passthrough_model
from keras import layers
from scipy import ndimage, stats
from technique_helpers import compute_training_outputs

import kerasreg as kr


def sample_dropout_mask(kind, shape, where="hidden", rate=0.3):
    return compute_training_outputs(
        build_passthrough_model(shape[1:]), kr.Dropout(rate, where, kind), np.ones(shape, "float32")
    )


@pytest.mark.parametrize("kind", ["bernoulli", "gaussian", "spatial", "block"])
@pytest.mark.parametrize("where", ["hidden", "input"])
def test_dropout_kinds_have_mean_one_and_equal_variance(kind, where):
    values = sample_dropout_mask(kind, (3000, 5, 5, 4), where)
    np.testing.assert_allclose(values.mean(axis=(0, 3)), 1, atol=0.03)
    assert values.var() == pytest.approx(0.3 / 0.7, abs=0.02)
    if kind == "gaussian":
        assert stats.kstest(values.ravel()[:5000], stats.norm(1, (0.3 / 0.7) ** 0.5).cdf).pvalue > 1e-3
    else:
        np.testing.assert_allclose(np.unique(values), [0, 1 / 0.7], rtol=1e-6)


def test_bernoulli_dropout_drops_values_independently():
    masks = sample_dropout_mask("bernoulli", (500, 8, 8, 2))
    np.testing.assert_allclose(np.corrcoef(masks.reshape(500, -1).T[:8]), np.eye(8), atol=0.16)


def test_spatial_dropout_drops_entire_channels():
    masks = sample_dropout_mask("spatial", (500, 8, 8, 2))
    assert (masks == masks[:, :1, :1]).all()
    assert (masks[..., 0] != masks[..., 1]).any()


def test_block_dropout_drops_squares():
    is_dropped = sample_dropout_mask("block", (500, 8, 8, 2)) == 0
    padded_mask = np.pad(is_dropped, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=True)
    np.testing.assert_array_equal(ndimage.binary_opening(padded_mask, np.ones((1, 3, 3, 1)))[:, 2:-2, 2:-2], is_dropped)


def test_dropout_has_a_separate_rate_and_mask_per_layer():
    network = keras.Sequential([keras.Input((100,)), *(layers.Identity(name=name) for name in ("a", "b", "out"))])
    model = kr.regularize(network, [kr.Dropout(0.2, where="a"), kr.Dropout(0.5, where="b")])
    assert np.mean(model(np.ones((200, 100)), training=True) != 0) == pytest.approx(0.8 * 0.5, abs=0.015)


def test_dropout_preserves_the_sequence_mask():
    tokens = keras.Input((4,), dtype="int32")
    x = layers.Embedding(3, 2, mask_zero=True, name="embedding")(tokens)
    network = keras.Model(tokens, layers.LSTM(2)(x))
    padded_tokens = np.array([[1, 2, 0, 0]])
    outputs = compute_training_outputs(network, kr.Dropout(1e-9, "embedding"), padded_tokens)
    np.testing.assert_allclose(outputs, network(padded_tokens), atol=1e-6)
