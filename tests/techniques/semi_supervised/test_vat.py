import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, create_sparse_loss
from scipy.special import rel_entr, softmax

import kerasreg as kr
from kerasreg.core.mixed_inputs import LABELED


def test_vat_finds_the_adversarial_direction_of_a_linear_model():
    """With two classes only one direction changes the prediction. The perturbation may have either sign."""
    x = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]], "float32")
    model = compile_regularized(build_linear_model([[0.0, 3], [0, 4]]), [kr.VAT(0.1)], loss=create_sparse_loss())
    penalty = model.train_on_batch({LABELED: x, "unlabeled": x}, np.zeros(4), return_dict=True)["vat"]
    logits, shift = np.stack([np.zeros(4), x @ [3, 4]], axis=1), np.array([0, 5 * 0.1 * 2**0.5])
    divergences = [rel_entr(softmax(logits, 1), softmax(logits + sign * shift, 1)).sum(axis=1) for sign in (1, -1)]
    assert np.min(divergences, axis=0).mean() - 1e-6 <= penalty <= np.max(divergences, axis=0).mean() + 1e-6


def test_vat_on_regression_is_the_squared_difference():
    x = np.array([[1, 1], [-1, -1]], "float32")
    model = compile_regularized(build_linear_model([3.0, 4]), [kr.VAT(0.1)])
    assert model.train_on_batch(x, np.zeros(2), return_dict=True)["vat"] == pytest.approx((5 * 0.1) ** 2 * 2, rel=1e-4)
