import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import create_sparse_loss
from keras import layers
from scipy.special import log_softmax

import kerasreg as kr

RNG = np.random.default_rng(0)
IS_TOKEN = np.arange(6) < RNG.integers(1, 7, (300, 1))
TOKENS, TAGS = RNG.integers(1, 20, (300, 6)) * IS_TOKEN, RNG.integers(0, 3, (300, 6))


def build_tagger(mask_zero, *hidden_layers):
    embedding = layers.Embedding(20, 8, "glorot_normal", mask_zero=mask_zero)
    return keras.Sequential([keras.Input((6,), dtype="int32"), embedding, *hidden_layers, layers.Dense(3)])


def assert_loss_is_over_tokens(model, data):
    model.compile("sgd", create_sparse_loss())
    log_probabilities = log_softmax(np.asarray(model(TOKENS), "float64"), axis=-1)
    expected = -np.take_along_axis(log_probabilities, TAGS[..., None], -1)[IS_TOKEN].mean()
    assert kr.diagnose(model, data, data).findings[""].scores["train"]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("is_regularized", [False, True])
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_diagnose_excludes_padded_timesteps(is_recurrent, is_regularized):
    model = build_tagger(True, layers.GRU(4, return_sequences=True) if is_recurrent else layers.Dense(4))
    assert_loss_is_over_tokens(kr.regularize(model, [kr.L2()]) if is_regularized else model, (TOKENS, TAGS))


@pytest.mark.parametrize("is_dataset", [False, True])
def test_diagnose_excludes_targets_with_zero_weight(is_dataset):
    data = TOKENS, TAGS, IS_TOKEN.astype("float32")
    assert_loss_is_over_tokens(
        build_tagger(False), tf.data.Dataset.from_tensor_slices(data).batch(64) if is_dataset else data
    )
