import numpy as np
import pytest
from helpers import build_identity_model
from scipy.special import softmax
from sklearn import metrics

import kerasreg as kr
from kerasreg.inference.scoring import Predictions, compute_scores

OUTPUTS = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")


def test_compute_scores_ignores_missing_labels():
    labels = np.r_[-1, np.arange(19) % 3]
    expected = {
        "loss": metrics.log_loss(labels[1:], softmax(OUTPUTS[1:].astype(float), axis=1)),
        "accuracy": metrics.accuracy_score(labels[1:], OUTPUTS[1:].argmax(axis=1)),
    }
    assert compute_scores(build_identity_model((3,)), (OUTPUTS, labels), list("abc")) == pytest.approx(expected)


def test_compute_scores_ignores_missing_regression_targets():
    targets = np.where(OUTPUTS > 0, np.nan, OUTPUTS + 2)
    assert compute_scores(build_identity_model((3,)), (OUTPUTS, targets), []) == pytest.approx({"loss": 4, "rmse": 2})


def test_compute_scores_rejects_targets_of_another_shape():
    with pytest.raises(kr.KerasregError, match=r"shape \(20, 2\)"):
        compute_scores(build_identity_model((3,)), (OUTPUTS, OUTPUTS[:, :2]), [])


def test_predictions_clip_probabilities_but_not_log_probabilities():
    log_probabilities, labels = np.array([[0.0, -50.0]]), np.array([1])
    assert Predictions(log_probabilities, labels, is_log=True).losses == [50]
    assert Predictions(np.exp(log_probabilities), labels).losses == [-np.log(1e-7)]
