"""Exporting a checkpoint as SavedModel and LiteRT files, and verifying their predictions."""

import contextlib
import io
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from kerasreg._backend import backend
from kerasreg.data.specs import MAX_PIXEL_VALUE, InputSpec
from kerasreg.data.targets import to_task_dict
from kerasreg.zoo.checkpoints import create_data_spec, load_model
from kerasreg_base import files
from kerasreg_base.checkpoints import Checkpoint
from kerasreg_base.errors import KerasregError, format_names

FILE_NAMES = {"savedmodel": "saved_model", "litert": "model.tflite"}
METADATA_FILE = "model.json"
_METADATA_KEYS = ("input_shape", "class_names", "preprocessing")
_KERAS_FORMATS = {"savedmodel": "tf_saved_model", "litert": "litert"}
# Converters fold normalization layers into kernels, which changes the rounding.
_RELATIVE_TOLERANCE = 1e-3


def export_checkpoint(
    checkpoint: Checkpoint, output_directory: Path, formats: Sequence[str], overwrite: bool
) -> dict[str, float]:
    """Export and return the maximum prediction error of each format. If any format fails, nothing is written."""
    if keras.config.backend() != "tensorflow":
        raise KerasregError(f"Exporting requires the Keras backend 'tensorflow'. Received: {keras.config.backend()!r}")
    file_names = [*(FILE_NAMES[name] for name in formats), METADATA_FILE]
    if not overwrite and (existing_names := [name for name in file_names if (output_directory / name).exists()]):
        raise KerasregError(
            f"{output_directory} already contains {format_names(existing_names)}. "
            "Choose another `output_directory`, or pass `overwrite=True`."
        )
    network = load_model(checkpoint)
    x = _create_random_inputs(create_data_spec(checkpoint, network).input_spec).astype(network.inputs[0].dtype)
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=output_directory) as staging_directory:
        staged_paths = {name: Path(staging_directory, FILE_NAMES[name]) for name in formats}
        max_errors = {name: _export_and_verify(network, staged_paths[name], name, x) for name in formats}
        metadata = {key: checkpoint.card[key] for key in _METADATA_KEYS if key in checkpoint.card}
        files.write_json(Path(staging_directory, METADATA_FILE), metadata)
        for name in file_names:
            shutil.rmtree(output_directory / name, ignore_errors=True)
            Path(staging_directory, name).replace(output_directory / name)
    return max_errors


def _export_and_verify(network: keras.Model, path: Path, file_format: str, x: np.ndarray) -> float:
    # The converters print even with `verbose=False`.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        network.export(str(path), _KERAS_FORMATS[file_format], verbose=False)
    outputs, max_error = backend.run_exported_model(path, x), 0.0
    for task, expected_output in to_task_dict(network.predict_on_batch(x)).items():
        actual_output = outputs[task] if task else next(iter(outputs.values()))
        error = float(np.abs(expected_output - actual_output).max())
        # The comparison is negated so that a NaN `error` is rejected.
        if not error <= _RELATIVE_TOLERANCE * max(np.abs(expected_output).max(), 1):
            raise KerasregError(
                f"The {file_format} file's predictions differ from the model's by {error:.3g}, so it was discarded."
            )
        max_error = max(max_error, error)
    return max_error


def _create_random_inputs(spec: InputSpec) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (8, *spec.shape)
    if spec.modality in ("image", "text"):
        return rng.integers(min(spec.vocabulary_sizes, default=MAX_PIXEL_VALUE + 1), size=shape)
    return rng.normal(size=shape)
