"""Conversion of any model's outputs and targets to class probabilities or regression values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np
from keras import losses, ops
from scipy import special

from kerasreg import _keras_compat as compat
from kerasreg.core import heads
from kerasreg.diagnosis.output_masks import compute_output_masks
from kerasreg.diagnosis.sampling import Arrays
from kerasreg.graph.traversal import is_builtin
from kerasreg.inference.scoring import Predictions
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError

_HINGE_KINDS = {losses.hinge: "binary", losses.squared_hinge: "binary", losses.categorical_hinge: "categorical"}
_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class SamplePredictions(Predictions):
    """The predictions of one output on a `Sample`.

    Attributes:
        example_indices: For each row, the index of its example in the sample. A sequence or an image has many rows.
        column_indices: For each row, the index of its column in a multi-label or regression output.
    """

    example_indices: np.ndarray
    column_indices: np.ndarray

    def create_baseline(self) -> Self:
        """Return the predictions of a constant model: the class frequencies or the mean of each column."""
        targets = np.eye(self.values.shape[1])[self.targets] if self.is_classification else self.targets[:, None]
        sums = np.zeros((self.column_indices.max() + 1, targets.shape[1]))
        np.add.at(sums, self.column_indices, targets)
        means = sums / np.maximum(np.bincount(self.column_indices), 1)[:, None]
        return replace(self, values=means[self.column_indices])

    def compute_standard_error(self, row_values: np.ndarray) -> float:
        """Return the standard error of the mean of `row_values`, clustered by example."""
        residuals = np.bincount(self.example_indices, row_values - row_values.mean())
        return float(np.sqrt(np.sum(residuals**2)) / len(row_values))

    def compute_calibration_curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean confidence, the accuracy and the row count of each non-empty confidence bin."""
        confidence = self.values.max(axis=1)
        bins = np.minimum((confidence * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        return np.bincount(bins, confidence) / counts, np.bincount(bins, 1 - self.row_errors) / counts, counts


def collect_predictions(
    model: keras.Model, x: Arrays, y: Arrays, split: str, sample_weight: Arrays | None = None
) -> dict[str, SamplePredictions]:
    """Return the predictions of each output that has targets, by name or under `""`. Errors name `split`."""
    outputs = lazy_arrays.predict_in_batches(model, x)
    flat_outputs, targets = keras.tree.flatten_with_path(outputs), heads.align_with_outputs(y, outputs, model, split)
    compiled_heads = heads.create_heads(model, outputs, targets) if getattr(model, "loss", None) else []
    heads_by_index = {head.index: head for head in compiled_heads}
    output_names = ["_".join(map(str, path)) for path, _ in flat_outputs]
    if not isinstance(outputs, dict) and len(output_names) > 1:
        output_names = getattr(model, "output_names", output_names)
    masks = compute_output_masks(model, x, outputs)
    weights = heads.align_with_outputs(sample_weight, outputs, model, "sample_weight")
    predictions = {
        output_names[index]: _flatten_rows(
            np.asarray(output, "float64"),
            np.asarray(target),
            [masks[index], weights[index]],
            heads_by_index.get(index),
            split,
        )
        for index, ((_, output), target) in enumerate(zip(flat_outputs, targets, strict=True))
        if target is not None
    }
    return {name: rows for name, rows in predictions.items() if len(rows.targets)}


def _flatten_rows(
    output: np.ndarray, target: np.ndarray, factors: Sequence[np.ndarray | None], head: heads.Head | None, split: str
) -> SamplePredictions:
    """Return one row for each target that is not missing, and for which no mask or weight in `factors` is zero."""
    if not np.isfinite(output).all():
        raise KerasregError(f"The model's predictions on `{split}` must be finite. Received: NaN or infinity")
    if target.dtype.kind not in "biuf":
        raise KerasregError(f"The targets of `{split}` must be numeric. Received: dtype={target.dtype}")
    output, target = output[:, None] if output.ndim == 1 else output, target.astype("float64")
    width, kind = output.shape[-1], _infer_kind(output, target, head)
    if target.size != (output.size // width if kind == "sparse" else output.size):
        raise KerasregError(
            f"The targets of `{split}` must match outputs of shape {output.shape}. Received: shape={target.shape}"
        )
    is_probability = output.min() >= 0 and output.max() <= 1
    if kind in ("sparse", "categorical"):
        values = output.reshape(-1, width)
        if not (is_probability and np.allclose(values.sum(axis=1), 1, atol=0.02)):
            values = special.softmax(values, axis=1)
        labels = target.reshape(len(values), -1)
        targets = labels[:, 0] if kind == "sparse" else np.where(labels.sum(axis=1) > 0, labels.argmax(axis=1), np.nan)
        column_indices = np.zeros(len(values), int)
    else:
        values, targets = output.reshape(-1, 1), target.ravel()
        column_indices = np.arange(len(values)) % width
        if kind == "binary":
            values = values if is_probability else special.expit(values)
            values, targets = np.hstack([1 - values, values]), np.rint(np.maximum(targets, 0))
    ignored_class = head.ignored_class if head else None
    mask = ops.convert_to_numpy(heads.compute_target_mask(targets, kind == "sparse", ignored_class))
    for factor in (factor for factor in factors if factor is not None):
        # A factor spans the leading axes of the output, and applies to all rows under them.
        mask = mask & np.repeat(factor.ravel() != 0, len(mask) // factor.size)
    targets = targets[mask] if kind == "other" else targets[mask].astype(int)
    if kind != "other" and len(targets) and not 0 <= targets.min() <= targets.max() < values.shape[1]:
        raise KerasregError(
            f"The labels of `{split}` must be in [0, {values.shape[1]}). "
            f"Received: labels from {targets.min()} to {targets.max()}"
        )
    example_indices = np.arange(len(values)) // (len(values) // len(output))
    return SamplePredictions(values[mask], targets, example_indices[mask], column_indices[mask])


def _infer_kind(output: np.ndarray, target: np.ndarray, head: heads.Head | None) -> str:
    """Return the `heads.Kind` of an output, from its compiled loss if that is built in and otherwise from `target`."""
    loss_function = head and compat.get_wrapped_function(head.loss)
    if head and (head.kind != "other" or is_builtin(head.loss if loss_function is None else loss_function)):
        return _HINGE_KINDS.get(loss_function, head.kind)
    if target.size != output.size:
        return "sparse"
    if not np.isin(target[~np.isnan(target)], (0, 1)).all():
        return "other"
    return "categorical" if output.shape[-1] > 1 and (np.nansum(target, axis=-1) == 1).all() else "binary"
