"""A classification metric that is smooth like the log loss and, like accuracy, insensitive to calibration."""

import keras
import numpy as np
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.core.heads import Head, match_rank

_INVERSE_TEMPERATURES = np.geomspace(0.2, 5, 17, dtype="float32")


class CalibratedLoss(keras.metrics.Metric):
    """The minimum of the log loss over a grid of temperatures.

    Label smoothing and noise make a model underconfident, which the plain log loss penalizes.
    """

    NAME = "calibrated_loss"

    def __init__(self, head: Head) -> None:
        super().__init__(name=self.NAME, dtype="float32")
        self._head = head
        self._totals = self.add_variable(_INVERSE_TEMPERATURES.shape, "zeros", name="totals")
        self._count = self.add_variable((), "zeros", name="count")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        log_probs, targets = self._head.compute_log_probabilities(y_pred), ops.cast(y_true, "float32")
        assert log_probs is not None
        if self._head.kind != "categorical":
            targets = ops.reshape(targets, ops.shape(log_probs)[:-1])
        if self._head.kind == "sparse":
            targets = ops.one_hot(ops.cast(targets, "int32"), log_probs.shape[-1], dtype="float32")
        elif self._head.kind == "binary":
            targets = ops.stack([1 - targets, targets], axis=-1)
        weights = ops.ones_like(log_probs[..., 0])
        if sample_weight is not None:
            weights *= match_rank(ops.cast(sample_weight, "float32"), len(weights.shape))
        scaled_log_probs = ops.log_softmax(ops.expand_dims(log_probs, -2) * _INVERSE_TEMPERATURES[:, None])
        losses = -ops.sum(scaled_log_probs * ops.expand_dims(targets, -2), axis=-1) * ops.expand_dims(weights, -1)
        self._totals.assign_add(ops.sum(ops.reshape(losses, (-1, len(_INVERSE_TEMPERATURES))), axis=0))
        self._count.assign_add(ops.sum(weights))

    def result(self) -> Tensor:
        return ops.divide_no_nan(ops.min(self._totals), self._count)
