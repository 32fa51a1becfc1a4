"""The config and the own variables of a regularized model in a `.keras` or weights file."""

import functools
from collections.abc import Mapping, MutableMapping
from typing import Any

import keras
import numpy as np
from keras.saving import deserialize_keras_object, serialize_keras_object

from kerasreg import _keras_compat as compat
from kerasreg.core.state import get_state_variables
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_format_version

FORMAT_VERSION = 1


def serialize_model(model: keras.Model) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "name": model.name,
        "seed": model.seed,
        "fast": model.fast,
        # The policy determines loss scaling, and a Functional network does not save its policy.
        "dtype": model.dtype_policy.name,
        "network": serialize_keras_object(model.network),
        "techniques": [serialize_keras_object(technique) for technique in model.techniques],
        # The layers that `where=` selected, by index, since a subclassed model's layer names change on loading.
        "addresses": [technique.addresses for technique in model.techniques],
        "inputs": serialize_keras_object(model.runner.model_info.input_specs) if model.built else None,
    }


def deserialize_model[M: keras.Model](
    model_class: type[M], config: Mapping[str, Any], custom_objects: Mapping[str, object] | None
) -> M:
    check_format_version("This model", config["format"], FORMAT_VERSION)
    deserialize = functools.partial(deserialize_keras_object, custom_objects=custom_objects)
    options = {name: config[name] for name in ("seed", "name", "dtype", "fast") if name in config}
    model = model_class(deserialize(config["network"]), deserialize(config["techniques"]), **options)
    for technique, addresses in zip(model.techniques, config["addresses"], strict=True):
        compat.set_untracked(technique, addresses=addresses)
    if config["inputs"]:
        # A model whose layers were frozen after training must still load.
        model.bind(deserialize(config["inputs"]), validate=False)
    return model


def save_seeds_and_counters(model: keras.Model, store: MutableMapping[str, np.ndarray]) -> None:
    """Store the fields of the `TrainState` that Keras does not save, including the seeds of the network's layers."""
    state = get_state_variables(model)
    for key, variables in (("seeds", state.seeds), ("counts", state.counters)):
        store[key] = np.array([variable.numpy() for variable in variables], "int64")


def load_seeds_and_counters(model: keras.Model, store: Mapping[str, np.ndarray]) -> None:
    if "seeds" not in store.keys():  # noqa: SIM118
        raise KerasregError("This file contains a plain network's weights. Call `model.network.load_weights`.")
    state = get_state_variables(model)
    for key, variables in (("seeds", state.seeds), ("counts", state.counters)):
        for variable, value in zip(variables, np.array(store[key]), strict=True):
            variable.assign(value)
