"""The direction of a monitored value, and Prechelt's stopping criteria (1998) as functions of the error history."""

import itertools
import math
from collections.abc import Sequence

import keras

from kerasreg import _keras_compat as compat

DEFAULT_THRESHOLDS = {"GL": 5.0, "PQ": 1.0, "UP": 3.0}
_SCORE_MODULES = (keras.metrics.binary_accuracy.__module__, keras.metrics.pearson_correlation.__module__)


def infer_mode(monitor: str, model: keras.Model) -> str | None:
    """Return "min" or "max" from the metric, loss or penalty that `model` logs as `monitor`, or None if unknown.

    Keras builds compiled metrics and per-output losses in the first `fit` or `evaluate`, before `on_train_begin`.
    Until then, only the total loss and the penalties are known.
    """
    metrics = compat.get_logged_metrics(model)
    metric_name = monitor if monitor in metrics else monitor.removeprefix("val_")
    if metric_name == "loss" or metric_name in getattr(model, "penalty_names", ()):
        return "min"
    if (metric := metrics.get(metric_name)) is None:
        return None
    if mode := compat.get_declared_mode(metric):
        return mode
    # Keras declares no direction for confusion counts, for its metric functions, or for custom `Loss` objects.
    module_name = getattr(compat.get_wrapped_function(metric), "__module__", None)
    if isinstance(metric, keras.metrics.TruePositives | keras.metrics.TrueNegatives) or module_name in _SCORE_MODULES:
        return "max"
    is_error_count = isinstance(metric, keras.metrics.FalsePositives | keras.metrics.FalseNegatives)
    is_loss = module_name == keras.losses.huber.__module__ or compat.is_loss_metric(metric, model)
    return "min" if is_error_count or is_loss else None


def compute_generalization_loss(errors: Sequence[float]) -> float:
    """Return GL: the percentage by which the last validation error exceeds the minimum."""
    return 100 * _compute_relative_excess(errors[-1], min(errors))


def compute_progress_quotient(errors: Sequence[float], training_strip: Sequence[float]) -> float:
    """Return PQ: GL divided by the per mille by which the mean of `training_strip` exceeds its minimum."""
    training_progress = 1000 * _compute_relative_excess(sum(training_strip) / len(training_strip), min(training_strip))
    generalization_loss = compute_generalization_loss(errors)
    if training_progress > 0:
        return generalization_loss / training_progress
    return math.inf if generalization_loss > 0 else 0.0


def count_successive_increases(errors: Sequence[float], strip_length: int) -> int:
    """Return UP: the number of most recent strips over each of which the validation error increased."""
    strip_errors = errors[::-strip_length]
    increases = (end_error > start_error for end_error, start_error in itertools.pairwise(strip_errors))
    return sum(itertools.takewhile(bool, increases))


def _compute_relative_excess(value: float, minimum: float) -> float:
    if value == minimum:
        return 0.0
    return (value - minimum) / abs(minimum) if minimum else math.inf
