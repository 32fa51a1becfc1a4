"""The `kr.diagnose` function."""

from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg.core.technique import Technique
from kerasreg.diagnosis import evidence, weights
from kerasreg.diagnosis.config_checks import find_config_problems
from kerasreg.diagnosis.predictions import SamplePredictions, collect_predictions
from kerasreg.diagnosis.result import Diagnosis, Mistake
from kerasreg.diagnosis.sampling import Arrays, Sample, draw_sample
from kerasreg.diagnosis.suggestions import suggest_changes
from kerasreg.diagnosis.verdict import NEITHER, OVERFITTING, UNDERFITTING, assess_fit
from kerasreg.graph.traversal import list_layers
from kerasreg_base.errors import KerasregError

_MAX_MISTAKES = 12


def diagnose(
    model: keras.Model,
    train: object,
    validation: object,
    history: keras.callbacks.History | Mapping[str, Sequence[float]] | None = None,
    class_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    best_epoch: int | None = None,
    trained_with: Sequence[str] = (),
) -> Diagnosis:
    """Determine whether a trained Keras model overfits or underfits, without changing it.

    Args:
        model: Any Keras model. Whether an output is classification or regression is inferred from the compiled
            loss, or otherwise from the targets. A KerasHub task with a preprocessor takes raw inputs.
        train: The training data, as `(x, y)` or a batched dataset. At most 5,000 examples are scored.
        validation: The validation data, in the same forms and with the same limit.
        history: The return value of `fit`, or its `history` dict. Defaults to `model.history`.
        class_names: The class names for the report. For several outputs, a dict by output name.
        best_epoch: The epoch to mark in the learning curves, counted from 1. Defaults to that of the lowest
            `val_loss`.
        trained_with: The class names of the techniques that a plain network was trained with, and
            `"EarlyStopping"` if it was used. They are not suggested again.

    Returns:
        A `Diagnosis` with the verdict, the evidence and suggestions.

    Raises:
        KerasregError: If the targets do not match the model's outputs, or if a prediction is not finite.

    Example:
        >>> import numpy as np
        >>> data = np.zeros((20, 3)), np.arange(20) % 2
        >>> kr.diagnose(kr.models.mlp((3,), 2, hidden=()), data, data).verdict
        'underfitting'
    """
    if not isinstance(model, keras.Model):
        raise KerasregError(f"`model` must be a `keras.Model`. Received: an object of type {type(model).__name__}")
    train_sample, validation_sample = draw_sample(train, "train"), draw_sample(validation, "validation")
    train_predictions, validation_predictions = (
        collect_predictions(model, sample.x, sample.y, split, sample.sample_weight)
        for sample, split in ((train_sample, "train"), (validation_sample, "validation"))
    )
    inputs = train_sample.x, validation_sample.x
    findings = {
        task: assess_fit(predictions, validation_predictions[task], inputs)
        for task, predictions in train_predictions.items()
        if task in validation_predictions
    }
    if not findings:
        raise KerasregError("At least one output must have targets in both `train` and `validation`. Received: none")
    verdict = min((finding.verdict for finding in findings.values()), key=(OVERFITTING, UNDERFITTING, NEITHER).index)
    sentences = [f"{task} ({finding.verdict}): {' '.join(finding.evidence)}" for task, finding in findings.items()]
    if "" in findings:
        sentences = findings[""].evidence
    if not isinstance(class_names, Mapping):
        class_names = dict.fromkeys(findings, class_names) if class_names is not None and len(findings) == 1 else {}
    logs = _convert_history(getattr(model, "history", None) if history is None else history)
    network, images = compat.get_network(model), _find_images(validation_sample.x)
    regularizers = [layer for layer in list_layers(model) if isinstance(layer, Technique | keras.layers.Dropout)]
    return Diagnosis(
        name=network.name,
        verdict=verdict,
        evidence=[*sentences, *evidence.describe_overlap(*inputs), *evidence.describe_trend(logs)],
        suggestions=suggest_changes(
            verdict,
            technique_names={*trained_with, *(type(layer).__name__ for layer in regularizers)},
            has_images=images is not None,
            is_classification=any(finding.train.is_classification for finding in findings.values()),
            has_loss_risen=evidence.has_validation_loss_risen(logs),
        ),
        traps=find_config_problems(model),
        findings=findings,
        mistakes={
            task: list(_find_mistakes(finding.validation, validation_sample, class_names.get(task), images))
            for task, finding in findings.items()
        },
        kernels=list(weights.summarize_kernels(network)),
        filters=None if images is None else weights.get_first_layer_filters(network, images.shape[1:]),
        history=logs,
        best_epoch=_find_best_epoch(logs) if best_epoch is None else best_epoch,
    )


def _convert_history(history: keras.callbacks.History | Mapping[str, Sequence[float]] | None) -> dict[str, list[float]]:
    """Return the scalar metrics of `history`."""
    logs = getattr(history, "history", history) or {}
    return {name: list(map(float, values)) for name, values in logs.items() if np.ndim(values) == 1}


def _find_best_epoch(logs: dict[str, list[float]]) -> int | None:
    if not np.isfinite(losses := logs.get("val_loss", [])).any():
        return None
    validation_freq = len(logs.get("loss", [])) // len(losses) or 1
    return (int(np.nanargmin(losses)) + 1) * validation_freq


def _find_images(inputs: Arrays) -> np.ndarray | None:
    """Return the first image input, with a channel axis. A rank-3 input qualifies only if height equals width."""
    for array in keras.tree.flatten(inputs):
        if array.dtype.kind in "buf" and array.ndim == 4 and array.shape[-1] <= 4:
            return array
        if array.dtype.kind in "buf" and array.ndim == 3 and array.shape[1] == array.shape[2]:
            return array[..., None]
    return None


def _find_mistakes(
    predictions: SamplePredictions,
    sample: Sample,
    class_names: Sequence[str] | None,
    images: np.ndarray | None,
) -> Iterator[Mistake]:
    """Yield the incorrect predictions with the highest losses, at most one per example."""
    class_count = predictions.values.shape[1]
    labels = class_names if class_names is not None and len(class_names) == class_count else range(class_count)
    rows = np.argsort(-predictions.losses, kind="stable")
    rows = rows[predictions.row_errors[rows] > 0]
    rows = rows[np.sort(np.unique(predictions.example_indices[rows], return_index=True)[1])]
    for row in rows[:_MAX_MISTAKES]:
        values, target, index = predictions.values[row], predictions.targets[row], predictions.example_indices[row]
        row_index, image = int(sample.row_indices[index]), None if images is None else images[index]
        if predictions.is_classification:
            yield Mistake(row_index, str(labels[target]), str(labels[values.argmax()]), values.max(), image)
        else:
            yield Mistake(row_index, f"{target:.5g}", f"{values[0]:.5g}", None, image)
