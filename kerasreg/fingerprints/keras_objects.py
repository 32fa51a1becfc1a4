"""Descriptions of networks, layers, losses, metrics and optimizers, without their training state."""

import contextlib
import functools
from typing import Any

import keras

from kerasreg import _keras_compat as compat
from kerasreg.fingerprints.user_code import get_used_attributes, is_library_module
from kerasreg.graph.traversal import list_layers

_UNSTABLE_KEYS = {"name", "shared_object_id", "module", "registered_name", "build_config", "where", "code"}
_NESTED_TYPES = keras.Optimizer | keras.Loss | keras.Metric | functools.partial


def describe_network(network: keras.Layer) -> object:
    """Return the definition of each layer in `network`, and how the layers are connected."""
    layers = list_layers(network)
    index_by_id = {id(layer): index for index, layer in enumerate(layers)}

    def replace_with_index(value: object) -> object:
        if isinstance(value, keras.KerasTensor):
            return f"tensor {index_by_id.setdefault(id(value), len(index_by_id))}"
        return f"layer {index_by_id.get(id(value))}" if isinstance(value, keras.Operation) else value

    graphs = [keras.tree.map_structure(replace_with_index, compat.describe_connectivity(layer)) for layer in layers]
    return graphs, [weight.trainable for weight in network.weights], list(map(describe_keras_object, layers))


def describe_keras_object(instance: object) -> object:
    """Return the class, configuration and user-defined functions of a layer, loss, metric, optimizer or similar."""
    attributes = get_used_attributes(instance)
    if isinstance(instance, keras.Metric):
        attributes = {name: value for name, value in attributes.items() if not isinstance(value, keras.Variable)}
    if not isinstance(instance, keras.Model):
        for name, value in vars(instance).items():
            is_user_code = callable(value) and not is_library_module(getattr(value, "__module__", None))
            if is_user_code or isinstance(value, _NESTED_TYPES):
                attributes[name] = value
    # None values are omitted, so that a new optional argument in Keras or kerasreg does not change the digest.
    config = {key: value for key, value in get_stable_config(instance).items() if value is not None}
    dtype_policy = getattr(getattr(instance, "dtype_policy", None), "name", None)
    vocabulary = instance.get_vocabulary() if hasattr(instance, "get_vocabulary") else None
    return type(instance), dtype_policy, config, vocabulary, attributes


def get_stable_config(instance: object) -> dict[str, object]:
    """Return `get_config()` without the values that differ between processes. It is empty for a model."""
    if hasattr(instance, "get_config") and not isinstance(instance, keras.Model):
        # A custom class that does not implement `get_config` raises NotImplementedError.
        with contextlib.suppress(NotImplementedError):
            return _drop_unstable_keys(instance.get_config())
    return {}


def _drop_unstable_keys(config: object) -> Any:
    """Remove generated names and serialized lambdas, which include their file and line number."""
    if isinstance(config, list | tuple):
        return list(map(_drop_unstable_keys, config))
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == "__lambda__":
        return {}
    return {key: _drop_unstable_keys(value) for key, value in config.items() if key not in _UNSTABLE_KEYS}
