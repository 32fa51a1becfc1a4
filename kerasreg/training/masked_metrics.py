"""Updating compiled metrics, with missing targets and padding excluded."""

import keras
from keras import metrics, ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.heads import COLUMN_MEAN_LOSSES
from kerasreg.core.loss_masks import apply_sample_weights, compute_loss_mask, compute_target_mask
from kerasreg.graph.traversal import is_builtin

# Besides wrappers of the losses in `COLUMN_MEAN_LOSSES`, these metrics average over a row's columns.
_COLUMN_MEAN_METRICS = (
    metrics.Accuracy,
    metrics.BinaryAccuracy,
    metrics.BinaryCrossentropy,
    metrics.Hinge,
    metrics.LogCoshError,
    metrics.MeanAbsoluteError,
    metrics.MeanAbsolutePercentageError,
    metrics.MeanSquaredError,
    metrics.MeanSquaredLogarithmicError,
    metrics.Poisson,
    metrics.RootMeanSquaredError,
    metrics.SquaredHinge,
)
# These metrics accumulate a confusion matrix, and accept a weight for each element.
_CONFUSION_METRICS = (
    metrics.AUC,
    metrics.BinaryIoU,
    metrics.FalseNegatives,
    metrics.FalsePositives,
    metrics.Precision,
    metrics.PrecisionAtRecall,
    metrics.Recall,
    metrics.RecallAtPrecision,
    metrics.SensitivityAtSpecificity,
    metrics.SpecificityAtSensitivity,
    metrics.TrueNegatives,
    metrics.TruePositives,
)


def update_metric(
    metric: keras.Metric, target: Tensor, prediction: Tensor, sample_weight: Tensor, is_sparse: bool
) -> None:
    """Update `metric` with weight zero on the missing targets."""
    target = ops.convert_to_tensor(target)
    if not is_sparse and not keras.backend.is_float_dtype(target.dtype):
        metric.update_state(target, prediction, sample_weight=sample_weight)
        return
    target_mask = compute_target_mask(target, is_sparse)
    target = ops.where(target_mask, target, ops.zeros_like(target))
    padding_mask = compat.get_mask(prediction)
    rank = max(len(prediction.shape) - 1, 1)
    if tuple(target.shape[1:]) == tuple(prediction.shape[1:]):
        if isinstance(metric, _CONFUSION_METRICS):
            rank = len(target.shape)
        elif type(metric) in _COLUMN_MEAN_METRICS or (
            is_builtin(metric) and compat.get_wrapped_function(metric) in COLUMN_MEAN_LOSSES
        ):
            rank = len(target.shape)
            target, prediction = ops.expand_dims(target, -1), compat.expand_prediction(prediction)
    loss_mask = compute_loss_mask(target_mask, rank, [padding_mask])
    if sample_weight is None:
        metric.update_state(target, prediction, ops.cast(loss_mask, metric.dtype))
    else:
        metric.update_state(target, prediction, apply_sample_weights(loss_mask, sample_weight))
