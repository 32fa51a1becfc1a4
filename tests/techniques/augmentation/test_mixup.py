import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, create_sparse_loss
from keras import layers
from scipy import stats
from technique_helpers import compute_softmax_step

import kerasreg as kr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 4)).astype("float32")
LABELS = np.array([0, 1, 2, 2, 1, 0])
INITIAL_WEIGHTS = RNG.normal(size=(4, 3))


class BatchRecorder(kr.Technique):
    """A technique that records the last batch, after the transforms of the techniques before it."""

    def transform_batch(self, batch, step, seed):
        self.get_batch = lambda: batch
        return batch


def apply_mixup(technique, x):
    """Return the mixed inputs, the permutation and the mixing fractions of one training step."""
    network = keras.Sequential([keras.Input(x.shape[1:]), layers.Flatten()])
    model = compile_regularized(network, [technique, BatchRecorder()])
    model.train_on_batch(x, x.reshape(len(x), -1))
    batch = model.techniques[1].get_batch()
    return np.asarray(batch.inputs[0]), np.asarray(batch.mixup.permutation), np.asarray(batch.mixup.fraction)


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mixup_fractions_follow_the_beta_distribution(alpha):
    x = np.random.default_rng(1).normal(size=(4000, 2)).astype("float32")
    inputs, permutation, fraction = apply_mixup(kr.Mixup(alpha), x)
    np.testing.assert_allclose(inputs, fraction[:, None] * x + (1 - fraction[:, None]) * x[permutation], atol=1e-6)
    assert sorted(permutation) == list(range(4000))
    thresholds = np.array([0.55, 0.7, 0.9, 0.99])
    np.testing.assert_allclose(
        (fraction[:, None] < thresholds).mean(axis=0), 2 * stats.beta.cdf(thresholds, alpha, alpha) - 1, atol=0.025
    )


def test_cutmix_box_area_equals_the_mixing_fraction():
    x = np.arange(300, dtype="float32")[:, None, None, None] * np.ones((20, 20, 1), "float32")
    inputs, permutation, fraction = apply_mixup(kr.Mixup(1.0, cutmix=True), x)
    assert ((inputs == x) | (inputs == x[permutation])).all()
    is_mixed = permutation != np.arange(300)
    np.testing.assert_allclose((inputs == x).mean(axis=(1, 2, 3))[is_mixed], fraction[is_mixed], atol=1e-6)
    assert fraction.mean() == pytest.approx(0.75, abs=0.03)


def test_mixup_step_on_integer_labels_matches_the_step_on_mixed_one_hot_labels():
    """With one-hot inputs, the mixed inputs are the mixing matrix."""
    recorded_inputs = []
    recorder = layers.Lambda(lambda x: recorded_inputs.append(x) or x, output_shape=(4,))
    network = keras.Sequential([keras.Input((4,)), recorder, build_linear_model(INITIAL_WEIGHTS)])
    compile_regularized(network, [kr.Mixup(2.0)], loss=create_sparse_loss()).train_on_batch(np.eye(4), LABELS[:4])
    mixing_matrix = np.asarray(recorded_inputs[-1])
    assert (mixing_matrix != np.eye(4)).any()
    expected = compute_softmax_step(INITIAL_WEIGHTS, mixing_matrix, mixing_matrix @ np.eye(3)[LABELS[:4]])
    np.testing.assert_allclose(network.get_weights()[0], expected, atol=1e-6)


def test_cutmix_requires_images():
    with pytest.raises(kr.KerasregError, match="requires images"):
        compile_regularized(build_linear_model(INITIAL_WEIGHTS), [kr.Mixup(cutmix=True)]).fit(X, X[:, :3], verbose=0)


def test_mixup_rejects_token_ids():
    network = keras.Sequential([keras.Input((1,)), layers.Embedding(3, 1), layers.Flatten()])
    with pytest.raises(kr.KerasregError, match="ids"):
        compile_regularized(network, [kr.Mixup()]).fit(LABELS[:, None], LABELS, verbose=0)
