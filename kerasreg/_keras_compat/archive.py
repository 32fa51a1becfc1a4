"""Conversion between a network and the contents of its `.keras` archive, whose layout is private to Keras.

Keras's own saving runs each layer's `save_own_variables` and `save_assets`, so all layer state is covered.
"""

import contextlib
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from keras.src.saving import saving_lib

# Under "quantization", `(index, dtype policy name)`, and under "lora", `(index, rank, alpha)` for each such layer.
# An index refers to the result of `_find_lora_layers`.
type LayerSettings = dict[str, list[tuple[Any, ...]]]


def serialize_network(network: keras.Model) -> tuple[dict[str, bytes], dict[str, np.ndarray], LayerSettings]:
    """Return the config and asset entries by name, the arrays by HDF5 path, and the layer settings."""
    arrays: dict[str, np.ndarray] = {}
    layer_settings: LayerSettings = {"quantization": [], "lora": []}

    def read_dataset(name: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset) and not name.startswith("optimizer/"):
            arrays[name] = np.asarray(node, node.attrs.get("dtype"))

    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        for index, layer in enumerate(_find_lora_layers(network)):
            if layer.quantization_mode:
                layer_settings["quantization"].append((index, layer.dtype_policy.name))
            if layer.lora_enabled:
                layer_settings["lora"].append((index, layer.lora_rank, layer.lora_alpha))
                arrays |= {name: weight.numpy() for name, weight in _get_adapter_weights(layer, index).items()}
                # Keras would merge the adapter into the kernel, which loses sparsity and adds quantization error.
                stack.callback(setattr, layer, "lora_enabled", True)
                layer.lora_enabled = False
        path = Path(directory, "network.keras")
        keras.saving.save_model(network, path)
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
    with h5py.File(io.BytesIO(entries.pop("model.weights.h5"))) as weights_file:
        weights_file.visititems(read_dataset)
    return entries, arrays, layer_settings


def deserialize_network(
    entries: dict[str, bytes],
    arrays: dict[str, np.ndarray],
    layer_settings: LayerSettings,
    custom_objects: dict[str, object] | None,
) -> keras.Model:
    """Return the uncompiled network for the results of `serialize_network`, loaded in `safe_mode`."""
    network = saving_lib._model_from_config(entries["config.json"], custom_objects, compile=False, safe_mode=True)
    layers = _find_lora_layers(network)
    # The config of a subclassed model does not record that its layers were quantized or given adapters.
    for index, policy_name in layer_settings["quantization"]:
        if not layers[index].quantization_mode:
            layers[index].dtype_policy = policy_name
    _load_state(network, entries, arrays)
    for index, rank, alpha in layer_settings["lora"]:
        if not layers[index].lora_enabled:
            layers[index].enable_lora(rank, alpha)
        for name, weight in _get_adapter_weights(layers[index], index).items():
            weight.assign(arrays[name])
    return network


def _load_state(network: keras.Model, entries: dict[str, bytes], arrays: dict[str, np.ndarray]) -> None:
    weights_buffer = io.BytesIO()
    with h5py.File(weights_buffer, "w") as weights_file:
        for name, array in arrays.items():
            weights_file.create_dataset(name, data=array).attrs["dtype"] = array.dtype.name
    with contextlib.ExitStack() as stack:
        weights_store, asset_store = stack.enter_context(contextlib.closing(saving_lib.H5IOStore(weights_buffer))), None
        if asset_names := [name for name in entries if name.startswith("assets/")]:
            archive = stack.enter_context(zipfile.ZipFile(io.BytesIO(), "w"))
            for name in asset_names:
                archive.writestr(name, entries[name])
            asset_store = stack.enter_context(contextlib.closing(saving_lib.DiskIOStore("assets", archive, "r")))
        errors: dict[int, object] = {}
        saving_lib._load_state(
            network, weights_store, asset_store, "", visited_saveables=set(), failed_saveables=set(), error_msgs=errors
        )
    if errors:
        saving_lib._raise_loading_failure(errors)


def _find_lora_layers(network: keras.Model) -> list[keras.Layer]:
    """Return the layers that support LoRA, which include all of Keras's quantizable layers."""
    layers = network._flatten_layers()
    return [layer for layer in layers if hasattr(layer, "lora_alpha") and hasattr(layer, "lora_enabled")]


def _get_adapter_weights(layer: keras.Layer, index: int) -> dict[str, keras.Variable]:
    return {f"lora_adapters/{index}/{weight.name}": weight for weight in layer.weights if "lora_" in weight.name}
