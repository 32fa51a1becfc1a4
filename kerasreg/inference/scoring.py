"""Losses and metrics of a trained model's predictions, computed with NumPy."""

import functools
from dataclasses import dataclass, field

import keras
import numpy as np

from kerasreg._backend import Nest
from kerasreg.data.dataset import ClassNames, Split
from kerasreg.data.targets import compute_labeled_mask, to_task_dict
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError

_MIN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Predictions:
    """The predictions of one output and their targets, with one row for each target.

    Attributes:
        values: Class probabilities of shape `(rows, classes)`, or regression outputs of shape `(rows, 1)`.
        targets: Class indices or regression targets of shape `(rows,)`.
        is_log: Whether `values` are log probabilities. Otherwise the loss clips probabilities at 1e-7, as Keras does.
    """

    values: np.ndarray
    targets: np.ndarray
    is_log: bool = field(default=False, kw_only=True)

    @property
    def is_classification(self) -> bool:
        return self.is_log or self.values.shape[1] > 1

    @functools.cached_property
    def losses(self) -> np.ndarray:
        """The log loss or the squared error of each row."""
        if not self.is_classification:
            return (self.values[:, 0] - self.targets) ** 2
        likelihoods = self.values[np.arange(len(self.targets)), self.targets]
        return -likelihoods if self.is_log else -np.log(np.maximum(likelihoods, _MIN_PROBABILITY))

    @functools.cached_property
    def row_errors(self) -> np.ndarray:
        """The zero-one loss or the squared error of each row."""
        return (self.values.argmax(axis=1) != self.targets).astype(float) if self.is_classification else self.losses

    def compute_scores(self) -> dict[str, float]:
        """Return the mean `loss`, and the `accuracy` for classification or the `rmse` for regression."""
        loss = float(self.losses.mean())
        if self.is_classification:
            return {"loss": loss, "accuracy": float(np.mean(self.row_errors == 0))}
        return {"loss": loss, "rmse": loss**0.5}


def predict_by_task(model: keras.Model, x: Nest) -> dict[str, np.ndarray]:
    """Return the float64 outputs of `model` by task name."""
    outputs = to_task_dict(lazy_arrays.predict_in_batches(model, x))
    return {task: output.astype("float64") for task, output in outputs.items()}


def compute_log_probabilities(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def compute_scores(model: keras.Model, split: Split, class_names: ClassNames) -> dict[str, float]:
    """Return the scores of a model that outputs logits or regression values, ignoring missing targets.

    With several tasks, each key is prefixed with the task's name, as in Keras's logs.
    """
    outputs, task_class_names = predict_by_task(model, split[0]), to_task_dict(class_names)
    return {
        f"{task}_{metric}" if task else metric: value
        for task, y in to_task_dict(split[1]).items()
        for metric, value in _compute_task_scores(outputs[task], y, task_class_names[task]).items()
    }


def _compute_task_scores(outputs: np.ndarray, y: np.ndarray, class_names: list[str]) -> dict[str, float]:
    if y.size != (len(outputs) if class_names else outputs.size):
        raise KerasregError(
            f"The targets must match the model's outputs of shape {outputs.shape}. Received: targets of shape {y.shape}"
        )
    mask = compute_labeled_mask(y, class_names)
    if not mask.any():
        return {}
    values = compute_log_probabilities(outputs[mask]) if class_names else outputs.reshape(y.shape)[mask][:, None]
    return Predictions(values, y[mask], is_log=bool(class_names)).compute_scores()
