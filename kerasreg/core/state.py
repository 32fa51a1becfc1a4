"""All training state of a Keras model as one tree, shared by the training step, saving, resuming and tuning."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.graph.traversal import list_layers
from kerasreg.utils.hyperparameter import HyperparameterMixin
from kerasreg.utils.random import get_seed_states
from kerasreg.utils.state_dicts import check_state_keys

type StateDict = dict[str, list[np.ndarray]]


class TrainState(NamedTuple):
    """The state that training changes. Each field is a list of tensors, or of the variables that hold them.

    Attributes:
        weights: The network's weights, trainable or not.
        technique_state: The techniques' weights.
        optimizer_state: The optimizer's iteration count, learning rate and slots.
        seeds: The PRNG keys of the model and of its random layers.
        counters: The numbers of steps and of epochs trained. Empty for a plain Keras model.
        metrics: The accumulators of the logged metrics.
    """

    weights: list[Tensor]
    technique_state: list[Tensor]
    optimizer_state: list[Tensor]
    seeds: list[Tensor]
    counters: list[Tensor]
    metrics: list[Tensor]


def get_state_variables(model: keras.Model) -> TrainState:
    """Return the variables that hold the training state of a regularized or plain `model`."""
    weights = compat.get_network(model).weights
    weight_ids = set(map(id, weights))
    return TrainState(
        weights,
        [weight for weight in model.weights if id(weight) not in weight_ids],
        list(getattr(getattr(model, "optimizer", None), "variables", ())),
        get_seed_states(model),
        list(model.counters) if compat.is_regularized(model) else [],
        model.metrics_variables,
    )


def get_hyperparameter_variables(model: keras.Model) -> list[keras.Variable]:
    """Return the variables that hold the hyperparameters of the techniques and kerasreg layers in `model`."""
    return [entry.variable for owner in _list_hyperparameter_owners(model) for entry in owner.hyperparameters.values()]


def state_dict(model: keras.Model) -> StateDict:
    """Return the values that determine how `model` continues to train: its state and its hyperparameters."""
    return {name: [variable.numpy() for variable in group] for name, group in _get_persistent_variables(model).items()}


def load_state_dict(model: keras.Model, state: Mapping[str, Sequence[Any]]) -> None:
    """Assign the result of `state_dict` to a model of the same structure, whose optimizer is built."""
    groups = _get_persistent_variables(model)
    check_state_keys("the model", state, groups)
    for name, variables in groups.items():
        for variable, value in zip(variables, state[name], strict=True):
            variable.assign(value)
    for owner in _list_hyperparameter_owners(model):
        owner.sync_hyperparameters()


def migrate_format1_state(model: keras.Model, values: Sequence[np.ndarray], epoch_count: int) -> StateDict:
    """Return the state dict for format 1's flat list of values, and for the epoch count that it stored separately."""
    values_by_id = dict(zip(map(id, [*model.variables, *model.optimizer.variables]), values, strict=True))
    return {
        name: [values_by_id.get(id(variable), np.asarray(epoch_count)) for variable in group]
        for name, group in _get_persistent_variables(model).items()
    }


def _get_persistent_variables(model: keras.Model) -> dict[str, list[keras.Variable]]:
    """Return the variables of `state_dict` by key. Metrics are excluded, since Keras resets them in each epoch."""
    groups = get_state_variables(model)._asdict() | {"hyperparameters": get_hyperparameter_variables(model)}
    return {name: group for name, group in groups.items() if name != "metrics"}


def _list_hyperparameter_owners(model: keras.Model) -> list[HyperparameterMixin]:
    return [layer for layer in list_layers(model) if isinstance(layer, HyperparameterMixin)]
