import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized
from keras import layers, losses
from scipy import special
from technique_helpers import compute_softmax_step

import kerasreg as kr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 4)).astype("float32")
LABELS = np.array([0, 1, 2, 2, 1, 0])
INITIAL_WEIGHTS = RNG.normal(size=(4, 3))


@pytest.mark.parametrize("has_softmax", [False, True])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_label_smoothing_step_matches_numpy(is_sparse, has_softmax):
    network = keras.Sequential(
        [build_linear_model(INITIAL_WEIGHTS), layers.Softmax() if has_softmax else layers.Identity()]
    )
    loss_class = losses.SparseCategoricalCrossentropy if is_sparse else losses.CategoricalCrossentropy
    model = compile_regularized(network, [kr.LabelSmoothing(0.3)], loss=loss_class(from_logits=not has_softmax))
    y = LABELS if is_sparse else np.eye(3)[LABELS]
    unsmoothed_loss = -special.log_softmax(X @ INITIAL_WEIGHTS, axis=1)[np.arange(6), LABELS].mean()
    assert model.test_on_batch(X, y) == pytest.approx(unsmoothed_loss, rel=1e-5)
    model.train_on_batch(X, y)
    expected = compute_softmax_step(INITIAL_WEIGHTS, X, 0.7 * np.eye(3)[LABELS] + 0.1)
    np.testing.assert_allclose(network.get_weights()[0], expected, atol=1e-5)


def test_binary_label_smoothing_matches_keras():
    y = (LABELS > 0).astype("int32")
    expected = losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.2)(y[:, None], X @ INITIAL_WEIGHTS[:, :1])
    loss = losses.BinaryCrossentropy(from_logits=True)
    model = compile_regularized(build_linear_model(INITIAL_WEIGHTS[:, :1]), [kr.LabelSmoothing(0.2)], loss=loss)
    assert model.train_on_batch(X, y) == pytest.approx(float(expected), rel=1e-5)


def test_label_smoothing_requires_a_cross_entropy_loss():
    with pytest.raises(kr.KerasregError, match="cross-entropy"):
        compile_regularized(build_linear_model(INITIAL_WEIGHTS), [kr.LabelSmoothing()]).fit(X, X[:, :3], verbose=0)
