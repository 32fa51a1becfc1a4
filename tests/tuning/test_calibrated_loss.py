import numpy as np
import pytest
from helpers import build_identity_model, compile_regularized, create_sparse_loss
from scipy import optimize, special

from kerasreg.tuning.calibrated_loss import CalibratedLoss


def test_calibrated_loss_is_the_log_loss_at_the_best_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 3)).astype("float32")
    y = (2 * logits + rng.gumbel(size=(200, 3))).argmax(axis=1)
    model = compile_regularized(build_identity_model((3,)), [], loss=create_sparse_loss())
    (head,) = model.runner.create_batch((logits, y)).heads

    def compute_log_loss(scale):
        return -special.log_softmax(scale * logits, axis=1)[np.arange(200), y].mean()

    expected = optimize.minimize_scalar(compute_log_loss).fun
    assert float(CalibratedLoss(head)(y, logits)) == pytest.approx(expected, rel=0.01)
