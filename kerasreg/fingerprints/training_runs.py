"""The settings that must be equal for one `fit` or search to continue another.

A fingerprint maps the name of each setting, as error messages show it, to its value or digest. The names and values
are stored. Generated layer names, which differ between processes, are excluded. Only the settings that both
fingerprints contain are compared, so that a later release can add one.
"""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence

import keras

from kerasreg import _keras_compat as compat
from kerasreg.core.fit_context import FitContext
from kerasreg.core.technique import Technique
from kerasreg.data.batch_sources import BatchSource
from kerasreg.fingerprints.hasher import UNKNOWN, Hasher
from kerasreg.fingerprints.keras_objects import describe_keras_object, describe_network, get_stable_config
from kerasreg.graph.traversal import list_layers
from kerasreg.version import __version__
from kerasreg_base.hashing import hash_chunks

type Fingerprint = dict[str, str]

_FIT_SETTINGS = ("batch_size", "shuffle", "steps_per_epoch", "class_weight", "validation_steps", "validation_freq")
_CALLBACK_SETTINGS = (
    *("monitor", "patience", "criterion", "threshold", "unit", "every", "factor", "mode", "strip"),
    *("baseline", "cooldown", "min_lr", "restore_best_weights", "start_from_epoch"),
)


def fingerprint_model(model: keras.Model) -> Fingerprint:
    """Return the fingerprint of a compiled, regularized or plain `model`, without its weights."""
    return fingerprint_configs(model, *_unwrap_model(model)) | _hash_definitions(model)


def fingerprint_configs(model: keras.Model, network: keras.Model, techniques: Sequence[Technique]) -> Fingerprint:
    """Return the classes and configurations of `network`, `techniques`, and the optimizer and losses of `model`."""
    layers, losses = list_layers(network), keras.tree.flatten(model.loss)
    architecture = [type(layer).__name__ for layer in layers], [tuple(weight.shape) for weight in network.weights]
    fingerprint = {
        "network": hash_chunks([repr(architecture)]),
        "list of techniques": str([(type(technique).__name__, technique.addresses) for technique in techniques]),
        "optimizer": type(model.optimizer).__name__,
        "loss": str([getattr(loss, "__name__", _format_value(loss)) for loss in losses]),
    }
    components = {"optimizer": model.optimizer} | {f"loss {index}": loss for index, loss in enumerate(losses)}
    components |= {f"{type(layer).__name__} {index}": layer for index, layer in enumerate([*layers, *techniques])}
    for label, component in components.items():
        fingerprint.update(_flatten_config(f"{label}'s", get_stable_config(component)))
    return fingerprint


def fingerprint_fit(context: FitContext, callbacks: Sequence[keras.callbacks.Callback]) -> Fingerprint:
    """Return the fingerprint of the arguments of a running `fit`, other than its data, and of its `callbacks`."""
    fingerprint = {name: str(context.arguments[name]) for name in _FIT_SETTINGS}
    fingerprint["list of callbacks"] = str(list(map(get_callback_name, callbacks)))
    for index, callback in enumerate(callbacks):
        settings = {name: getattr(callback, name) for name in _CALLBACK_SETTINGS if hasattr(callback, name)}
        # Keras's callbacks negate `min_delta` during training.
        settings["min_delta"] = abs(getattr(callback, "min_delta", 0))
        fingerprint.update(_flatten_config(f"{get_callback_name(callback)} {index}'s", settings))
    schedules = [scheduler.schedule for scheduler in context.find_callbacks(keras.callbacks.LearningRateScheduler)]
    fingerprint["LearningRateScheduler"] = _create_hasher(context.model).compute_digest(schedules)
    return fingerprint | {"seed": str(compat.get_random_seed())}


def fingerprint_fit_data(context: FitContext, callbacks: Sequence[keras.callbacks.Callback]) -> Fingerprint:
    """Return the digests of all data of a running `fit`, including the validation data of its `callbacks`."""
    arguments, hasher = context.arguments, _create_hasher(context.model)
    x = arguments["x"]
    is_array = compat.are_arrays(x) or isinstance(x, BatchSource)
    validation_sets = [getattr(callback, "validation_data", None) for callback in callbacks]
    validation_sets = [arguments["validation_data"], *(data for data in validation_sets if data is not None)]
    return {
        "inputs": hasher.compute_digest(x if is_array else None),
        "targets": hasher.compute_digest(arguments["y"]),
        "sample weights": hasher.compute_digest(arguments["sample_weight"]),
        "training data": hasher.compute_digest(None if is_array else x, arguments["steps_per_epoch"] is None),
        "validation data": hasher.compute_digest(validation_sets, arguments["validation_steps"] is None),
    }


