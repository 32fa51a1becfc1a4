"""Classification of one output as overfitting, underfitting or neither."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np

from kerasreg.diagnosis.predictions import SamplePredictions
from kerasreg.diagnosis.sampling import Arrays

OVERFITTING, UNDERFITTING, NEITHER = "overfitting", "underfitting", "neither"
# A significant gap exceeds this many standard errors, and these fractions of the validation and baseline scores.
_MIN_STANDARD_ERRORS, _MIN_VALIDATION_FRACTION, _MIN_BASELINE_FRACTION = 2.0, 0.2, 0.01
# A model underfits if its training loss exceeds this fraction of the constant baseline's.
_MAX_BASELINE_LOSS_RATIO = 0.9
# A model also underfits if a reference model's validation error is below this fraction of the training error.
_MAX_REFERENCE_ERROR_RATIO = 0.85
_MAX_REFERENCE_ROWS, _MAX_REFERENCE_COLUMNS = 2000, 1024


@dataclass(frozen=True)
class Finding:
    """The diagnosis of one output.

    Attributes:
        train: The predictions on the training sample.
        validation: The predictions on the validation sample.
        verdict: `"overfitting"`, `"underfitting"` or `"neither"`.
        evidence: Sentences that support the verdict.
    """

    train: SamplePredictions
    validation: SamplePredictions
    verdict: str
    evidence: list[str]

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """For `"train"` and `"validation"`: the `loss`, and `accuracy` and `calibration_error`, or `rmse`."""
        return {
            "train": compute_diagnostic_scores(self.train),
            "validation": compute_diagnostic_scores(self.validation),
        }


def compute_diagnostic_scores(predictions: SamplePredictions) -> dict[str, float]:
    """Return the scores of `predictions`, including the expected calibration error for classification."""
    scores = predictions.compute_scores()
    if predictions.is_classification:
        confidence, accuracy, counts = predictions.compute_calibration_curve()
        scores["calibration_error"] = float(np.average(np.abs(confidence - accuracy), weights=counts))
    return scores


def assess_fit(train: SamplePredictions, validation: SamplePredictions, inputs: tuple[Arrays, Arrays]) -> Finding:
    """Return the finding for one output. `inputs` are those of the training and the validation sample."""

    def format_error(errors: np.ndarray) -> str:
        return f"{errors.mean():.1%}" if train.is_classification else f"{errors.mean() ** 0.5:.4g}"

    def create_finding(verdict: str, conclusion: str) -> Finding:
        return Finding(train, validation, verdict, [*evidence, conclusion])

    baseline, metric = train.create_baseline(), "error" if train.is_classification else "root mean squared error"
    evidence = [
        f"The {metric} is {format_error(train.row_errors)} on training data, scored with noise disabled, and "
        f"{format_error(validation.row_errors)} on validation data. A constant prediction gives "
        f"{format_error(baseline.row_errors)}."
    ]
    if train.is_classification:
        evidence.append(
            f"The log loss is {train.losses.mean():.3g} in training and {validation.losses.mean():.3g} in validation."
        )
    if _classify_gap(validation, train, baseline, "row_errors") == "significant":
        evidence.append("The validation error is significantly lower: check the splits' sampling and preprocessing.")
    gaps = [_classify_gap(train, validation, baseline, attribute) for attribute in ("row_errors", "losses")]
    if "significant" in gaps:
        return create_finding(OVERFITTING, "That gap is large, and beyond sampling noise.")
    if "noise" in gaps:
        example_count = len(np.unique(validation.example_indices))
        evidence.append(f"That gap is within the sampling noise of {example_count:,} validation examples.")
    if train.losses.mean() > _MAX_BASELINE_LOSS_RATIO * baseline.losses.mean():
        return create_finding(UNDERFITTING, "Even the training loss is close to or above a constant prediction's.")
    for name, errors in _evaluate_reference_models(train, validation, inputs):
        differences = validation.row_errors - errors
        is_significant = differences.mean() > _MIN_STANDARD_ERRORS * validation.compute_standard_error(differences)
        if is_significant and errors.mean() < _MAX_REFERENCE_ERROR_RATIO * train.row_errors.mean():
            conclusion = f"{name} reaches {format_error(errors)} on validation data, below the model's training error."
            return create_finding(UNDERFITTING, conclusion)
    return create_finding(NEITHER, "There is no significant gap, and no simple model was found to be better.")


def _classify_gap(
    first: SamplePredictions, second: SamplePredictions, baseline: SamplePredictions, attribute: str
) -> Literal["small", "noise", "significant"]:
    """Classify the increase in the mean of `attribute`, "row_errors" or "losses", from `first` to `second`."""
    first_values, second_values, baseline_values = (getattr(split, attribute) for split in (first, second, baseline))
    gap = second_values.mean() - first_values.mean()
    if gap <= max(_MIN_VALIDATION_FRACTION * second_values.mean(), _MIN_BASELINE_FRACTION * baseline_values.mean()):
        return "small"
    gap_stderr = math.hypot(first.compute_standard_error(first_values), second.compute_standard_error(second_values))
    return "significant" if gap > _MIN_STANDARD_ERRORS * gap_stderr else "noise"


def _evaluate_reference_models(
    train: SamplePredictions, validation: SamplePredictions, inputs: tuple[Arrays, Arrays]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the names and validation errors of simple models, given numeric inputs and one target per example."""
    from sklearn import linear_model, neighbors

    arrays = keras.tree.flatten(inputs)
    has_one_target = all(len(np.unique(split.example_indices)) == len(split.targets) for split in (train, validation))
    if not has_one_target or len(train.targets) < 10 or any(array.dtype.kind not in "biuf" for array in arrays):
        return
    indices = np.random.default_rng(0).permutation(len(train.targets))[:_MAX_REFERENCE_ROWS]
    x_train, y_train = _flatten_features(inputs[0])[train.example_indices[indices]], train.targets[indices]
    x_validation = _flatten_features(inputs[1])[validation.example_indices]
    mean, stddev = x_train.mean(axis=0), x_train.std(axis=0 if arrays[0].ndim == 2 else None)
    x_train, x_validation = ((x - mean) / np.where(stddev > 0, stddev, 1) for x in (x_train, x_validation))
    ridge = linear_model.RidgeClassifier if train.is_classification else linear_model.Ridge
    knn = neighbors.KNeighborsClassifier if train.is_classification else neighbors.KNeighborsRegressor
    models = {"A linear model": ridge(len(y_train) / 100), "A 5-nearest-neighbors model": knn(weights="distance")}
    for name, model in models.items():
        y_pred, y_true = model.fit(x_train, y_train).predict(x_validation), validation.targets
        yield name, (y_pred != y_true).astype(float) if train.is_classification else (y_pred - y_true) ** 2


def _flatten_features(inputs: Arrays) -> np.ndarray:
    """Return one feature matrix, with evenly spaced columns of wide inputs."""
    matrices = [array.reshape(len(array), -1) for array in keras.tree.flatten(inputs)]
    matrices = [matrix[:, :: math.ceil(matrix.shape[1] / _MAX_REFERENCE_COLUMNS)] for matrix in matrices]
    return np.nan_to_num(np.hstack(matrices).astype(float))
