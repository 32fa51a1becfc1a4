"""Predicting from raw input files with a checkpoint."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kerasreg.data import TaskSpec, model_inputs
from kerasreg.inference import scoring
from kerasreg.zoo.checkpoints import create_data_spec, load_model
from kerasreg_base.checkpoints import Checkpoint

type Columns = dict[str, Sequence[object] | np.ndarray]


def predict_files(checkpoint: Checkpoint, paths: Sequence[Path]) -> Iterator[dict[str, object]]:
    """Yield a row of identifiers and predictions for every image, array entry, table row or word."""
    model = load_model(checkpoint)
    spec = create_data_spec(checkpoint, model)
    for identifiers, x in model_inputs.read_input_batches(paths, spec):
        columns: Columns = dict(identifiers)
        outputs = scoring.predict_by_task(model, x)
        for task, task_spec in spec.task_specs.items():
            prefix = f"{task_spec.target_name}_" if task else ""
            predictions = _decode_outputs(outputs[task].reshape(len(x), -1), task_spec)
            columns |= {prefix + name: values for name, values in predictions.items()}
        yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _decode_outputs(outputs: np.ndarray, spec: TaskSpec) -> Columns:
    if not spec.is_classification:
        column_names = ["prediction", *(f"prediction_{number}" for number in range(2, outputs.shape[1] + 1))]
        return dict(zip(column_names, outputs.astype("float32").T, strict=True))
    probabilities = np.exp(scoring.compute_log_probabilities(outputs))
    return {
        "prediction": [spec.class_names[index] for index in probabilities.argmax(axis=1)],
        "probability": probabilities.max(axis=1).round(6),
    }
