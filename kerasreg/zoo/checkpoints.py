"""Loading the model and the preprocessor of a checkpoint, and describing a model in a card."""

import os
import platform
from importlib import metadata
from pathlib import Path

import keras
import numpy as np

from kerasreg.data import DataSpec, Preprocessor, deserialize_preprocessor
from kerasreg.version import __version__
from kerasreg_base import files
from kerasreg_base.catalog import CARD_FILE, CARD_FORMAT, MODEL_FILE, Card
from kerasreg_base.checkpoints import Checkpoint, find_checkpoint
from kerasreg_base.errors import KerasregError
from kerasreg_base.hashing import hash_file

_REFERENCE_OUTPUT_COUNT = 16


def load_pretrained(name: str | os.PathLike[str]) -> keras.Model:
    """Load a bundled checkpoint or the model of a finished run, after verifying its SHA-256.

    Args:
        name: A name from `kr.list_pretrained`, or the path of a run directory.

    Returns:
        An uncompiled plain Keras model. Image models take pixels in the range 0-255, and classifiers return logits.

    Raises:
        KerasregError: If the checkpoint does not exist, is corrupt, or would run code when loaded.

    Example:
        >>> kr.load_pretrained("mlp.mnist.lenet300").output_shape
        (None, 10)
    """
    return load_model(find_checkpoint(name))


def load_preprocessing(name: str | os.PathLike[str]) -> Preprocessor | None:
    """Load the vocabulary or table encoding of a bundled checkpoint or a finished run.

    Args:
        name: A name from `kr.list_pretrained`, or the path of a run directory.

    Returns:
        The value for `kr.data.load(preprocessing=...)`, or None if the model takes images or arrays directly.

    Raises:
        KerasregError: If the checkpoint does not exist or is corrupt.

    Example:
        >>> kr.load_preprocessing("window_tagger.ewt2.multitask").input_spec.modality
        'text'
    """
    return load_preprocessor(find_checkpoint(name))


def load_model(checkpoint: Checkpoint) -> keras.Model:
    path = checkpoint.directory / MODEL_FILE
    files.check_archive_size(path)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise KerasregError(f"Cannot load {path} in safe mode: {str(error)[:300]}") from error


def load_preprocessor(checkpoint: Checkpoint) -> Preprocessor | None:
    if "preprocessing" not in checkpoint.card:
        return None
    try:
        return deserialize_preprocessor(checkpoint.card["preprocessing"])
    except (KeyError, TypeError, AttributeError, KerasregError) as error:
        path = checkpoint.directory / CARD_FILE
        raise KerasregError(f"{path} is corrupt: its `preprocessing` is invalid ({error}).") from error


def create_data_spec(checkpoint: Checkpoint, model: keras.Model, is_reconstruction: bool = False) -> DataSpec:
    """Return the spec of the inputs and targets of the checkpoint's loaded `model`."""
    class_names, preprocessor = checkpoint.card["class_names"], load_preprocessor(checkpoint)
    return DataSpec.from_metadata(model.input_shape[1:], class_names, preprocessor, is_reconstruction=is_reconstruction)


def describe_model(network: keras.Model, model_file: Path, recipe_file: Path) -> Card:
    """Return the card entries that depend on the saved files and the environment."""
    versions = {name: metadata.version(name) for name in ("keras", keras.config.backend(), "numpy")}
    return {
        "format": CARD_FORMAT,
        "sha256": hash_file(model_file),
        "recipe_sha256": hash_file(recipe_file),
        "versions": {"kerasreg": __version__, "python": platform.python_version()} | versions,
        "hardware": f"{os.cpu_count()} {platform.machine()} cores",
        "parameters": network.count_params(),
        "input_shape": list(network.input_shape[1:]),
        "fixed_outputs": compute_reference_outputs(network),
    }


def compute_reference_outputs(network: keras.Model) -> list[float]:
    """Return the first output values for the input `0, 1, ..., 255, 0, 1, ...`, or `0, 1, 0, ...` for token ids."""
    shape, dtype = network.input_shape[1:], network.inputs[0].dtype
    x = (np.arange(np.prod(shape)) % (2 if dtype == "int32" else 256)).reshape(1, *shape).astype(dtype)
    outputs = keras.tree.flatten(network(x))
    return np.concatenate([np.ravel(output)[:_REFERENCE_OUTPUT_COUNT] for output in outputs]).tolist()
