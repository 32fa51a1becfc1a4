"""Lossless compression of networks with sparse or shared weights, as after `L1` or `SoftWeightSharing`."""

import io
import json
import lzma
import math
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from kerasreg._keras_compat.archive import deserialize_network, serialize_network
from kerasreg.graph.traversal import list_layers
from kerasreg.techniques import SoftWeightSharing
from kerasreg.training.regularized import Regularized
from kerasreg_base import catalog, files
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_format_version

__all__ = ["load", "save", "snap"]

FORMAT_VERSION = 2
_MANIFEST_ENTRY = "network.json"
_STREAM_ENTRIES = ("gaps", "tables", "indices")
_MAX_CODEBOOK_SIZE = 256


def snap(model: Regularized) -> None:
    """Set every weight under `SoftWeightSharing` to the mean of its most likely mixture component.

    Args:
        model: A regularized model. Its weights are changed in place.

    Raises:
        KerasregError: If `model` has no `SoftWeightSharing` technique.

    Example:
        >>> model = kr.regularize(kr.models.mlp((20,), 3, hidden=()), [kr.SoftWeightSharing(components=3)])
        >>> kr.compression.snap(model)
        >>> len(set(model.network.get_weights()[0].flat)) <= 3
        True
    """
    techniques = getattr(model, "techniques", [])
    sharing_techniques = [technique for technique in techniques if isinstance(technique, SoftWeightSharing)]
    if not sharing_techniques:
        raise KerasregError(f"`model` must be regularized with `SoftWeightSharing`. Received: techniques={techniques}")
    for technique in sharing_techniques:
        technique.snap()


def save(model: keras.Model, path: str | os.PathLike[str]) -> int:
    """Save the plain network to a compressed file, with no loss of precision.

    The file has the contents of a `.keras` file, without the optimizer. Each array is stored as the gaps between
    its nonzero entries and, if those have at most 256 distinct values, as indices into a codebook.

    Args:
        model: A plain or regularized Keras model.
        path: The file to write, by convention with the extension `.krz`.

    Returns:
        The size of the file in bytes.

    Example:
        >>> import os, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = os.path.join(directory, "model.krz")
        ...     kr.compression.save(kr.models.mlp((3,), 2, hidden=()), path) == os.path.getsize(path)
        True
    """
    network = model.network if isinstance(model, Regularized) else model
    entries, arrays, layer_settings = serialize_network(network)
    array_specs = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    manifest = json.dumps({"format": FORMAT_VERSION, "arrays": array_specs, "layers": layer_settings})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr(_MANIFEST_ENTRY, manifest)
        for name, entry in entries.items():
            archive.writestr(name, entry)
        encoded_arrays = [_encode_array(array) for array in arrays.values()]
        # The gaps, codebooks and codes compress better if each kind has its own stream.
        for index, name in enumerate(_STREAM_ENTRIES):
            with archive.open(name, "w") as stream:
                for encoded_array in encoded_arrays:
                    np.save(stream, encoded_array[index], allow_pickle=False)
    files.write_file(Path(path), buffer.getvalue())
    return len(buffer.getvalue())


def load(path: str | os.PathLike[str], custom_objects: dict[str, object] | None = None) -> keras.Model:
    """Load a network from a compressed file. As with Keras's `safe_mode`, no code in the file is run.

    Args:
        path: A file that `kr.compression.save` wrote, or the name of a checkpoint that has one.
        custom_objects: Custom classes and functions by name, as for `keras.saving.load_model`.

    Returns:
        The plain network, not compiled.

    Raises:
        KerasregError: If the file is corrupt or has a newer format, or if the checkpoint has no compressed file.

    Example:
        >>> kr.compression.load("mlp.mnist.sharing").output_shape
        (None, 10)
    """
    if directory := catalog.list_checkpoint_directories().get(os.fspath(path)):
        if not (directory / catalog.COMPRESSED_FILE).is_file():
            raise KerasregError(f"The checkpoint {path} has no compressed file. Use `kr.load_pretrained`.")
        path = directory / catalog.COMPRESSED_FILE
    files.check_archive_size(Path(path))
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(entries.pop(_MANIFEST_ENTRY))
        streams = [io.BytesIO(entries.pop(name)) for name in _STREAM_ENTRIES]
    except (zipfile.BadZipFile, lzma.LZMAError, EOFError, KeyError, ValueError) as error:
        raise KerasregError(f"{path} is corrupt, or was not written by `kr.compression.save`: {error}") from error
    check_format_version(path, manifest["format"], FORMAT_VERSION)
    if manifest["format"] == 1:
        return _load_format_1(manifest["network"], streams, custom_objects)
    files.check_uncompressed_size(Path(path), sum(math.prod(shape) for shape, _ in manifest["arrays"].values()))
    arrays = {name: _decode_array(streams, *spec) for name, spec in manifest["arrays"].items()}
    return deserialize_network(entries, arrays, manifest["layers"], custom_objects)


def _load_format_1(
    config: dict[str, Any], streams: list[io.BytesIO], custom_objects: dict[str, object] | None
) -> keras.Model:
    """Load format 1, which stores the config and `network.weights` in order, but no assets."""
    config.pop("compile_config", None)
    network = keras.saving.deserialize_keras_object(config, custom_objects=custom_objects, safe_mode=True)
    for weight in network.weights:
        weight.assign(_decode_array(streams, weight.shape, weight.dtype))
    for layer in list_layers(network):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
        elif isinstance(layer, layers.IntegerLookup | layers.StringLookup) and layer.input_vocabulary is None:
            warnings.warn(
                f"This format-1 file lacks the vocabulary of layer {layer.name!r}. Call `set_vocabulary` or `adapt` "
                "before predicting, and save the network again.",
                stacklevel=3,
            )
    return network


def _encode_array(array: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gaps, the codebook and the codes. If there are no codes, the codebook lists the nonzero values."""
    nonzero_indices = np.flatnonzero(array)
    values, gaps = np.ravel(array)[nonzero_indices], np.diff(nonzero_indices, prepend=-1)
    gaps = gaps.astype(np.min_scalar_type(gaps.max(initial=0)))
    codebook, codes = np.unique(values, return_inverse=True)
    if len(codebook) > _MAX_CODEBOOK_SIZE or len(codebook) == len(values):
        return gaps, values, np.zeros(0, "uint8")
    return gaps, codebook, codes.astype("uint8")


def _decode_array(streams: list[io.BytesIO], shape: Sequence[int], dtype: str) -> np.ndarray:
    """Read the next array from the streams of gaps, codebooks and codes."""
    gaps, codebook, codes = (np.load(stream, allow_pickle=False) for stream in streams)
    # The NPY format stores bfloat16 as a void dtype.
    codebook = codebook.view(dtype) if codebook.dtype.kind == "V" else codebook
    values = np.zeros(math.prod(shape), codebook.dtype)
    values[np.cumsum(gaps, dtype="int64") - 1] = codebook[codes] if len(codes) else codebook
    return values.reshape(shape)