def hash_search(model: keras.Model, inputs: object) -> str | None:
    """Return a study name for a seeded `model` and the data and settings in `inputs`, or None if one is unreadable."""
    # Layer names determine the layers that `where=` selects. Generated names depend on the models built earlier.
    layer_names = [
        None if re.sub(r"_\d+$|_", "", layer.name) == type(layer).__name__.lower() else layer.name
        for layer in list_layers(model.network)
    ]
    versions = __version__, keras.version(), keras.config.backend()
    digest = _create_hasher(model).compute_digest([inputs, model.network.get_weights(), layer_names, versions])
    fingerprint = fingerprint_model(model) | {"inputs": digest}
    return None if UNKNOWN in fingerprint.values() else hash_chunks([repr(fingerprint)])[:32]


def find_differences(fingerprint: Mapping[str, str], stored_fingerprints: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names of the settings in `fingerprint` whose value is in none of the `stored_fingerprints`."""
    settings = fingerprint.items()
    return [name for name, value in settings if all(other.get(name, value) != value for other in stored_fingerprints)]


def get_callback_name(callback: keras.callbacks.Callback) -> str:
    """Return the `stored_name` that kerasreg's callback classes declare, or else the class name."""
    return vars(type(callback)).get("stored_name", type(callback).__name__)


def _unwrap_model(model: keras.Model) -> tuple[keras.Model, Sequence[Technique]]:
    return (model.network, model.techniques) if compat.is_regularized(model) else (model, [])


def _create_hasher(model: keras.Model) -> Hasher:
    """Return a `Hasher` that ignores the training state of `model` where user-defined code refers to it."""
    network, techniques = _unwrap_model(model)
    return Hasher([model, model.optimizer, *list_layers(network), *network.variables, *techniques])


def _hash_definitions(model: keras.Model) -> Fingerprint:
    """Return the digests of the connectivity, user-defined code and `compile` arguments, which `get_config` omits."""
    network, techniques = _unwrap_model(model)
    arguments, optimizer = compat.get_compile_arguments(model), model.optimizer
    definitions = {name: arguments[name] for name in ("loss_weights", "metrics", "weighted_metrics")}
    definitions |= {
        "network definition": describe_network(network),
        "loss definition": arguments["loss"],
        "optimizer definition": describe_keras_object(optimizer),
        "weight decay exclusions": None,
        "fast": getattr(model, "fast", False),
    }
    if getattr(optimizer, "weight_decay", None):
        decay_mask = [compat.uses_weight_decay(optimizer, weight) for weight in network.trainable_weights]
        definitions["weight decay exclusions"] = decay_mask
    for index, technique in enumerate(techniques):
        definitions[f"technique {index} definition"] = _describe_technique(technique)
    hasher = _create_hasher(model)
    return {name: hasher.compute_digest(value) for name, value in definitions.items()}


def _describe_technique(technique: Technique) -> object:
    """Return the class and the non-default arguments, so that a new argument does not change the digest."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(type(technique)).parameters.items()}
    arguments = {
        name: value
        for name, value in technique.get_arguments().items()
        if name not in ("name", technique.selector_argument)
        if not (name in defaults and _is_scalar(value) and value == defaults[name])
    }
    return type(technique), technique.reserved_selectors, arguments


def _flatten_config(label: str, config: object) -> Iterator[tuple[str, str]]:
    if isinstance(config, dict):
        for key, value in config.items():
            yield from _flatten_config(label if key == "config" else f"{label} {key}", value)
    elif isinstance(config, list | tuple):
        for index, value in enumerate(config):
            yield from _flatten_config(f"{label} {index}", value)
    else:
        yield label, _format_value(config)


def _format_value(value: object) -> str:
    return str(value) if _is_scalar(value) else type(value).__name__


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)
